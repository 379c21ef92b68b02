// What the page knows. Drawing a view names the feeds that it needs, and those alone are kept fresh.

const pollEvery = 2000;
// An answer that was slow to make is asked for less often, by this factor.
const restPerWork = 10;
const defaultPatience = 35000;

const feeds = new Map();
let wanted = new Set();
let onNews = () => {};

// feed returns the latest { value, error, current } of a view under /api. After a change of parameters
// the value is the last one, and not current, until the new one comes. wait is the least time between two asks.
export function feed(view, parameters = {}, { wait = pollEvery, patience = defaultPatience } = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  if (!feeds.has(view)) feeds.set(view, { view, took: 0 });
  const one = Object.assign(feeds.get(view), { wait, patience });
  wanted.add(one);
  if (one.query !== query) {
    Object.assign(one, { query, current: false, error: null });
    load(one);
  }
  return one;
}

async function load(one) {
  one.loading?.abort();
  const mine = (one.loading = new AbortController());
  const began = performance.now();
  let news;
  try {
    const response = await fetch(`api/${one.view}?${one.query}`, { signal: AbortSignal.any([mine.signal, AbortSignal.timeout(one.patience)]) });
    news = response.ok
      ? { value: await response.json(), current: true, error: null, answeredAt: Date.now() }
      : { error: { message: await response.text(), refused: response.status === 400 } };
  } catch {
    news = { error: { message: "The peer does not answer.", silent: true } };
  }
  if (one.loading !== mine) return;
  const recovered = one.error?.silent && !news.error;
  Object.assign(one, news, { loading: null, at: performance.now(), took: performance.now() - began });
  // The peer may have been started again, or stopped for long, so nothing that it said before holds.
  if (recovered && one.view === "peer") for (const other of feeds.values()) other.outdated = other.wait < Infinity;
  one.outdated = false;
  onNews();
}

function isDue(one) {
  const age = performance.now() - one.at;
  if (one.outdated || (one.error && !one.error.refused)) return age >= pollEvery;
  // The peer's own feed tells whether it is there, so it never slows down.
  return age >= Math.max(one.wait, pollEvery, one.view === "peer" ? 0 : Math.min(restPerWork * one.took, defaultPatience));
}

// follow calls draw whenever a feed has news, and returns a function that draws at once.
export function follow(draw) {
  onNews = () => {
    wanted = new Set();
    draw();
  };
  setInterval(() => {
    for (const one of wanted) if (!document.hidden && !one.loading && isDue(one)) load(one);
  }, 200);
  return onNews;
}

export const redraw = () => onNews();
