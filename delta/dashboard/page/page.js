// The page's entry point. It keeps the list of runs, the form of options, and a column for each
// run that is shown, in step with the URL and with the server.

import { RunColumn } from "./column.js";
import { createElement, showMessage, updateChildren } from "./dom.js";
import { coalesce, fetchJson } from "./requests.js";
import { getState, onStateChange, roundForUrl, setState, urlWith } from "./url_state.js";

const POLL_MS = 400;
const MAX_RUNS_LISTED = 300;
// Each range in the URL has two fields in the form. `unit` converts a field's value to the URL's.
const RANGE_FIELDS = {
  time_s: { from: "from_s", to: "to_s", unit: 1 },
  band_hz: { from: "from_khz", to: "to_khz", unit: 1e3 },
};
const CHANNEL_FIELDS = ["ref", "cmp", "channel"];

const find = (selector) => document.querySelector(selector);
const form = find("#options");
let runs = null; // The summaries of the store's runs, once the server has answered.
let columns = [];
let stateInForm;

/** Show the selected run, or else the newest, and any run beside it. Then refresh them. */
function showColumns() {
  const { run, beside } = getState();
  const newest = runs?.find(({ status }) => status !== "unreadable")?.run_id;
  const runIds = [...new Set([run ?? newest, beside])].filter(Boolean);
  if (runIds.join("/") !== columns.map((column) => column.runId).join("/")) {
    columns.forEach((column) => column.close());
    columns = runIds.map((runId) => new RunColumn(runId));
    find("#columns").append(...columns.map((column) => column.root));
  }
  find("#empty").hidden = !runs || columns.length > 0;
  return Promise.all(columns.map((column) => column.refresh()));
}

/** Return a run's item in the list: a link to it, and a button that shows it beside another. */
function createRunItem({ run_id, status, reason, counts, started }) {
  const total = counts && Object.values(counts).reduce((sum, count) => sum + count);
  const progress = counts ? `, ${counts.stored}/${total}` : "";
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey) return; // The browser opens the link in a new tab.
    event.preventDefault();
    setState({ run: run_id });
  };
  const link = createElement(
    "a", { href: urlWith({ run: run_id }), title: reason ?? started, onclick },
    run_id, createElement("span", { className: status }, status, progress));
  const isBeside = getState().beside === run_id;
  const button = createElement("button", {
    title: "Show side by side",
    ariaPressed: isBeside,
    onclick: () => setState({ beside: isBeside ? null : run_id }),
  }, "beside");
  const isShown = columns.some((column) => column.runId === run_id);
  return createElement("div", { className: isShown ? "shown" : "" }, link, button);
}

/** Return a shot's item in the list: a heading, and an item for each of its runs. */
function createShotItem([shot, runsOfShot]) {
  const heading = createElement("h3", {}, shot === null ? "No shot number" : `Shot ${shot}`);
  return createElement("li", {}, heading, ...runsOfShot.map(createRunItem));
}

/** Show the list of runs, grouped by shot. */
function showRunList() {
  const listed = (runs ?? []).slice(0, MAX_RUNS_LISTED);
  // The links hold the state, but a movie that is playing must not rebuild them for each frame.
  const { at_s, ...state } = getState();
  const shownIds = columns.map((column) => column.runId);
  updateChildren(find("#runs"), [listed, state, shownIds], () =>
    [...Map.groupBy(listed, (run) => run.shot ?? null)].map(createShotItem));
  find("#follow").ariaPressed = !state.run;
}

/**
 * Copy the options from the URL into the form.
 *
 * Given the `previous` state, only what has changed is copied, since the user may be typing in
 * another field.
 */
function showOptions(previous = null) {
  const state = getState();
  const hasChanged = (key) => !previous || previous[key] !== state[key];
  for (const key of Object.keys(RANGE_FIELDS).filter(hasChanged)) {
    const { from, to, unit } = RANGE_FIELDS[key];
    const ends = state[key]?.split(",").map((end) => roundForUrl(end / unit)) ?? [];
    form[from].value = ends[0] ?? "";
    form[to].value = ends[1] ?? "";
  }
  for (const key of CHANNEL_FIELDS.filter(hasChanged)) form[key].value = state[key] ?? "";
  stateInForm = state;
}

/** Show the first run's default pair and its channels in the form, and its status in the title. */
function showDefaults() {
  const info = columns[0]?.runInfo;
  if (!info) return;
  form.ref.placeholder = info.ref;
  form.cmp.placeholder = info.cmp;
  updateChildren(find("#channels"), info.channels, () =>
    info.channels.map((name) => new Option("", name)));
  document.title = `${info.shot ?? info.run_id}: ${info.status} - Delta`;
}

/** Bring the columns, the list of runs and the form's defaults up to date. */
async function showPage() {
  const refreshed = showColumns();
  showRunList();
  await refreshed;
  showDefaults();
}

/** Fetch the list of runs, and then bring the page up to date. */
const poll = coalesce(async () => {
  try {
    const answer = await fetchJson("runs");
    runs = answer.runs;
    find("#store").textContent = answer.store;
    showMessage(find("#error"), null);
  } catch ({ message }) {
    showMessage(find("#error"), message);
    return;
  }
  await showPage();
});

/** Copy a field that the user has changed into the URL. A range waits until it has both ends. */
function onFieldChange({ target: { name, value } }) {
  if (CHANNEL_FIELDS.includes(name)) return setState({ [name]: value.trim() });
  const [key, { from, to, unit }] = Object.entries(RANGE_FIELDS)
    .find(([, fields]) => fields.from === name || fields.to === name);
  const ends = [form[from].value.trim(), form[to].value.trim()];
  // Text that is not a number is passed on, and the server says what is wrong with it.
  const toUrlUnit = (end) => (isNaN(end) ? end : roundForUrl(end * unit));
  if (ends.every(Boolean)) setState({ [key]: ends.map(toUrlUnit).join() });
  else if (!ends.some(Boolean)) setState({ [key]: null });
}

/** Clear all the options, but keep showing the same runs. */
function resetOptions() {
  const { run, beside, ...options } = getState();
  setState(Object.fromEntries(Object.keys(options).map((key) => [key, null])));
  showOptions();
}

form.onchange = onFieldChange;
form.onsubmit = (event) => event.preventDefault();
find("#reset").onclick = resetOptions;
find("#follow").onclick = () => setState({ run: null });
onStateChange(() => {
  showOptions(stateInForm);
  showPage();
});

showOptions();
// A run that the URL names need not wait for the list of runs.
if (getState().run) showPage();
poll();
setInterval(poll, POLL_MS);
