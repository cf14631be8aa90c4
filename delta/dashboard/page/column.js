// One run's part of the page. Each feed asks again only when what it rests on has changed.

import { ask, choose, element, fill, inLine, inTurn, pick, rounded, say, state, table } from "./common.js";
import { loadPlotly, Plot } from "./plots.js";

const WINDOW = ["time_s", "band_hz"];
const CHECKED = [...WINDOW, "ref", "cmp", "channel", "analysis"];
const PAIR = ["pair_power", "pair_coherence", "pair_phase", "pair_correlation"];
// In the order in which they matter after a click. The first is drawn before the others are asked for.
const FEEDS = [
  { views: ["spectrogram"], keys: ["channel"] },
  { views: ["coherence_image", "phase_image"], keys: [...WINDOW, "ref"], averages: true },
  { views: PAIR, keys: [...WINDOW, "ref", "cmp"], averages: true },
  { views: ["power_map"], keys: [...WINDOW, "ref"], averages: true },
  { views: ["coherence_map", "velocity_map"], keys: WINDOW, averages: true },
  { views: ["traces"], keys: ["ref", "cmp"] },
  { views: ["window_traces"], keys: ["time_s", "ref", "cmp"] },
  { views: ["fates", "bad_channels"], keys: ["time_s"] },
  { views: ["result"], keys: ["time_s", "ref", "cmp", "analysis"] },
];
const RANKS = { first: 0, asked: 1, exact: 2, later: 3 };
const FRAME_MS = 100;
const RETRY_MS = 2000;

export class Column {
  constructor(run) {
    this.run = run;
    this.root = document.querySelector("#run").content.firstElementChild.cloneNode(true);
    const figures = [...this.root.querySelectorAll("figure")];
    this.plots = Object.fromEntries(
      figures.map((figure) => [figure.dataset.view, new Plot(figure, () => this.shown)]));
    const [first, ...others] = FEEDS.map((feed) => this.feed(feed, (query) => this.views(feed, query)));
    others.push(
      this.feed({ views: ["movie"], keys: ["time_s", "analysis", "at_s", "fill"] }, (query) => this.frame(query)),
      this.feed({ views: [], keys: [] }, (query) => this.modes(query)));
    this.refresh = inTurn(async () => {
      if (!(await this.overview())) return;
      const drawn = first();
      this.hasBegun ??= drawn.then(() => performance.mark("first picture"));
      this.hasBegun.then(() => others.forEach((feed) => feed()));
    });
    this.listen();
  }

  find = (selector) => this.root.querySelector(selector);

  // The choice, as the server has completed it.
  get shown() {
    const band_hz = this.query(["band_hz"]).band_hz?.split(",").map(Number);
    return { ...pick(this.about, ["ref", "cmp", "time_s"]), band_hz };
  }

  // Without the choices that this run cannot meet, which may have been made on another.
  query(keys) {
    return { run: this.run, ...pick(state(), keys.filter((key) => !(key in this.about.unfit))) };
  }

  // `fetchAndShow` returns whether it is done, or should be called again.
  feed({ views, keys }, fetchAndShow) {
    let asked, shown;
    const busy = (value) => views.forEach((view) => (this.plots[view].isBusy = value));
    const update = inTurn(async () => {
      const query = this.query(keys), choice = JSON.stringify(query);
      const wanted = choice + this.about.version;
      if (this.isClosed || wanted === asked) return;
      asked = wanted;
      busy(choice !== shown);
      try {
        const isCurrent = () => choice === JSON.stringify(this.query(keys));
        const isDone = await fetchAndShow({ query, isNew: choice !== shown, isCurrent });
        [asked, shown] = isDone ? [wanted, choice] : [null, null];
        if (!isDone) return void update();
      } catch ({ message }) {
        await Promise.all(views.map((view) => this.plots[view].show({ reason: message })));
        setTimeout(() => (asked = null), RETRY_MS);
      }
      busy(false);
    });
    return update;
  }

  async views(feed, { query, isNew, isCurrent }) {
    const { views, averages } = feed;
    const rank = feed === FEEDS[0] ? RANKS.first : isNew && averages ? RANKS.asked : RANKS.later;
    const wantsPreview = averages && isNew && this.about.wants_preview;
    for (const preview of wantsPreview ? [true, false] : [false]) {
      const found = await inLine(wantsPreview && !preview ? RANKS.exact : rank, () => {
        if (this.isClosed || !isCurrent()) return null;
        const answer = ask("views", { ...query, views, preview });
        loadPlotly();
        return answer;
      });
      if (this.isClosed || !isCurrent()) return false;
      await Promise.all(views.map((view) => this.plots[view].show(found[view])));
    }
    return true;
  }

  async overview() {
    try {
      this.about = await ask("run", { run: this.run, ...pick(state(), CHECKED) });
    } catch ({ message }) {
      say(this.find(".trouble"), message);
      this.find("h2").textContent ||= `Run ${this.run}`;
      this.root.classList.add("stale");
      return false;
    }
    const { about } = this;
    this.root.classList.remove("stale");
    const unfit = Object.values(about.unfit).map((why) => `not applied here: ${why}`);
    say(this.find(".trouble"), [about.reason, ...unfit].filter(Boolean).join(". "));
    this.find("h2").textContent = about.shot === null ? about.source : `Shot ${about.shot}`;
    this.find("h2").append(" ", element("small", {}, about.run_id));
    Object.assign(this.find(".status"), { textContent: about.status, className: `status ${about.status}` });
    Object.assign(this.find("progress"), { max: about.n_chunks || 1, value: about.done });
    this.find(".facts").textContent = Object.values(about.progress).join(" · ");
    this.find(".bottleneck").textContent = about.bottleneck ?? "";
    fill(this.find(".ledger div"), about.ledger, () => [table([], about.ledger)]);
    fill(this.find("select"), about.analyses, () => about.analyses.map((name) => new Option(name, name)));
    this.find("select").value = this.query(["analysis"]).analysis ?? about.analyses[0];
    const marked = JSON.stringify(this.shown);
    if (marked !== this.marked) [this.plots.spectrogram, this.plots.traces].forEach((plot) => plot.mark());
    this.marked = marked;
    return true;
  }

  async modes({ query }) {
    const found = await inLine(RANKS.later, () => ask("modes", query));
    fill(this.find(".modes div"), found, () => {
      if (!found.rows?.length) return [element("p", { className: "reason" }, found.reason ?? "None found.")];
      const made = table(found.heads, found.rows);
      found.choices.forEach(({ time_s, band_hz, channel }, i) => {
        const onclick = () => choose({
          time_s: time_s.map(rounded).join(), band_hz: band_hz.join(), ref: channel, cmp: null, at_s: null,
        });
        const onkeydown = ({ key }) => key === "Enter" && onclick();
        Object.assign(made.tBodies[0].rows[i], { onclick, onkeydown, tabIndex: 0 });
      });
      return [made];
    });
    this.find(".modes small").textContent = found.is_partial ? "Searching..." : "Click one to look at it.";
    return !found.is_partial;
  }

  async frame({ query }) {
    const began = performance.now(), found = await ask("frame", query);
    if (this.isClosed) return true;
    await this.plots.movie.show(found);
    this.find(".controls").hidden = Boolean(found.reason);
    if (found.reason) return true;
    const slider = this.find("[type=range]"), [min, max] = found.span_s;
    Object.assign(slider, { min, max, step: found.step_s });
    if (!slider.matches(":active")) slider.value = found.at_s;
    this.find("[type=checkbox]").checked = state().fill === "true";
    if (this.isPlaying) setTimeout(() => this.advance(), began + FRAME_MS - performance.now());
    return true;
  }

  advance() {
    const { next_s } = this.plots.movie.found;
    if (this.isPlaying && !this.isClosed) choose({ at_s: next_s }, { passing: true });
  }

  listen() {
    this.find("select").onchange = ({ target }) => choose({ analysis: target.value });
    this.find("[type=range]").oninput = ({ target }) => choose({ at_s: target.value }, { passing: true });
    this.find("[type=checkbox]").onchange = ({ target }) => choose({ fill: target.checked || null });
    this.find(".play").onclick = ({ target }) => {
      this.isPlaying = !this.isPlaying;
      target.textContent = this.isPlaying ? "Pause" : "Play";
      this.advance();
    };
  }

  close() {
    this.isClosed = true;
    Object.values(this.plots).forEach((plot) => plot.close());
    this.root.remove();
  }
}
