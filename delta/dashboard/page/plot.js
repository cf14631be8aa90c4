// Draw the server's figures with Plotly, and turn clicks and drags on them into selected options.

import { createElement, showMessage } from "./dom.js";
import { roundForUrl, setState } from "./url_state.js";

const MARGINS = { l: 58, r: 14, t: 8, b: 40 };
// These views are stacked, and all have the whole shot on their time axis.
const TIME_VIEWS = ["spectrogram", "traces", "fates"];
// For each value of a figure's data-click, the options that a click selects. The arguments are the
// names of the clicked channel or pair, and the present selection.
const OPTIONS_FOR_CLICK = {
  ref: ([ref]) => ({ ref, cmp: null }),
  cmp: ([cmp], selection) => ({ ref: selection.ref, cmp }),
  pair: ([ref, cmp]) => ({ ref, cmp }),
};

let plotlyLoaded;

/**
 * Start loading Plotly, unless that has been done, and return a promise for it.
 *
 * Plotly takes a second to start. It is loaded late so that the server can spend that second on
 * the first request.
 */
export function loadPlotly() {
  plotlyLoaded ??= new Promise((onload, onerror) =>
    document.head.append(createElement("script", { src: "plotly.js", onload, onerror })));
  return plotlyLoaded;
}

/** One view in a <figure> element: its caption, and its plot or the reason why there is none. */
export class Plot {
  answer; // The server's latest answer: a figure, or an object with a `reason`.

  /** `getSelection` returns the run's selected pair, time window and band, defaults included. */
  constructor(figure, getSelection) {
    this.figure = figure;
    this.view = figure.dataset.view;
    this.getSelection = getSelection;
    this.title = createElement("b");
    this.subtitle = createElement("span", { className: "subtitle" });
    this.reason = createElement("p", { className: "reason", hidden: true });
    this.area = createElement("div", { className: "plot", title: figure.dataset.hint ?? "" });
    this.legend = createElement("p", { className: "map-legend" });
    const caption = createElement("figcaption", {}, this.title, this.subtitle);
    figure.append(caption, this.reason, this.area, this.legend);
    figure.plot = this;
  }

  /** Whether the plot is out of date and waits for the server. The style sheet then fades it. */
  set isBusy(value) {
    this.figure.ariaBusy = value;
  }

  /** Whether the plot shows the channels at their positions. */
  get isMap() {
    return this.answer.shape === "true" || Boolean(this.figure.dataset.click);
  }

  /** Whether Plotly has drawn here yet. It then gives the element its method `on`. */
  get isDrawn() {
    return Boolean(this.area.on);
  }

  /** Show an answer from the server. */
  async show(answer) {
    await loadPlotly();
    this.answer = answer;
    this.title.textContent = answer.title ?? "";
    this.subtitle.textContent = answer.note ?? "";
    showMessage(this.reason, answer.reason);
    this.area.hidden = Boolean(answer.reason);
    if (!answer.reason) this.figure.dataset.shape = answer.shape;
    // A map is too narrow for Plotly's legend, so it gets one as text.
    const entries = (this.isMap && answer.key) || [];
    this.legend.replaceChildren(...entries.map(({ mark, colour, label }) => {
      const marker = createElement("b", { style: `color: ${colour}` }, mark);
      return createElement("span", {}, marker, ` ${label}`);
    }));
    // Two runs side by side share their colour scale, so the other run's plot may change too.
    const figures = document.querySelectorAll(`figure[data-view="${this.view}"]`);
    const plots = [...figures].map((figure) => figure.plot);
    await Promise.all(plots.map((plot) => plot.draw(plots, plot === this)));
  }

  /** Draw the figure if it is new, or if the colour range that it shares with `plots` changed. */
  async draw(plots, isNew) {
    if (!this.answer?.layout) return;
    const colourRange = this.sharedColourRange(plots);
    if (!isNew && JSON.stringify(colourRange) === JSON.stringify(this.colourRange)) return;
    this.colourRange = colourRange;
    const wasDrawn = this.isDrawn;
    await Plotly.react(this.area, this.answer.data, this.layout(), {
      displayModeBar: false,
      showTips: false,
      doubleClick: TIME_VIEWS.includes(this.view) ? false : "reset",
    });
    if (!wasDrawn) this.addListeners();
  }

  /** Return the range that covers the colour scales of all `plots` with the same label as this. */
  sharedColourRange(plots) {
    const label = this.answer.layout.coloraxis?.colorbar.title.text;
    if (label === undefined) return null;
    const axes = plots
      .map((plot) => plot.answer?.layout?.coloraxis)
      .filter((axis) => axis?.colorbar.title.text === label);
    return {
      cmin: Math.min(...axes.map((axis) => axis.cmin)),
      cmax: Math.max(...axes.map((axis) => axis.cmax)),
    };
  }

  /** Return the server's layout, completed with this page's margins, fonts and mouse actions. */
  layout() {
    const layout = structuredClone(this.answer.layout);
    Object.assign(layout, {
      margin: { ...MARGINS },
      font: { family: "system-ui, sans-serif", size: 11, color: "#1b1f24" },
      hovermode: "closest",
      showlegend: true,
      legend: {
        orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, bgcolor: "rgba(0, 0, 0, 0)",
      },
      shapes: this.highlightShapes(),
      // Plotly keeps the user's zoom for as long as this stays the same.
      uirevision: JSON.stringify([this.answer.title, layout.xaxis.range]),
    });
    if (layout.coloraxis) Object.assign(layout.coloraxis, this.colourRange);
    if (this.isMap) {
      Object.assign(layout, { dragmode: false, hoverdistance: 8, showlegend: false });
      layout.margin.l = 50;
    }
    if (TIME_VIEWS.includes(this.view)) {
      // Fixed margins make the time axes line up. Only the lowest, that of the fates, has a title.
      layout.margin = { ...MARGINS, r: 100, autoexpand: false };
      layout.legend = { x: 1.002, y: 1, itemclick: false };
      layout.selectdirection = this.view === "spectrogram" ? "any" : "h";
      if (this.view === "fates") {
        layout.dragmode = false;
        layout.showlegend = false;
      } else {
        layout.dragmode = "select";
        layout.margin.b = 22;
        Object.assign(layout.xaxis, { title: null, ticksuffix: " s" });
      }
    }
    return layout;
  }

  /** Return the rectangle that shows the selected time window and band, as a list of shapes. */
  highlightShapes() {
    let { x, y } = this.answer.marked;
    // These two take the selection from the page, so that a drag need not fetch the shot again.
    if (["spectrogram", "traces"].includes(this.view)) {
      const { time_s, band_hz } = this.getSelection();
      x = time_s;
      y = this.view === "spectrogram" ? band_hz?.map((hz) => hz / 1e3) : null;
    }
    if (!x && !y) return [];
    // Without a range, the rectangle spans the whole axis.
    const extent = (axis, range) => ({
      [`${axis}ref`]: range ? axis : `${axis} domain`,
      [`${axis}0`]: range?.[0] ?? 0,
      [`${axis}1`]: range?.[1] ?? 1,
    });
    const style = this.answer.layout.coloraxis
      ? { line: { color: "#ff5a1f", width: 2 } }
      : { line: { width: 0 }, fillcolor: "rgba(119, 119, 119, 0.15)" };
    return [{ type: "rect", ...extent("x", x), ...extent("y", y), ...style }];
  }

  /** Redraw only the rectangle that shows the selected time window and band. */
  async updateHighlight() {
    if (!this.isDrawn || this.answer.reason) return;
    await Plotly.relayout(this.area, { shapes: this.highlightShapes() });
  }

  /** Follow the element's size, and react to clicks and drags. Plotly must have drawn first. */
  addListeners() {
    const resize = () => this.area.offsetWidth && Plotly.Plots.resize(this.area);
    new ResizeObserver(resize).observe(this.area);
    this.area.on("plotly_click", ({ points: [{ customdata: names }] }) => {
      const optionsFor = OPTIONS_FOR_CLICK[this.figure.dataset.click];
      if (optionsFor && names) setState(optionsFor(names.split("\n"), this.getSelection()));
    });
    if (!TIME_VIEWS.includes(this.view)) return;
    this.area.on("plotly_selected", (event) => event?.range && this.selectRange(event.range));
    this.area.on("plotly_doubleclick", () => setState({ time_s: null, band_hz: null }));
  }

  /** Select the time window that the user has dragged over, and on the spectrogram the band. */
  selectRange({ x, y }) {
    const formatRange = (ends, factor, decimals) => ends
      .map((end) => roundForUrl(Number((end * factor).toFixed(decimals))))
      .sort((a, b) => a - b)
      .join();
    const changes = { time_s: formatRange(x, 1, 6), at_s: null };
    if (this.view === "spectrogram") changes.band_hz = formatRange(y, 1e3, 1);
    Plotly.relayout(this.area, { selections: [] });
    setState(changes);
  }

  /** Release what Plotly holds for this plot. */
  close() {
    if (this.isDrawn) Plotly.purge(this.area);
  }
}
