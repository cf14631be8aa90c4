// The list of runs, the form, and which runs are shown.

import { Column } from "./column.js";
import { ask, choose, element, fill, inTurn, onChange, rounded, say, state, urlWith } from "./common.js";

const POLL_MS = 400;
const MOST_LISTED = 300;
// Each span in the URL: its two fields, and their unit.
const SPANS = { time_s: ["from_s", "to_s", 1], band_hz: ["from_khz", "to_khz", 1e3] };
const NAMES = ["ref", "cmp", "channel"];

const find = (selector) => document.querySelector(selector);
const form = find("#choice");
let runs = null;
let columns = [];
let inForm;

function showColumns() {
  const newest = runs?.find((run) => run.status !== "unreadable")?.run_id;
  const wanted = [...new Set([state().run ?? newest, state().beside])].filter(Boolean);
  if (wanted.join("/") !== columns.map((column) => column.run).join("/")) {
    columns.forEach((column) => column.close());
    columns = wanted.map((run) => new Column(run));
    find("#columns").append(...columns.map((column) => column.root));
  }
  find("#empty").hidden = !runs || columns.length > 0;
  return Promise.all(columns.map((column) => column.refresh()));
}

function runItem({ run_id, status, reason, counts, started }) {
  const total = counts && Object.values(counts).reduce((sum, count) => sum + count);
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    choose({ run: run_id });
  };
  const link = element(
    "a", { href: urlWith({ run: run_id }), title: reason ?? started, onclick },
    run_id, element("span", { className: status }, status, counts ? `, ${counts.stored}/${total}` : ""));
  const isBeside = state().beside === run_id;
  const beside = element("button", {
    title: "Show side by side", ariaPressed: isBeside,
    onclick: () => choose({ beside: isBeside ? null : run_id }),
  }, "beside");
  const isShown = columns.some((column) => column.run === run_id);
  return element("div", { className: isShown ? "shown" : "" }, link, beside);
}

function showRuns() {
  const listed = (runs ?? []).slice(0, MOST_LISTED);
  const { at_s, ...choice } = state();
  fill(find("#runs"), [listed, choice, columns.map((column) => column.run)], () =>
    [...Map.groupBy(listed, (run) => run.shot ?? null)].map(([shot, ofShot]) =>
      element("li", {}, element("h3", {}, shot === null ? "No shot number" : `Shot ${shot}`), ...ofShot.map(runItem))));
  find("#follow").ariaPressed = !state().run;
}

// Only what has changed, since the user may be typing in another field.
function showChoice(before = null) {
  const now = state(), isNew = (key) => !before || before[key] !== now[key];
  for (const [key, [from, to, unit]] of Object.entries(SPANS).filter(([key]) => isNew(key))) {
    const ends = now[key]?.split(",").map((end) => rounded(end / unit)) ?? ["", ""];
    [form[from].value, form[to].value] = [ends[0], ends[1] ?? ""];
  }
  for (const name of NAMES.filter(isNew)) form[name].value = now[name] ?? "";
  inForm = now;
}

function showDefaults() {
  const about = columns[0]?.about;
  if (!about) return;
  [form.ref.placeholder, form.cmp.placeholder] = [about.ref, about.cmp];
  fill(find("#channels"), about.channels, () => about.channels.map((name) => new Option("", name)));
  document.title = `${about.shot ?? about.run_id}: ${about.status} - Delta`;
}

async function show() {
  const shown = showColumns();
  showRuns();
  await shown;
  showDefaults();
}

const poll = inTurn(async () => {
  try {
    const found = await ask("runs");
    runs = found.runs;
    find("#store").textContent = found.store;
    say(find("#trouble"), null);
  } catch ({ message }) {
    return say(find("#trouble"), message);
  }
  await show();
});

form.onchange = ({ target: { name, value } }) => {
  if (NAMES.includes(name)) return choose({ [name]: value.trim() });
  const [key, [from, to, unit]] = Object.entries(SPANS).find(([, fields]) => fields.includes(name));
  const ends = [form[from].value.trim(), form[to].value.trim()];
  const scaled = (end) => (isNaN(end) ? end : rounded(end * unit));  // the server says what is wrong
  if (ends.every(Boolean) || !ends.some(Boolean)) choose({ [key]: ends[0] && ends.map(scaled).join() });
};
form.onsubmit = (event) => event.preventDefault();
find("#reset").onclick = () => {
  const { run, beside, ...choice } = state();
  choose(Object.fromEntries(Object.keys(choice).map((key) => [key, null])));
  showChoice();
};
find("#follow").onclick = () => choose({ run: null });

onChange(() => {
  showChoice(inForm);
  show();
});
showChoice();
if (state().run) show();
poll();
setInterval(poll, POLL_MS);
