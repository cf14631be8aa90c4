// Zoom and pan the time window and the band. A range is [from, to], in s or in Hz.

import { getState, roundForUrl, setState } from "./url_state.js";

// A zoom ends at a window of this many samples, and at a band of this share of all frequencies.
const MIN_SAMPLES = 4;
const MIN_BAND_SHARE = 1e-4;
// The ends of a range are rounded to about this share of its width, which keeps the URL short.
const ROUNDING = 1 / 200;

/** Round a value to the decimals that matter in a range of this width. */
export function roundWithin(value, width) {
  const step = 10 ** Math.floor(Math.log10(ROUNDING * width));
  return roundForUrl(Math.round(value / step) * step);
}

/** The range that one key of the URL selects, within the limits of a run. */
export class ZoomAxis {
  /** `key` is "time_s" or "band_hz", and `runInfo` is an answer of /api/run. */
  constructor(key, runInfo) {
    this.key = key;
    const isTime = key === "time_s";
    this.limits = isTime ? runInfo.span_s ?? [0, 1] : [0, runInfo.nyquist_hz];
    this.minWidth = isTime ? MIN_SAMPLES / runInfo.fs : MIN_BAND_SHARE * runInfo.nyquist_hz;
    const ends = getState()[key]?.split(",").map(Number);
    const isValid = ends?.length === 2 && ends[0] < ends[1] && !(key in runInfo.unfit);
    /** The selected range, or null if all is shown. */
    this.selected = isValid ? ends : null;
    this.range = this.selected ?? this.limits;
  }

  /** Return a range that is moved, and if need be resized, to lie within the limits. */
  fit([from, to]) {
    const [low, high] = this.limits;
    const width = Math.min(Math.max(to - from, this.minWidth), high - low);
    const start = Math.min(Math.max((from + to - width) / 2, low), high - width);
    return [start, start + width];
  }

  /** Return the range made `factor` times as wide, with the value `anchor` staying in place. */
  zoomed(factor, anchor) {
    const [from, to] = this.range;
    const limited = Math.max(factor, this.minWidth / (to - from));
    return this.fit(this.range.map((end) => anchor + (end - anchor) * limited));
  }

  /** Return the range made `factor` times as wide, around `centre` if that lies in it. */
  centred(factor, centre) {
    const [from, to] = this.range;
    const middle = from <= centre && centre <= to ? centre : (from + to) / 2;
    const half = (factor * (to - from)) / 2;
    return this.fit([middle - half, middle + half]);
  }

  /** Return the range moved by a share of its width. */
  panned(share) {
    const [from, to] = this.range;
    return this.fit(this.range.map((end) => end + share * (to - from)));
  }

  /** Return the changes of the URL that select a range. */
  changesFor(range) {
    const [from, to] = this.fit(range);
    const [low, high] = this.limits;
    if (to - from > (1 - ROUNDING) * (high - low)) return { [this.key]: null };
    const ends = [from, to].map((end) => roundWithin(end, to - from));
    const at_s = Number(getState().at_s);
    const losesFrame = this.key === "time_s" && !(from <= at_s && at_s <= to);
    return { [this.key]: ends.join(), ...(losesFrame && { at_s: null }) };
  }

  /** Select a range. */
  select(range) {
    setState(this.changesFor(range));
  }
}

/** Do what a button or a key asks for: "in", "out", "earlier", "later" or "all". */
export function zoomByCommand(key, command, runInfo) {
  const axis = new ZoomAxis(key, runInfo);
  // A zoom in time closes in on the movie's frame, if the user has chosen one.
  const centre = key === "time_s" ? Number(getState().at_s) : NaN;
  const ranges = {
    in: axis.centred(1 / 2.5, centre),
    out: axis.centred(2.5, NaN),
    earlier: axis.panned(-1 / 2),
    later: axis.panned(1 / 2),
    all: axis.limits,
  };
  axis.select(ranges[command]);
}
