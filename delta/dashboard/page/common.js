// The page's state, which lives in the URL; requests; and elements.

const listeners = [];

export const state = () => Object.fromEntries(new URLSearchParams(location.search));
export const onChange = (listener) => listeners.push(listener);
const tell = () => listeners.forEach((listener) => listener());
addEventListener("popstate", tell);

export function urlWith(changes) {
  const kept = Object.entries({ ...state(), ...changes }).filter(([, v]) => (v ?? "") !== "");
  const query = new URLSearchParams(kept);
  return `${location.pathname}?${query}`.replaceAll("%2C", ",").replace(/\?$/, "");
}

// A value of null removes its key. A passing change, as of the movie's frame, is not for Back.
export function choose(changes, { passing = false } = {}) {
  const url = urlWith(changes);
  if (url === location.pathname + location.search) return;
  history[passing ? "replaceState" : "pushState"](null, "", url);
  tell();
}

export function pick(from, keys) {
  return Object.fromEntries(keys.filter((key) => from[key] != null).map((key) => [key, from[key]]));
}

export async function ask(route, query = {}) {
  let response, answer;
  try {
    response = await fetch(`api/${route}?${new URLSearchParams(query)}`);
    answer = await response.json();
  } catch {
    const why = response ? `failed (${response.status}): see its log` : "does not answer";
    throw new Error(`the server ${why}. What is shown may be out of date.`);
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// The server does one thing at a time best. A request waits for all of its own rank or a lower one.
const requests = [];
export async function inLine(rank, request) {
  const mine = { rank };
  const turn = new Promise((begin) => (mine.begin = begin));
  const advance = () => requests.reduce((a, b) => (b.rank < a.rank ? b : a), requests[0])?.begin();
  requests.push(mine);
  queueMicrotask(advance);
  await turn;
  try {
    return await request();
  } finally {
    requests.splice(requests.indexOf(mine), 1);
    setTimeout(advance);
  }
}

// Runs `work` when called, one at a time: calls that come meanwhile make one more run.
export function inTurn(work) {
  let isRunning = false, isDue = false;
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

// Text only ever enters the page as text nodes.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function table(heads, rows) {
  const row = (tag) => (cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element("tbody", {}, ...rows.map(row("td")));
  return element("table", {}, element("thead", {}, row("th")(heads)), body);
}

// Leaves what is there alone if `content` is as before, so that a click is not lost.
export function fill(parent, content, make) {
  const key = JSON.stringify(content);
  if (parent.filledWith !== key) parent.replaceChildren(...make());
  parent.filledWith = key;
}

export function say(where, text) {
  where.textContent = text ?? "";
  where.hidden = !text;
}

export const rounded = (number) => Number(number.toPrecision(9));
