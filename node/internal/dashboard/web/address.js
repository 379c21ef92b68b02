// The address holds the view and all that was chosen in it, as in #/job?id=3f9a&state=failed.
// So a reload, the back button and a pasted link all bring it back.

export function here() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/s);
  return { view, chosen: Object.fromEntries(new URLSearchParams(query)) };
}

export function addressOf(view, chosen = {}) {
  const query = new URLSearchParams(Object.entries(chosen).filter(([, value]) => value));
  return `#/${view}${query.size ? "?" : ""}${query}`;
}

// changed is the present address with some choices replaced. An empty one is dropped.
export function changed(choices) {
  const { view, chosen } = here();
  return addressOf(view, { ...chosen, ...choices });
}

export function choose(choices) {
  location.hash = changed(choices);
}

// amend is choose for each letter typed, which the back button should not step through.
export function amend(choices) {
  location.replace(changed(choices));
}
