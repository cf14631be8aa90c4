// Draw the modes' tracks over the spectrogram, and the events over the traces. They are no part of
// the server's figures, so that no picture waits for a search.

import { createElement } from "./dom.js";

// A track that is shorter than this share of the time axis gets a ring, or it could not be seen.
const MIN_VISIBLE_SHARE = 0.01;
// More events than this get no lines, which would hide the traces.
const MAX_EVENT_LINES = 40;

/** Return how far along a range a value lies, from 0 to 1. */
export const shareOf = ([from, to], value) => (value - from) / (to - from);

/**
 * Return the elements that mark some findings on axes with the ranges `times` and `band`.
 *
 * One that a click leads from has the class "leads", and the finding's `choice`. In a `selected`
 * window that lies within its own, a finding leads nowhere, so that a click chooses a frame.
 */
export function createMarks(findings, times, band, selected) {
  const leads = ({ time_s: [from, to] }) => {
    const slack = (to - from) / 100; // The address has rounded times.
    return !selected || selected[0] < from - slack || selected[1] > to + slack;
  };
  const events = findings.filter(({ at_s }) => times[0] <= at_s && at_s <= times[1]);
  // Pick-up and harmonics come last in the list, and the plasma's modes must lie on top of them.
  const modes = findings.filter(({ hz }) => hz).reverse();
  const drawn = [
    ...events.map((each) => [each, createEvent(each, times, events.length <= MAX_EVENT_LINES)]),
    ...modes.map((each) => [each, createTrack(each, times, band)]),
  ].filter(([, element]) => element);
  return drawn.map(([{ title, colour, choice }, element]) => {
    element.classList.toggle("leads", leads(choice));
    element.style.color = colour;
    return Object.assign(element, { title, choice });
  });
}

/** Return the entries of a legend, one for each kind of finding. */
export function createKey(findings) {
  const kinds = new Map(findings.map((each) => [each.name, each]));
  return [...kinds].map(([name, { colour, symbol, is_dashed }]) => {
    const sample = symbol ?? (is_dashed ? "- -" : "—");
    const mark = createElement("b", { style: `color: ${colour}` }, sample);
    return createElement("span", {}, mark, ` ${name}`);
  });
}

function createEvent({ at_s, symbol }, times, hasLine) {
  const className = hasLine ? "event with-line" : "event";
  const style = `left: ${100 * shareOf(times, at_s)}%`;
  return createElement("div", { className, style }, createElement("b", {}, symbol));
}

/** Return a mode's line, with a ring if it is brief and a square where it locks, if it is in view. */
function createTrack({ time_s, hz, is_dashed, locks }, times, band) {
  const all = time_s.map((time, i) => [shareOf(times, time), 1 - shareOf(band, hz[i])]);
  const points = clipped(all);
  if (!points.length) return null;
  const svg = createSvg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  // A wide line that cannot be seen catches the clicks.
  for (const name of ["target", is_dashed ? "line dashed" : "line"]) {
    svg.append(createSvg("polyline", { class: name, points: points.join(" ") }));
  }
  const createPoint = (className, [x, y]) =>
    createElement("b", { className, style: `left: ${100 * x}%; top: ${100 * y}%` });
  const track = createElement("div", { className: "track" }, svg);
  const [first, last] = [all[0], all.at(-1)];
  if (last[0] - first[0] < MIN_VISIBLE_SHARE) track.append(createPoint("ring", all[all.length >> 1]));
  if (locks) track.append(createPoint("lock", last));
  return track;
}

/** Return the part of a line with x from 0 to 1. In a deep zoom, all of it would be far too long. */
function clipped(points) {
  return points.slice(1).flatMap(([x1, y1], i) => {
    const [x0, y0] = points[i];
    if (x1 < 0 || x0 > 1 || x1 <= x0) return [];
    return [Math.max(x0, 0), Math.min(x1, 1)].map((x) => [x, y0 + shareOf([x0, x1], x) * (y1 - y0)]);
  });
}

function createSvg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}
