// The form at the top of the page, which shows the URL's options and lets the user change them.

import { updateChildren } from "./dom.js";
import { getState, roundForUrl, setState } from "./url_state.js";
import { ZoomAxis, zoomByCommand } from "./zoom.js";

// Each range in the URL has two fields in the form. `unit` converts a field's value to the URL's.
const RANGE_FIELDS = {
  time_s: { from: "from_s", to: "to_s", unit: 1 },
  band_hz: { from: "from_khz", to: "to_khz", unit: 1e3 },
};
const TEXT_FIELDS = ["ref", "cmp", "channel", "nfft"];
// For each kind of filter: the key of its frequencies in a config, and the fields that hold them.
const FILTERS = {
  bandpass: { key: "band_hz", fields: ["low_khz", "high_khz"] },
  bandstop: { key: "band_hz", fields: ["low_khz", "high_khz"] },
  highpass: { key: "cutoff_hz", fields: ["low_khz"] },
  lowpass: { key: "cutoff_hz", fields: ["high_khz"] },
  notch: { key: "frequency_hz", fields: ["low_khz"] },
};
const KEY_COMMANDS = { ArrowLeft: "earlier", ArrowRight: "later", "+": "in", "=": "in", "-": "out" };

const form = document.querySelector("#options");
let stateInForm = null;
let runInfo = null; // The first run's answer of /api/run.

/** Multiply a number. Other text is passed on, and the server says what is wrong with it. */
const scaled = (text, factor) => (isNaN(text) || text === "" ? text : roundForUrl(text * factor));

/** Copy the options that have changed from the URL. The user may be typing in another field. */
export function showOptions() {
  const state = getState();
  const hasChanged = (key) => !stateInForm || stateInForm[key] !== state[key];
  for (const key of Object.keys(RANGE_FIELDS).filter(hasChanged)) {
    const { from, to, unit } = RANGE_FIELDS[key];
    const ends = state[key]?.split(",").map((end) => scaled(end, 1 / unit)) ?? [];
    form[from].value = ends[0] ?? "";
    form[to].value = ends[1] ?? "";
  }
  const isListed = [...form.nfft.options].some(({ value }) => value === (state.nfft ?? ""));
  if (!isListed) form.nfft.add(new Option(state.nfft));
  for (const key of TEXT_FIELDS.filter(hasChanged)) form[key].value = state[key] ?? "";
  if (hasChanged("preprocess")) showFilter(state.preprocess);
  form.overlay.checked = state.overlay !== "false";
  form.psi_n.checked = state.psi_n === "true";
  stateInForm = state;
}

/** Show a run's default pair and its channels, and offer only what the run can do. */
export function showDefaults(info) {
  runInfo = info;
  form.ref.placeholder = info.ref;
  form.cmp.placeholder = info.cmp;
  updateChildren(form.querySelector("#channels"), info.channels, () =>
    info.channels.map((name) => new Option("", name)));
  for (const menu of [form.nfft, form.filter]) {
    menu.disabled = Boolean(info.lacks) && !menu.value;
    menu.title = info.lacks ?? "";
  }
}

/** Show the URL's `preprocess`, which is JSON. Steps that the form cannot hold show as "other". */
function showFilter(json) {
  let kind = { undefined: "", "[]": "none" }[json] ?? "other";
  try {
    const [step, ...others] = JSON.parse(json);
    const { key, fields } = FILTERS[step.kind];
    if (!others.length && Object.keys(step).length === 2 && key in step) {
      kind = step.kind;
      [step[key]].flat().forEach((hz, i) => (form[fields[i]].value = scaled(hz, 1e-3)));
    }
  } catch {
    // The kind is right as it is. If the JSON is damaged, the server says so.
  }
  form.filter.value = kind;
  const fields = FILTERS[kind]?.fields ?? [];
  for (const name of ["low_khz", "high_khz"]) form[name].hidden = !fields.includes(name);
  form.querySelector("#filter-unit").hidden = !fields.length;
}

/** Fill the filter's fields from the selected band, or with frequencies that the run allows. */
function suggestFilter() {
  if (!runInfo) return;
  const { selected, limits: [, nyquist] } = new ZoomAxis("band_hz", runInfo);
  const high = selected ? Math.min(selected[1], 0.9 * nyquist) : nyquist / 5;
  const low = selected?.[0] > 0 && selected[0] < high ? selected[0] : high / 5;
  form.low_khz.value = scaled(form.filter.value === "notch" ? (low + high) / 2 : low, 1e-3);
  form.high_khz.value = scaled(high, 1e-3);
}

/** Copy the filter from the form into the URL. */
function selectFilter() {
  const kind = form.filter.value;
  if (!(kind in FILTERS)) return setState({ preprocess: kind === "none" ? "[]" : null });
  const { key, fields } = FILTERS[kind];
  const values = fields.map((name) => scaled(form[name].value.trim(), 1e3));
  const step = { kind, [key]: values.length > 1 ? values : values[0] };
  if (!values.includes("")) setState({ preprocess: JSON.stringify([step]) });
}

/** Copy a range from the form into the URL, once it has both ends or neither. */
function selectRange(key) {
  const { from, to, unit } = RANGE_FIELDS[key];
  const ends = [form[from].value.trim(), form[to].value.trim()];
  if (ends.every(Boolean)) setState({ [key]: ends.map((end) => scaled(end, unit)).join() });
  else if (!ends.some(Boolean)) setState({ [key]: null });
}

form.onchange = ({ target: { name, value, checked } }) => {
  if (name === "overlay") return setState({ overlay: checked ? null : "false" });
  if (name === "psi_n") return setState({ psi_n: checked ? "true" : null });
  const rangeKey = Object.keys(RANGE_FIELDS)
    .find((key) => [RANGE_FIELDS[key].from, RANGE_FIELDS[key].to].includes(name));
  if (rangeKey) return selectRange(rangeKey);
  if (TEXT_FIELDS.includes(name)) return setState({ [name]: value.trim() });
  if (name === "filter") suggestFilter();
  selectFilter();
};
form.onsubmit = (event) => event.preventDefault();
form.onclick = ({ target }) => {
  const key = target.closest("[data-range]")?.dataset.range;
  if (runInfo && target.dataset.zoom) zoomByCommand(key, target.dataset.zoom, runInfo);
};
form.querySelector("#back").onclick = () => history.back();
// This clears all the options, but keeps showing the same runs.
form.querySelector("#reset").onclick = () => {
  const { run, beside, ...options } = getState();
  stateInForm = null;
  setState(Object.fromEntries(Object.keys(options).map((key) => [key, null])));
  showOptions();
};
addEventListener("keydown", (event) => {
  const command = KEY_COMMANDS[event.key];
  const isForOthers = event.ctrlKey || event.metaKey || event.altKey
    || event.target.matches("input, select");
  if (!command || !runInfo || isForOthers) return;
  event.preventDefault();
  zoomByCommand("time_s", command, runInfo);
});
