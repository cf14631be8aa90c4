// The lists of a run's modes and events, in which a click on a row goes to its window.

import { createElement, createTable, updateChildren } from "./dom.js";
import { setState } from "./url_state.js";
import { roundWithin } from "./zoom.js";

// A mode or an event clears what an earlier one has selected.
const CLEARED = { cmp: null, channel: null };

/** Go to a mode or an event, given the options that the server has chosen for it. */
export function goTo({ time_s, band_hz, at_s, ...channels }) {
  const inUrl = ([from, to]) => [from, to].map((end) => roundWithin(end, to - from)).join();
  setState({
    ...CLEARED,
    ...channels,
    time_s: inUrl(time_s),
    band_hz: band_hz && inUrl(band_hz),
    at_s: at_s && roundWithin(at_s, (time_s[1] - time_s[0]) / 10),
  });
}

/** The table of the modes or of the events, with their marks on a plot against time. */
export class Findings {
  /** `element` has a heading and a place for the table, and `plot` is a TimePlot. */
  constructor(element, plot) {
    Object.assign(this, { element, plot });
  }

  /** Show an answer of /api/modes or /api/events, or an object with a `reason`. */
  show(answer) {
    const { heads, rows = [], choices = [], marks = [], remarks = [], is_partial, reason } = answer;
    const none = reason ?? (is_partial ? "None so far." : "None found.");
    updateChildren(this.element.querySelector("div"), [rows, choices, remarks, none], () => [
      ...remarks.map((text) => createElement("p", { className: "warning" }, text)),
      rows.length
        ? createClickableTable(heads, rows, choices)
        : createElement("p", { className: "reason" }, none),
    ]);
    const hint = rows.length ? `${rows.length} found. Click one to look at it.` : "";
    this.element.querySelector("small").textContent = is_partial ? "Searching..." : hint;
    this.plot.findings = marks.map((mark, i) => ({ ...mark, choice: choices[i] }));
  }
}

function createClickableTable(heads, rows, choices) {
  const table = createTable(heads, rows);
  [...table.tBodies[0].rows].forEach((row, i) => {
    const onclick = () => {
      goTo(choices[i]);
      scrollTo(0, 0);
    };
    const onkeydown = ({ key }) => key === "Enter" && onclick();
    Object.assign(row, { onclick, onkeydown, tabIndex: 0 });
  });
  return table;
}
