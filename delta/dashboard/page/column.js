// The column of the page that shows one run. Each group of its views is fetched again only when
// the run's results have changed, or one of the options that the group depends on.

import { createElement, createTable, showMessage, updateChildren } from "./dom.js";
import { Findings } from "./findings.js";
import { MoviePlayer } from "./movie.js";
import { loadPlotly, Plot } from "./plot.js";
import { coalesce, enqueue, fetchJson, PRIORITY } from "./requests.js";
import { TimePlot } from "./time_plot.js";
import { Updater } from "./updater.js";
import { CHECKED_KEYS, getState, setState } from "./url_state.js";

const SIGNAL_KEYS = ["time_s", "preprocess"];
const SPECTRA_KEYS = [...SIGNAL_KEYS, "band_hz", "nfft"];
const MAP_KEYS = [...SPECTRA_KEYS, "psi_n"];
const PAIR_VIEWS = ["pair_power", "pair_coherence", "pair_phase", "pair_correlation"];
// The views of a group come in one request, and `keys` are the options that they depend on. The
// groups are in the order in which they matter after a click. On a new page, the first is drawn
// before the others are fetched. With `usesOthers`, a group also depends on the shot's other runs.
const VIEW_GROUPS = [
  { views: ["spectrogram"], keys: [...SPECTRA_KEYS, "channel"], kind: "picture" },
  { views: ["traces"], keys: [...SIGNAL_KEYS, "ref", "cmp"], kind: "picture" },
  { views: ["coherence_image", "phase_image"], keys: [...MAP_KEYS, "ref"], kind: "average" },
  { views: PAIR_VIEWS, keys: [...SPECTRA_KEYS, "ref", "cmp"], kind: "average" },
  { views: ["power_map"], keys: [...MAP_KEYS, "ref"], kind: "average" },
  { views: ["coherence_map", "velocity_map"], keys: MAP_KEYS, kind: "average" },
  { views: ["fates"], keys: [], kind: "picture" },
  { views: ["scores"], keys: ["time_s"], kind: "other" },
  { views: ["bad_channels"], keys: ["time_s"], kind: "other" },
  { views: ["result"], keys: ["time_s", "ref", "cmp", "analysis", "psi_n"], kind: "other" },
  { views: ["other_runs"], keys: ["time_s"], kind: "other", usesOthers: true },
  { views: ["mode_structure", "n_spectrogram"], keys: MAP_KEYS, kind: "other", usesOthers: true },
];
const MOVIE_KEYS = [...SIGNAL_KEYS, "analysis", "at_s", "fill", "psi_n"];

/** Return an object with those of the `keys` for which `source` has a value. */
function pick(source, keys) {
  const present = keys.filter((key) => source[key] != null);
  return Object.fromEntries(present.map((key) => [key, source[key]]));
}

/** One run's header, plots and tables. Call `refresh` to bring them up to date. */
export class RunColumn {
  runInfo; // The latest answer of /api/run.
  checkedOptions; // The options that it is about, as text.
  isClosed = false;

  constructor(runId) {
    this.runId = runId;
    this.root = document.querySelector("#run").content.firstElementChild.cloneNode(true);
    this.plots = {};
    for (const figure of this.root.querySelectorAll("figure")) {
      const Kind = "zooms" in figure.dataset ? TimePlot : Plot;
      this.plots[figure.dataset.view] = new Kind(figure, () => this.runInfo);
    }
    this.timePlots = Object.values(this.plots).filter((plot) => plot instanceof TimePlot);
    this.movie = new MoviePlayer(this.plots.movie, this.find(".controls"), (at_s) =>
      this.timePlots.forEach((plot) => (plot.frameTime = at_s)));
    this.frameUpdater =
      new Updater(this, [this.plots.movie], MOVIE_KEYS, (request) => this.movie.showFrame(request));
    this.modes = new Findings(this.find(".modes"), this.plots.spectrogram);
    this.events = new Findings(this.find(".events"), this.plots.traces);
    this.updaters = [
      ...VIEW_GROUPS.map((group) => new Updater(
        this, group.views.map((view) => this.plots[view]), group.keys,
        (request) => this.showViews(group, request), group.usesOthers)),
      this.frameUpdater,
      new Updater(this, [this.modes, this.events], [], (request) => this.showFindings(request), true),
    ];
    this.firstPicture = new Promise((resolve) => (this.onPicture = resolve));
    this.firstPicture.then(() => performance.mark("first picture"));
    this.find("select").onchange = ({ target }) => setState({ analysis: target.value });
  }

  /** Drop the requests that the URL has overtaken, and bring the column up to date. */
  refresh() {
    this.updaters.forEach((updater) => updater.dropIfStale());
    return this.updateAll();
  }

  updateAll = coalesce(async () => {
    if (!(await this.showRunInfo())) return;
    const [first, ...others] = this.updaters;
    first.update().then(() => this.plots.spectrogram.answer && this.onPicture());
    this.firstPicture.then(() => others.forEach((updater) => updater.update()));
  });

  /** Show the selected frame of the movie, for when nothing else in the URL has changed. */
  refreshFrame() {
    if (this.runInfo) this.frameUpdater.update();
  }

  /** Return the column's first element that matches a CSS selector. */
  find = (selector) => this.root.querySelector(selector);

  /** Whether the server has checked the options that are selected now. */
  get hasCheckedOptions() {
    return this.checkedOptions === JSON.stringify(pick(getState(), CHECKED_KEYS));
  }

  /**
   * Return the query parameters for this run with the given options from the URL.
   *
   * Options that do not fit this run are left out, since they may have been selected for another.
   */
  query(keys) {
    const fittingKeys = keys.filter((key) => !(key in this.runInfo.unfit));
    return { run: this.runId, ...pick(getState(), fittingKeys) };
  }

  /** Fetch and draw a group of views. New ones that take long first get a quick preview. */
  async showViews({ views, kind }, { query, isNew, signal }) {
    const fetchAndDraw = async (priority, preview) => {
      const figures = await enqueue(priority, () => {
        const answer = fetchJson("views", { ...query, views, preview }, signal);
        loadPlotly();
        return answer;
      }, signal);
      await Promise.all(views.map((view) => this.plots[view].show(figures[view])));
      this.onPicture();
      return figures[views[0]];
    };
    if (kind === "picture") {
      const figure = await fetchAndDraw(PRIORITY.picture, isNew);
      if (figure.is_preview) await fetchAndDraw(PRIORITY.sharper, false);
    } else if (kind === "average" && isNew) {
      const preview = this.runInfo.wants_preview;
      await fetchAndDraw(PRIORITY.average, preview);
      if (preview) await fetchAndDraw(PRIORITY.slow, false);
    } else {
      await fetchAndDraw(PRIORITY.other, false);
    }
    return true;
  }

  /** Fetch and show the run's status and ledger. Return whether the server could give them. */
  async showRunInfo() {
    const options = pick(getState(), CHECKED_KEYS);
    try {
      this.runInfo = await fetchJson("run", { run: this.runId, ...options });
    } catch ({ message }) {
      showMessage(this.find(".error"), message);
      this.find("h2").textContent ||= `Run ${this.runId}`;
      this.root.classList.add("stale");
      return false;
    }
    this.checkedOptions = JSON.stringify(options);
    this.root.classList.remove("stale");
    this.showHeader();
    const { bottleneck, ledger, analyses } = this.runInfo;
    this.find(".bottleneck").textContent = bottleneck ?? "";
    updateChildren(this.find(".ledger div"), ledger, () => [createTable([], ledger)]);
    const menu = this.find("select");
    updateChildren(menu, analyses, () => analyses.map((name) => new Option(name, name)));
    menu.value = this.query(["analysis"]).analysis ?? analyses[0];
    this.timePlots.forEach((plot) => plot.showMarks());
    return true;
  }

  /** Show the run's name, status and progress, and why it failed or any option was ignored. */
  showHeader() {
    const info = this.runInfo;
    const ignored = Object.values(info.unfit).map((reason) => `not applied here: ${reason}`);
    showMessage(this.find(".error"), [info.reason, ...ignored].filter(Boolean).join(". "));
    showMessage(this.find(".lacks"), info.lacks);
    showMessage(this.find(".remarks"), info.remarks.join(". "));
    this.find("h2").textContent = info.shot === null ? info.source : `Shot ${info.shot}`;
    this.find("h2").append(" ", createElement("small", {}, info.run_id));
    this.find(".status").textContent = info.status;
    this.find(".status").className = `status ${info.status}`;
    Object.assign(this.find("progress"), { max: info.n_chunks || 1, value: info.done });
    this.find(".progress-text").textContent = Object.values(info.progress).join(" · ");
  }

  /** Fetch and show the modes, the events and the five lines. Return whether the search is over. */
  async showFindings({ query, signal }) {
    // A search may take long, but what is stored comes at once and matters most between shots.
    const priority = this.runInfo.has_findings ? PRIORITY.sharper : PRIORITY.slow;
    const ask = (route) => enqueue(priority, () => fetchJson(route, query, signal), signal);
    const modes = await ask("modes");
    this.modes.show(modes);
    if (modes.is_partial) return false;
    this.events.show(await ask("events"));
    const { lines } = await ask("briefing");
    updateChildren(this.find(".briefing"), lines, () =>
      lines.map((line) => createElement("p", {}, line)));
    return true;
  }

  /** Remove the column from the page. Requests that are still under way are aborted. */
  close() {
    this.isClosed = true;
    this.movie.play(false);
    this.updaters.forEach((updater) => updater.dropIfStale());
    Object.values(this.plots).forEach((plot) => plot.close());
    this.root.remove();
  }
}
