// The page's entry point. It keeps the list of runs, the form of options, and a column for each
// run that is shown, in step with the URL and with the server.

import { RunColumn } from "./column.js";
import { createElement, showMessage, updateChildren } from "./dom.js";
import { showDefaults, showOptions } from "./options_form.js";
import { coalesce, fetchJson } from "./requests.js";
import { getState, onStateChange, setShownRun, setState, unknownKeys, urlWith } from "./url_state.js";

const POLL_MS = 400;
const MAX_RUNS_LISTED = 300;

const find = (selector) => document.querySelector(selector);
let runs = null; // The summaries of the store's runs, once the server has answered.
let columns = [];
let shownUrl; // The URL that the page shows, without the movie's frame.

/** Show the selected run, or else the newest, and any run beside it. Then refresh them. */
function showColumns() {
  const { run, beside } = getState();
  const latest = runs?.find(({ status }) => status !== "unreadable");
  // The runs of one config start together, and the main one shows the others.
  const main = latest?.diagnostic && runs.find((each) => each.shot === latest.shot && !each.diagnostic);
  const newest = (main || latest)?.run_id;
  setShownRun(run ?? newest);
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

/** Bring the columns, the list of runs, the form's defaults and the title up to date. */
async function showPage() {
  const refreshed = showColumns();
  showRunList();
  await refreshed;
  const info = columns[0]?.runInfo;
  if (!info) return;
  showDefaults(info);
  document.title = `${info.shot ?? info.run_id}: ${info.status} - Delta`;
}

/** Show the URL's options in the form, and name any that are unknown. */
function showAddress() {
  showOptions();
  const unknown = unknownKeys().map((key) => `"${key}"`).join(", ");
  const message = `the address has ${unknown}, which means nothing here: correct it, or press Reset`;
  showMessage(find("#address-error"), unknown && message);
  shownUrl = urlWith({ at_s: null });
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

find("#follow").onclick = () => setState({ run: null });
onStateChange(() => {
  if (urlWith({ at_s: null }) === shownUrl) return columns.forEach((each) => each.refreshFrame());
  showAddress();
  showPage();
});

showAddress();
// A run that the URL names need not wait for the list of runs.
if (getState().run) showPage();
poll();
setInterval(poll, POLL_MS);
