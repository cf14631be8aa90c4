// The stacked plots against time, on which the user zooms and pans with the mouse.

import { createElement, showMessage, updateChildren } from "./dom.js";
import { goTo } from "./findings.js";
import { createKey, createMarks, shareOf } from "./marks.js";
import { Plot } from "./plot.js";
import { coalesce } from "./requests.js";
import { getState, setState } from "./url_state.js";
import { roundWithin, ZoomAxis } from "./zoom.js";

// Fixed margins make the time axes line up, and tell where a pixel lies on them.
const MARGIN = { l: 62, r: 84, t: 4, b: 22 };
// The pointer must move this many pixels along an axis for a drag to count on that axis.
const MIN_DRAG_PX = 5;
const DOUBLE_CLICK_MS = 500;
// This much travel of the wheel doubles or halves the window, once the wheel has rested.
const WHEEL_PX_PER_DOUBLING = 150;
const WHEEL_REST_MS = 150;

const clamp = (share) => Math.min(Math.max(share, 0), 1);
const valueAt = ([from, to], share) => from + share * (to - from);
const rising = (ends) => ends.toSorted((a, b) => a - b);

/** The spectrogram, the traces, or the strip of fates, which always shows the whole shot. */
export class TimePlot extends Plot {
  #findings = [];

  /** `getRunInfo` returns the latest answer of /api/run. */
  constructor(figure, getRunInfo) {
    super(figure, getRunInfo);
    this.isOverview = this.view === "fates";
    this.hasBand = this.view === "spectrogram";
    this.highlight = createElement("div", { className: "highlight", hidden: true });
    this.cursor = createElement("div", { className: "cursor", hidden: true });
    this.dragBox = createElement("div", { className: "drag-box", hidden: true });
    this.marks = createElement("div", { className: "marks" });
    this.key = createElement("p", { className: "key" });
    const { l, r, t, b } = MARGIN;
    // This covers the inside of the axes, so its children are placed in shares of them.
    this.overlay = createElement(
      "div", { className: "overlay", style: `inset: ${t}px ${r}px ${b}px ${l}px` },
      this.highlight, this.cursor, this.key, this.marks, this.dragBox);
    this.body.append(this.overlay);
    this.body.onpointerdown = (event) => this.startDrag(event);
    this.body.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
  }

  /** Return the user's choice of "time_s" or "band_hz". */
  axis = (key) => new ZoomAxis(key, this.getRunInfo());

  /** The time range that is drawn. It lags behind the selected one until the server answers. */
  get shownTimes() {
    return this.answer?.layout?.xaxis.range ?? this.axis("time_s").range;
  }

  /** The band that is drawn, in Hz. */
  get shownBand() {
    return this.answer?.layout?.yaxis.range.map((khz) => khz * 1e3) ?? this.axis("band_hz").range;
  }

  async show(answer) {
    await super.show(answer);
    this.previewedTimes = null;
    this.showMarks();
  }

  layout() {
    const layout = super.layout();
    Object.assign(layout.xaxis, { title: null, ticksuffix: " s", exponentformat: "none" });
    return Object.assign(layout, {
      margin: { ...MARGIN, autoexpand: false },
      legend: { x: 1.002, y: 1, itemclick: false, traceorder: "reversed" },
      showlegend: !this.isOverview,
      dragmode: false,
      shapes: [],
    });
  }

  /** Mark the time of the movie's frame. */
  set frameTime(at_s) {
    this.at_s = at_s;
    this.showMarks();
  }

  /** Mark these modes or events. */
  set findings(findings) {
    this.#findings = findings;
    this.marks.shownJson = null;
    this.showFindings();
  }

  /** Draw the modes or events on the axes as they are now, unless the user has hidden them. */
  showFindings() {
    const isShown = Boolean(this.answer?.layout) && getState().overlay !== "false";
    const findings = isShown ? this.#findings : [];
    const { selected } = this.axis("time_s");
    const axes = [this.previewedTimes ?? this.shownTimes, this.hasBand && this.shownBand, selected];
    updateChildren(this.marks, [isShown, axes], () => {
      this.key.replaceChildren(...createKey(findings));
      return createMarks(findings, ...axes);
    });
  }

  /** Mark the movie's frame, the averages' window if the plot shows more, and any misfit. */
  showMarks() {
    if (!this.answer) return;
    this.showFindings();
    const { time_s, unfit } = this.getRunInfo();
    const misfit = !this.isOverview && unfit.time_s && `${unfit.time_s}. The whole shot is shown.`;
    showMessage(this.warning, misfit || this.answer.warning);
    const toShare = (time) => shareOf(this.shownTimes, time);
    this.highlight.hidden = !time_s || !(this.isOverview || !this.axis("time_s").selected);
    if (time_s) place(this.highlight, time_s.map(toShare).map(clamp), [0, 1]);
    const share = toShare(this.at_s);
    this.cursor.hidden = this.isOverview || !this.answer.layout || !(share >= 0 && share <= 1);
    this.cursor.style.left = `${100 * share}%`;
  }

  /** Return where the pointer is, as shares of the axes from their lower left corner. */
  pointerAt({ clientX, clientY }) {
    const { left, bottom, width, height } = this.overlay.getBoundingClientRect();
    return { x: (clientX - left) / width, y: (bottom - clientY) / height, width, height };
  }

  /** Follow the pointer until it is released. With Shift that pans, and otherwise it zooms. */
  startDrag(event) {
    if (event.button !== 0 || !this.answer) return;
    const start = this.pointerAt(event);
    const choice = event.target.closest(".leads")?.choice;
    const isPan = event.shiftKey && !this.isOverview;
    const boxTo = (end) => {
      const along = (key, pixels) => Math.abs(end[key] - start[key]) * pixels >= MIN_DRAG_PX
        && rising([start[key], end[key]].map(clamp));
      const x = along("x", start.width);
      // A drag that is meant to be level is never quite so.
      const y = this.hasBand && along("y", start.height / (x ? 3 : 1));
      return { x, y };
    };
    const listening = new AbortController();
    const listen = (type, listener) =>
      addEventListener(type, listener, { signal: listening.signal });
    const finish = () => {
      listening.abort();
      this.dragBox.hidden = true;
    };
    listen("pointermove", (move) => {
      const end = this.pointerAt(move);
      if (isPan) return this.previewTimes(this.axis("time_s").panned(start.x - end.x));
      const { x, y } = boxTo(end);
      this.dragBox.hidden = !x && !y;
      place(this.dragBox, x || [0, 1], y || [0, 1]);
    });
    listen("pointerup", (release) => {
      finish();
      const end = this.pointerAt(release);
      const times = this.axis("time_s");
      const box = boxTo(end);
      if (isPan) times.select(times.panned(start.x - end.x));
      else if (box.x || box.y) this.selectBox(box);
      else this.click(end, release.timeStamp, choice);
    });
    listen("pointercancel", finish);
    listen("keydown", ({ key }) => key === "Escape" && !isPan && finish());
  }

  /** Zoom to the sides of a dragged box. */
  selectBox({ x, y }) {
    const changesFor = (key, shares, range) =>
      this.axis(key).changesFor(shares.map((share) => valueAt(range, share)));
    setState({
      ...(x && changesFor("time_s", x, this.shownTimes)),
      ...(y && changesFor("band_hz", y, this.shownBand)),
    });
  }

  /**
   * Move the window or the movie's frame to a click, or go to the `choice` of the mode or event
   * under it. A double click shows the whole shot.
   */
  click({ x, width }, atMs, choice) {
    // Plotly covers the page while a button is down, so the browser sees no double click itself.
    const last = this.lastClick;
    this.lastClick = { x, atMs };
    if (last && atMs - last.atMs < DOUBLE_CLICK_MS && Math.abs(x - last.x) * width < MIN_DRAG_PX) {
      return setState({ time_s: null, band_hz: null, at_s: null });
    }
    if (choice) return goTo(choice);
    if (x !== clamp(x)) return;
    const time = valueAt(this.shownTimes, x);
    const times = this.axis("time_s");
    const length = times.range[1] - times.range[0];
    if (this.isOverview) times.select([time - length / 2, time + length / 2]);
    else setState({ at_s: roundWithin(time, length / 10) }, { isTransient: true });
  }

  /** Zoom the time around the pointer, for the wheel with Ctrl or a pinch on a touchpad. */
  turnWheel(event) {
    if (!(event.ctrlKey || event.metaKey) || !this.answer || this.isOverview) return;
    event.preventDefault();
    const times = this.axis("time_s");
    this.wheelPx = (this.wheelPx ?? 0) + event.deltaY;
    const anchor = valueAt(times.range, clamp(this.pointerAt(event).x));
    const range = times.zoomed(2 ** (this.wheelPx / WHEEL_PX_PER_DOUBLING), anchor);
    this.previewTimes(range);
    clearTimeout(this.wheelTimer);
    this.wheelTimer = setTimeout(() => {
      this.wheelPx = 0;
      times.select(range);
    }, WHEEL_REST_MS);
  }

  /** Stretch the present picture to a time range, until the server sends a sharp one. */
  previewTimes(range) {
    this.previewedTimes = range;
    this.drawPreview ??= coalesce(async () => {
      if (!this.previewedTimes) return;
      await Plotly.relayout(this.area, { "xaxis.range": this.previewedTimes });
      this.showFindings();
      await new Promise(requestAnimationFrame);
    });
    if (this.isDrawn && !this.answer.reason) this.drawPreview();
  }
}

/** Place an element in its parent, by the shares of its width and height that the sides lie at. */
function place(element, [left, right], [bottom, top]) {
  const percent = (share) => `${100 * share}%`;
  Object.assign(element.style, {
    left: percent(left),
    width: percent(right - left),
    bottom: percent(bottom),
    height: percent(top - bottom),
  });
}
