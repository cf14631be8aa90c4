// Requests to the server, and the order in which they are made.

// A relative URL would inherit a password from the page's, and fetch refuses such a URL.
const API_URL = new URL("api/", location.origin + location.pathname);

// A request with a lower number is made first.
export const PRIORITY = { picture: 0, sharper: 1, average: 2, movie: 3, other: 4, slow: 5 };

/**
 * Return the answer of a route under /api/. Throw an Error with a message for the user.
 *
 * After `signal` has aborted the request, it always throws, so a stale answer is never returned.
 */
export async function fetchJson(route, query = {}, signal = null) {
  let response, answer;
  try {
    response = await fetch(`${API_URL}${route}?${new URLSearchParams(query)}`, { signal });
    answer = await response.json();
  } catch {
    const cause = response ? `failed (${response.status}): see its log` : "does not answer";
    throw new Error(`the server ${cause}. What is shown may be out of date.`);
  }
  signal?.throwIfAborted();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// The requests that wait or are under way, in the order in which they came.
const queue = [];

function startMostUrgent() {
  const moreUrgent = (first, second) => (second.priority < first.priority ? second : first);
  if (queue.length) queue.reduce(moreUrgent).start();
}

/**
 * Call `request` when its turn comes, and return its result. A lower `priority` is more urgent.
 *
 * The server is fastest when it does one thing at a time. So a request waits for all that are more
 * urgent, and for the earlier ones of its own priority. One that `signal` aborts waits no longer.
 */
export async function enqueue(priority, request, signal) {
  const entry = { priority };
  const turn = new Promise((resolve) => (entry.start = resolve));
  signal.throwIfAborted();
  signal.addEventListener("abort", entry.start);
  queue.push(entry);
  queueMicrotask(startMostUrgent);
  await turn;
  try {
    signal.throwIfAborted();
    return await request();
  } finally {
    queue.splice(queue.indexOf(entry), 1);
    setTimeout(startMostUrgent);
  }
}

/** Wrap `work` so that it never runs twice at once. Calls made while it runs cause one more run. */
export function coalesce(work) {
  let isRunning = false;
  let isDue = false;
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isDue) {
        isDue = false;
        await work();
      }
    } finally {
      isRunning = false;
    }
  };
}
