// Keep a group of a run's views in step with the URL's options and with the run's results.

import { coalesce } from "./requests.js";

const RETRY_MS = 2000;

/** Fetches and shows some plots again whenever they are out of date, one request at a time. */
export class Updater {
  requested = null; // The options and the run's version in the latest request.
  shownOptions = null;
  underWay = null; // The options of the request that is under way, and the means to abort it.

  /**
   * `keys` are the options that the `plots` of the `column` depend on.
   *
   * `fetchAndShow` gets the `query`, whether its options differ from those shown (`isNew`), and a
   * `signal` that aborts it. It returns true when it is done, and false to be called again.
   *
   * With `usesOthers`, the plots are also out of date when another run of the shot has changed.
   */
  constructor(column, plots, keys, fetchAndShow, usesOthers = false) {
    Object.assign(this, { column, plots, keys, fetchAndShow, usesOthers });
  }

  /** The options that are selected now, as text. */
  get options() {
    return JSON.stringify(this.column.query(this.keys));
  }

  set isBusy(value) {
    this.plots.forEach((plot) => (plot.isBusy = value));
  }

  /** If other options are selected, fade the plots, and abort the request that is under way. */
  dropIfStale() {
    const { column, underWay } = this;
    if (this.requested && !this.requested.startsWith(this.options)) this.isBusy = true;
    if (underWay && (column.isClosed || underWay.options !== this.options)) underWay.abort();
  }

  /** Fetch and show the plots, if they are out of date. */
  update = coalesce(async () => {
    const { column, options } = this;
    const { version, others_version } = column.runInfo;
    const wanted = options + version + (this.usesOthers ? others_version : "");
    if (column.isClosed || !column.hasCheckedOptions) return;
    if (wanted === this.requested) {
      this.isBusy = false;
      return;
    }
    this.requested = wanted;
    const isNew = options !== this.shownOptions;
    if (isNew) this.shownOptions = null;
    const controller = new AbortController();
    const { signal } = controller;
    this.underWay = { options, abort: () => controller.abort() };
    this.isBusy = isNew;
    let isDone = false;
    try {
      isDone = await this.fetchAndShow({ query: JSON.parse(options), isNew, signal });
      if (isDone) this.shownOptions = options;
    } catch ({ message }) {
      isDone = !signal.aborted;
      if (isDone) {
        await Promise.all(this.plots.map((plot) => plot.show({ reason: message })));
        setTimeout(() => (this.requested = null), RETRY_MS);
      }
    }
    this.underWay = null;
    if (isDone) {
      this.isBusy = false;
    } else {
      this.requested = null;
      this.update();
    }
  });
}
