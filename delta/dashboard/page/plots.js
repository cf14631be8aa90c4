// Draws the server's figures, and turns clicks and drags on them into choices.

import { choose, element, rounded, say } from "./common.js";

// It takes a second to start, in which the server can work on the first request.
let library;
export const loadPlotly = () => (library ??= new Promise((onload, onerror) =>
  document.head.append(element("script", { src: "plotly.js", onload, onerror }))));

const MARGINS = { l: 58, r: 14, t: 8, b: 40 };
const ALONG_TIME = ["spectrogram", "traces", "fates"];
const CLICKS = {
  ref: ([ref]) => ({ ref, cmp: null }),
  cmp: ([cmp], shown) => ({ ref: shown.ref, cmp }),
  pair: ([ref, cmp]) => ({ ref, cmp }),
};

export class Plot {
  // `shown` gives the run's present choice, defaults included.
  constructor(figure, shown) {
    this.figure = figure;
    this.view = figure.dataset.view;
    this.shown = shown;
    this.title = element("b");
    this.note = element("span", { className: "note" });
    this.reason = element("p", { className: "reason", hidden: true });
    this.area = element("div", { className: "plot", title: figure.dataset.hint ?? "" });
    this.key = element("p", { className: "key" });
    figure.append(element("figcaption", {}, this.title, this.note), this.reason, this.area, this.key);
    figure.plot = this;
  }

  set isBusy(value) {
    this.figure.ariaBusy = value;
  }

  get isMap() {
    return this.found.shape === "true" || Boolean(this.figure.dataset.click);
  }

  async show(found) {
    await loadPlotly();
    this.found = found;
    this.title.textContent = found.title ?? "";
    this.note.textContent = found.note ?? "";
    say(this.reason, found.reason);
    this.area.hidden = Boolean(found.reason);
    if (!found.reason) this.figure.dataset.shape = found.shape;
    // A map is too narrow for Plotly's legend.
    this.key.replaceChildren(...((this.isMap && found.key) || []).map(({ mark, colour, label }) =>
      element("span", {}, element("b", { style: `color: ${colour}` }, mark), ` ${label}`)));
    // Two shots side by side share their colours.
    const twins = [...document.querySelectorAll(`figure[data-view="${this.view}"]`)];
    await Promise.all(twins.map(({ plot }) => plot.fit(twins, plot === this)));
  }

  async fit(twins, isNew) {
    if (!this.found?.layout) return;
    const own = this.found.layout.coloraxis;
    const alike = twins
      .map(({ plot }) => plot.found?.layout?.coloraxis)
      .filter((axis) => own && axis?.colorbar.title.text === own.colorbar.title.text);
    const limits = own && {
      cmin: Math.min(...alike.map((axis) => axis.cmin)),
      cmax: Math.max(...alike.map((axis) => axis.cmax)),
    };
    if (!isNew && JSON.stringify(limits) === JSON.stringify(this.limits)) return;
    this.limits = limits;
    const isFirst = !this.area.on;
    await Plotly.react(this.area, this.found.data, this.layout(), {
      displayModeBar: false,
      showTips: false,
      doubleClick: ALONG_TIME.includes(this.view) ? false : "reset",
    });
    if (isFirst) this.listen();
  }

  layout() {
    const layout = structuredClone(this.found.layout);
    Object.assign(layout, {
      margin: { ...MARGINS },
      font: { family: "system-ui, sans-serif", size: 11, color: "#1b1f24" },
      hovermode: "closest",
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, bgcolor: "rgba(0, 0, 0, 0)" },
      shapes: this.marks(),
      uirevision: JSON.stringify([this.found.title, layout.xaxis.range]),
    });
    if (layout.coloraxis) Object.assign(layout.coloraxis, this.limits);
    if (this.isMap) {
      Object.assign(layout, { dragmode: false, hoverdistance: 8, showlegend: false });
      layout.margin.l = 50;
    }
    if (ALONG_TIME.includes(this.view)) {  // so that their time axes line up
      layout.margin = { ...MARGINS, r: 100, autoexpand: false };
      layout.legend = { x: 1.002, y: 1, itemclick: false };
      layout.dragmode = this.view === "fates" ? false : "select";
      layout.selectdirection = this.view === "spectrogram" ? "any" : "h";
      if (this.view !== "fates") {
        Object.assign(layout.xaxis, { title: null, ticksuffix: " s" });
        layout.margin.b = 22;
      } else layout.showlegend = false;
    }
    return layout;
  }

  marks() {
    let { x, y } = this.found.marked;
    if (["spectrogram", "traces"].includes(this.view)) {
      x = this.shown().time_s;
      y = this.view === "spectrogram" ? this.shown().band_hz?.map((hz) => hz / 1e3) : null;
    }
    if (!x && !y) return [];
    const side = (name, span) => ({
      [`${name}ref`]: span ? name : `${name} domain`,
      [`${name}0`]: span?.[0] ?? 0,
      [`${name}1`]: span?.[1] ?? 1,
    });
    const style = this.found.layout.coloraxis
      ? { line: { color: "#ff5a1f", width: 2 } }
      : { line: { width: 0 }, fillcolor: "rgba(119, 119, 119, 0.15)" };
    return [{ type: "rect", ...side("x", x), ...side("y", y), ...style }];
  }

  // The window and the band are drawn here, so that a drag need not fetch the shot again.
  async mark() {
    if (this.area.on && !this.found.reason) await Plotly.relayout(this.area, { shapes: this.marks() });
  }

  listen() {
    new ResizeObserver(() => this.area.offsetWidth && Plotly.Plots.resize(this.area)).observe(this.area);
    this.area.on("plotly_click", ({ points: [{ customdata }] }) => {
      const click = CLICKS[this.figure.dataset.click];
      if (click && customdata) choose(click(customdata.split("\n"), this.shown()));
    });
    if (!ALONG_TIME.includes(this.view)) return;
    this.area.on("plotly_selected", (event) => event?.range && this.select(event.range));
    this.area.on("plotly_doubleclick", () => choose({ time_s: null, band_hz: null }));
  }

  select({ x, y }) {
    const span = (ends, factor, digits) =>
      ends.map((end) => rounded(Number((end * factor).toFixed(digits)))).sort((a, b) => a - b).join();
    const changes = { time_s: span(x, 1, 6), at_s: null };
    if (this.view === "spectrogram") changes.band_hz = span(y, 1e3, 1);
    Plotly.relayout(this.area, { selections: [] });
    choose(changes);
  }

  close() {
    if (this.area.on) Plotly.purge(this.area);
  }
}
