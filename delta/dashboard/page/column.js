// The column of the page that shows one run. Each group of its views is fetched again only when
// the run's results have changed, or one of the options that the group depends on.

import { createElement, createTable, showMessage, updateChildren } from "./dom.js";
import { loadPlotly, Plot } from "./plot.js";
import { coalesce, enqueue, fetchJson } from "./requests.js";
import { getState, roundForUrl, setState } from "./url_state.js";

const RANGE_KEYS = ["time_s", "band_hz"];
// The server checks these options against the run, and names those that do not fit it.
const CHECKED_KEYS = [...RANGE_KEYS, "ref", "cmp", "channel", "analysis"];
const PAIR_VIEWS = ["pair_power", "pair_coherence", "pair_phase", "pair_correlation"];
// The views of a group come in one request, and `keys` are the options that they depend on. The
// groups are in the order in which they matter after a click. On a new page, the first is drawn
// before the others are fetched.
const VIEW_GROUPS = [
  { views: ["spectrogram"], keys: ["channel"] },
  { views: ["coherence_image", "phase_image"], keys: [...RANGE_KEYS, "ref"], isAverage: true },
  { views: PAIR_VIEWS, keys: [...RANGE_KEYS, "ref", "cmp"], isAverage: true },
  { views: ["power_map"], keys: [...RANGE_KEYS, "ref"], isAverage: true },
  { views: ["coherence_map", "velocity_map"], keys: RANGE_KEYS, isAverage: true },
  { views: ["traces"], keys: ["ref", "cmp"] },
  { views: ["window_traces"], keys: ["time_s", "ref", "cmp"] },
  { views: ["fates", "bad_channels"], keys: ["time_s"] },
  { views: ["result"], keys: ["time_s", "ref", "cmp", "analysis"] },
];
const MOVIE_GROUP = { views: ["movie"], keys: ["time_s", "analysis", "at_s", "fill"] };
const MODES_GROUP = { views: [], keys: [] };
// A request with a lower number is made first.
const PRIORITY = { spectrogram: 0, newAverage: 1, afterPreview: 2, background: 3 };
const FRAME_MS = 100;
const RETRY_MS = 2000;

/** Return an object with those of the `keys` for which `source` has a value. */
function pick(source, keys) {
  const present = keys.filter((key) => source[key] != null);
  return Object.fromEntries(present.map((key) => [key, source[key]]));
}

/** One run's header, plots and tables. Call `refresh` to bring them up to date. */
export class RunColumn {
  runInfo; // The latest answer of /api/run.
  isPlaying = false;
  isClosed = false;

  constructor(runId) {
    this.runId = runId;
    this.root = document.querySelector("#run").content.firstElementChild.cloneNode(true);
    this.plots = {};
    for (const figure of this.root.querySelectorAll("figure")) {
      this.plots[figure.dataset.view] = new Plot(figure, () => this.selection);
    }
    const [updateFirst, ...otherUpdaters] = [
      ...VIEW_GROUPS.map((group) =>
        this.createUpdater(group, (request) => this.showViews(group, request))),
      this.createUpdater(MOVIE_GROUP, (request) => this.showFrame(request)),
      this.createUpdater(MODES_GROUP, (request) => this.showModes(request)),
    ];
    let firstPicture;
    this.refresh = coalesce(async () => {
      if (!(await this.showRunInfo())) return;
      const updated = updateFirst();
      firstPicture ??= updated.then(() => performance.mark("first picture"));
      firstPicture.then(() => otherUpdaters.forEach((update) => update()));
    });
    this.addListeners();
  }

  /** Return the column's first element that matches a CSS selector. */
  find = (selector) => this.root.querySelector(selector);

  /** The selected pair, time window and band, with the defaults that the server has filled in. */
  get selection() {
    const band_hz = this.query(["band_hz"]).band_hz?.split(",").map(Number);
    return { ...pick(this.runInfo, ["ref", "cmp", "time_s"]), band_hz };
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

  /**
   * Return a function that fetches and shows a group of views, if they are out of date.
   *
   * `fetchAndShow` gets the `query`, whether its options differ from those shown (`isNew`), and a
   * function that tells whether they are still selected (`isCurrent`). It returns true when it is
   * done, and false to be called again.
   */
  createUpdater({ views, keys }, fetchAndShow) {
    let requested = null; // The options and the run's version in the latest request.
    let shownOptions = null;
    const plots = views.map((view) => this.plots[view]);
    const setBusy = (isBusy) => plots.forEach((plot) => (plot.isBusy = isBusy));
    const update = coalesce(async () => {
      const query = this.query(keys);
      const options = JSON.stringify(query);
      const wanted = options + this.runInfo.version;
      if (this.isClosed || wanted === requested) return;
      requested = wanted;
      const isNew = options !== shownOptions;
      const isCurrent = () => options === JSON.stringify(this.query(keys));
      setBusy(isNew);
      try {
        const isDone = await fetchAndShow({ query, isNew, isCurrent });
        requested = isDone ? wanted : null;
        shownOptions = isDone ? options : null;
        if (!isDone) {
          update();
          return;
        }
      } catch ({ message }) {
        await Promise.all(plots.map((plot) => plot.show({ reason: message })));
        setTimeout(() => (requested = null), RETRY_MS);
      }
      setBusy(false);
    });
    return update;
  }

  /** Fetch and draw a group of views. A new average of many chunks first gets a quick preview. */
  async showViews(group, { query, isNew, isCurrent }) {
    const { views, isAverage } = group;
    const isWanted = () => !this.isClosed && isCurrent();
    const fetchAndDraw = async (priority, preview) => {
      const figures = await enqueue(priority, () => {
        if (!isWanted()) return null;
        const answer = fetchJson("views", { ...query, views, preview });
        loadPlotly();
        return answer;
      });
      if (!isWanted()) return false;
      await Promise.all(views.map((view) => this.plots[view].show(figures[view])));
      return true;
    };
    if (group === VIEW_GROUPS[0]) return fetchAndDraw(PRIORITY.spectrogram, false);
    if (!isAverage || !isNew) return fetchAndDraw(PRIORITY.background, false);
    if (!this.runInfo.wants_preview) return fetchAndDraw(PRIORITY.newAverage, false);
    const isPreviewShown = await fetchAndDraw(PRIORITY.newAverage, true);
    return isPreviewShown && fetchAndDraw(PRIORITY.afterPreview, false);
  }

  /** Fetch and show the run's status and ledger. Return whether the server could give them. */
  async showRunInfo() {
    try {
      this.runInfo = await fetchJson("run", { run: this.runId, ...pick(getState(), CHECKED_KEYS) });
    } catch ({ message }) {
      showMessage(this.find(".error"), message);
      this.find("h2").textContent ||= `Run ${this.runId}`;
      this.root.classList.add("stale");
      return false;
    }
    this.root.classList.remove("stale");
    this.showHeader();
    const { bottleneck, ledger, analyses } = this.runInfo;
    this.find(".bottleneck").textContent = bottleneck ?? "";
    updateChildren(this.find(".ledger div"), ledger, () => [createTable([], ledger)]);
    const menu = this.find("select");
    updateChildren(menu, analyses, () => analyses.map((name) => new Option(name, name)));
    menu.value = this.query(["analysis"]).analysis ?? analyses[0];

    const selection = JSON.stringify(this.selection);
    if (selection !== this.highlightedSelection) {
      this.plots.spectrogram.updateHighlight();
      this.plots.traces.updateHighlight();
      this.highlightedSelection = selection;
    }
    return true;
  }

  /** Show the run's name, status and progress, and why it failed or any option was ignored. */
  showHeader() {
    const info = this.runInfo;
    const ignored = Object.values(info.unfit).map((reason) => `not applied here: ${reason}`);
    showMessage(this.find(".error"), [info.reason, ...ignored].filter(Boolean).join(". "));
    this.find("h2").textContent = info.shot === null ? info.source : `Shot ${info.shot}`;
    this.find("h2").append(" ", createElement("small", {}, info.run_id));
    this.find(".status").textContent = info.status;
    this.find(".status").className = `status ${info.status}`;
    Object.assign(this.find("progress"), { max: info.n_chunks || 1, value: info.done });
    this.find(".progress-text").textContent = Object.values(info.progress).join(" · ");
  }

  /** Fetch and show the table of modes. Return whether the server has searched every chunk. */
  async showModes({ query }) {
    const modes = await enqueue(PRIORITY.background, () => fetchJson("modes", query));
    updateChildren(this.find(".modes div"), modes, () => [createModeTable(modes)]);
    const hint = modes.is_partial ? "Searching..." : "Click one to look at it.";
    this.find(".modes small").textContent = hint;
    return !modes.is_partial;
  }

  /** Fetch and draw the movie's frame, and schedule the next one if the movie is playing. */
  async showFrame({ query }) {
    const startMs = performance.now();
    const frame = await fetchJson("frame", query);
    if (this.isClosed) return true;
    await this.plots.movie.show(frame);
    this.find(".controls").hidden = Boolean(frame.reason);
    if (frame.reason) return true;
    const slider = this.find("[type=range]");
    const [min, max] = frame.span_s;
    Object.assign(slider, { min, max, step: frame.step_s });
    if (!slider.matches(":active")) slider.value = frame.at_s; // The user may be dragging it.
    this.find("[type=checkbox]").checked = getState().fill === "true";
    if (this.isPlaying) setTimeout(() => this.advanceMovie(), startMs + FRAME_MS - performance.now());
    return true;
  }

  /** Select the movie's next frame, if it is playing. */
  advanceMovie() {
    const { next_s } = this.plots.movie.answer;
    if (this.isPlaying && !this.isClosed) setState({ at_s: next_s }, { isTransient: true });
  }

  /** Connect the menu of analyses and the movie's controls. */
  addListeners() {
    this.find("select").onchange = ({ target }) => setState({ analysis: target.value });
    this.find("[type=range]").oninput = ({ target }) =>
      setState({ at_s: target.value }, { isTransient: true });
    this.find("[type=checkbox]").onchange = ({ target }) =>
      setState({ fill: target.checked || null });
    this.find(".play").onclick = ({ target }) => {
      this.isPlaying = !this.isPlaying;
      target.textContent = this.isPlaying ? "Pause" : "Play";
      this.advanceMovie();
    };
  }

  /** Remove the column from the page. Answers that are still under way will be ignored. */
  close() {
    this.isClosed = true;
    Object.values(this.plots).forEach((plot) => plot.close());
    this.root.remove();
  }
}

/** Return a table in which a click on a mode selects it, or a paragraph if there is no mode. */
function createModeTable({ heads, rows, choices, reason }) {
  if (!rows?.length) return createElement("p", { className: "reason" }, reason ?? "None found.");
  const table = createTable(heads, rows);
  choices.forEach(({ time_s, band_hz, channel }, i) => {
    const onclick = () => setState({
      time_s: time_s.map(roundForUrl).join(),
      band_hz: band_hz.join(),
      ref: channel,
      cmp: null,
      at_s: null,
    });
    const onkeydown = ({ key }) => key === "Enter" && onclick();
    Object.assign(table.tBodies[0].rows[i], { onclick, onkeydown, tabIndex: 0 });
  });
  return table;
}
