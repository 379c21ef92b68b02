// The only ways in which the page makes elements. Strings become text nodes and
// are never parsed, so nothing that a peer or a user chose can turn into markup.

export const byId = (id) => document.getElementById(id);

const events = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (events.includes(name)) element[name] = value;
    else if (value !== undefined && value !== null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// update gives an element new children by changing the ones that it has. Replacing them would
// drop the user's focus, selection and place in a scrolled box at every poll.
export function update(element, ...children) {
  const focused = document.activeElement;
  updateChildren(element, fill(document.createDocumentFragment(), {}, children));
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

// An old child stands for a new one of the same kind. Children that come and go, or change places, need an id or a data-key.
const kindOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

function updateChildren(old, wanted) {
  const spare = Map.groupBy([...old.childNodes].reverse(), kindOf);
  const children = [...wanted.childNodes].map((child) => updateNode(spare.get(kindOf(child))?.pop(), child));
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = old.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
}

function updateNode(old, wanted) {
  if (!old) return wanted;
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return old;
  }
  // What the user has typed or ticked stays until the page means something else.
  for (const [property, attribute] of [["value", "value"], ["checked", "checked"], ["selected", "selected"]]) {
    if (old.getAttribute(attribute) !== wanted.getAttribute(attribute) && old[property] !== wanted[property]) old[property] = wanted[property];
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of events) {
    if (old[name] !== wanted[name]) old[name] = wanted[name];
  }
  updateChildren(old, wanted);
  return old;
}
