// The page's state, which is kept in the URL's query so that bookmarks and the Back button work.
// Its keys are `run`, `beside`, and the options of the views, such as `time_s` and `ref`.

// The server checks these options against a run, and names those that do not fit it.
export const CHECKED_KEYS =
  ["time_s", "band_hz", "ref", "cmp", "channel", "analysis", "nfft", "preprocess"];
const KNOWN_KEYS = ["run", "beside", ...CHECKED_KEYS, "at_s", "fill", "overlay", "psi_n"];

let shownRun = null;
const listeners = [];
const notifyListeners = () => listeners.forEach((listener) => listener());
addEventListener("popstate", notifyListeners);

/** Return the state as an object whose values are strings. */
export const getState = () => Object.fromEntries(new URLSearchParams(location.search));

/** Return the keys in the URL that mean nothing to the page. */
export const unknownKeys = () => Object.keys(getState()).filter((key) => !KNOWN_KEYS.includes(key));

/** Call `listener` after every change of the state. */
export const onStateChange = (listener) => listeners.push(listener);

/** Return the URL of the state with some changes. A null or empty value removes its key. */
export function urlWith(changes) {
  const entries = Object.entries({ ...getState(), ...changes });
  const query = new URLSearchParams(entries.filter(([, value]) => (value ?? "") !== ""));
  return `${location.pathname}?${query}`.replaceAll("%2C", ",").replace(/\?$/, "");
}

/** Note which run the page shows, which may be the newest and not one that the URL names. */
export const setShownRun = (runId) => (shownRun = runId);

/**
 * Change the state. A transient change, such as a movie's frame, adds nothing to the history.
 *
 * A time window also selects the run that is shown, or the URL would show a colleague another shot.
 */
export function setState(changes, { isTransient = false } = {}) {
  const url = urlWith(changes.time_s ? { run: shownRun, ...changes } : changes);
  if (url === location.pathname + location.search) return;
  if (isTransient) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  notifyListeners();
}

/** Round a number so that floating-point noise does not show in the URL. */
export const roundForUrl = (number) => Number(number.toPrecision(14));
