// Draw the server's figures with Plotly, and turn clicks on them into selected options.

import { createElement, showMessage } from "./dom.js";
import { setState } from "./url_state.js";

const MARGINS = { l: 58, r: 14, t: 8, b: 40 };
// For each value of a figure's data-click, the options that a click selects. The arguments are the
// names of the clicked channel or pair, and the run's status with its present pair.
const OPTIONS_FOR_CLICK = {
  ref: ([ref]) => ({ ref, cmp: null }),
  cmp: ([cmp], { ref }) => ({ ref, cmp }),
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

  /** `getRunInfo` returns the latest answer of /api/run. */
  constructor(figure, getRunInfo) {
    this.figure = figure;
    this.view = figure.dataset.view;
    this.getRunInfo = getRunInfo;
    this.title = createElement("b");
    this.subtitle = createElement("span", { className: "subtitle" });
    this.reason = createElement("p", { className: "reason", hidden: true });
    this.warning = createElement("p", { className: "warning", hidden: true });
    this.area = createElement("div", { className: "plot", title: figure.dataset.hint ?? "" });
    this.body = createElement("div", { className: "body" }, this.area, this.reason);
    this.legend = createElement("p", { className: "map-legend" });
    const caption = createElement("figcaption", {}, this.title, this.subtitle);
    figure.append(caption, this.warning, this.body, this.legend);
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
    this.figure.hidden = Boolean(answer.is_absent);
    if (answer.is_absent) return;
    await loadPlotly();
    this.answer = answer;
    this.title.textContent = answer.title ?? this.figure.dataset.title ?? "";
    this.subtitle.textContent = answer.note ?? "";
    showMessage(this.reason, answer.reason);
    showMessage(this.warning, answer.warning);
    // The area keeps its size, so that the page does not jump under the pointer.
    this.area.style.visibility = answer.reason ? "hidden" : "";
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
      doubleClick: this.figure.dataset.zooms === undefined ? "reset" : false,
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
    return layout;
  }

  /** Return the rectangle that shades the selected time window or band, as a list of shapes. */
  highlightShapes() {
    const { x } = this.answer.marked;
    if (!x) return [];
    const style = this.answer.layout.coloraxis
      ? { line: { color: "#ff5a1f", width: 2 } }
      : { line: { width: 0 }, fillcolor: "rgba(119, 119, 119, 0.15)" };
    return [{ type: "rect", xref: "x", x0: x[0], x1: x[1], yref: "y domain", y0: 0, y1: 1, ...style }];
  }

  /** Follow the element's size, and react to clicks. Plotly must have drawn first. */
  addListeners() {
    const resize = () => this.area.offsetWidth && Plotly.Plots.resize(this.area);
    new ResizeObserver(resize).observe(this.area);
    this.area.on("plotly_click", ({ points: [{ customdata: names }] }) => {
      const optionsFor = OPTIONS_FOR_CLICK[this.figure.dataset.click];
      if (optionsFor && names) setState(optionsFor(names.split("\n"), this.getRunInfo()));
    });
  }

  /** Release what Plotly holds for this plot. */
  close() {
    if (this.isDrawn) Plotly.purge(this.area);
  }
}
