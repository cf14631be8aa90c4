// The movie of one run, with its slider and buttons. The URL holds the time of the frame.

import { enqueue, fetchJson, PRIORITY } from "./requests.js";
import { getState, setState } from "./url_state.js";

const FRAME_MS = 80;

/** Shows the selected frame in a plot, and selects one frame after another while it plays. */
export class MoviePlayer {
  isPlaying = false;

  /** `controls` is the element with the slider. `onFrame` gets the time of each frame shown. */
  constructor(plot, controls, onFrame) {
    Object.assign(this, { plot, controls, onFrame });
    this.slider = controls.querySelector("[type=range]");
    this.fill = controls.querySelector("[type=checkbox]");
    this.button = controls.querySelector(".play");
    this.slider.oninput = () => setState({ at_s: this.slider.value }, { isTransient: true });
    this.fill.onchange = () => setState({ fill: this.fill.checked || null });
    this.button.onclick = () => this.play(!this.isPlaying);
  }

  /** Start or stop playing. */
  play(isPlaying) {
    this.isPlaying = isPlaying;
    this.button.textContent = isPlaying ? "Pause" : "Play";
    this.advance();
  }

  /** Select the next frame, if the movie is playing. */
  advance() {
    clearTimeout(this.timer);
    const next_s = this.plot.answer?.next_s;
    if (this.isPlaying && next_s !== undefined) setState({ at_s: next_s }, { isTransient: true });
  }

  /** Fetch and draw the selected frame. This is the `fetchAndShow` of an `Updater`. */
  async showFrame({ query, signal }) {
    const startMs = performance.now();
    // The first frame of a window costs the server the whole movie. The others are then at hand.
    const movie = JSON.stringify({ ...query, at_s: null });
    const isNewMovie = movie !== this.shownMovie;
    const request = () => fetchJson("frame", query, signal);
    const frame = await (isNewMovie ? enqueue(PRIORITY.movie, request, signal) : request());
    this.shownMovie = movie;
    await this.plot.show(frame);
    this.onFrame(frame.at_s);
    this.controls.hidden = Boolean(frame.reason);
    if (frame.reason) return true;
    const [min, max] = frame.span_s;
    // Rounding errors must not put the last frame beyond the slider's end.
    Object.assign(this.slider, { min, max: max + frame.step_s / 100, step: frame.step_s });
    if (!this.slider.matches(":active")) this.slider.value = frame.at_s; // It may be dragged.
    this.fill.checked = getState().fill === "true";
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.advance(), startMs + FRAME_MS - performance.now());
    return true;
  }
}
