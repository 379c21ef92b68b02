// Beside the map: one peer, and its links.

import { changed } from "./address.js";
import { html } from "./dom.js";
import { dutyOf, machineLink, machineOf, nameOf } from "./fleet.js";
import { complaint, note, quiet, table } from "./parts.js";

export const peerAddress = (id) => changed({ peer: id, tab: "" });

export const peerLink = (fleet, id, name) => machineLink(fleet, id, name, peerAddress(id));

export function peerPanel(fleet, id, links, error) {
  const peer = machineOf(fleet, id);
  const chip = (key, value, free) => html("li", {}, html("span", {}, key), " ", value, free && !peer.missed && html("em", {}, ` ${free} free`));
  const duty = peer && dutyOf(peer);
  return [
    html("h3", {}, nameOf(fleet, id)),
    html("p", { class: "quiet id" }, id),
    duty && note(duty),
    peer && html("ul", { class: "chips" },
      Object.entries(peer.attributes).map(([key, a]) => chip(key, a.text, a.free)),
      Object.entries(peer.labels ?? {}).map(([key, value]) => chip(key, value))),
    !peer?.missed && (links ? [orthants(fleet, links), cells(fleet, links)] : complaint(error) || quiet("Asking for its links…")),
  ];
}

const sides = { more: "▲", less: "▽", equal: "=" };

// The overlay spreads machines of one class over it by their IDs, so the side that a link lies on does not say that it has more.
function compare(fleet, links, link, axis) {
  const [ours, theirs] = [links.id, link.id].map((id) => machineOf(fleet, id)?.attributes[links.axes[axis]]?.value);
  if (ours === undefined || theirs === undefined) return "?";
  const word = theirs === ours ? "equal" : theirs > ours ? "more" : "less";
  return html("b", { class: word, role: "img", "aria-label": word }, sides[word]);
}

function orthants(fleet, links) {
  const columns = [
    { title: "nearest peer", cell: (link) => peerLink(fleet, link.id) },
    ...links.axes.map((title, axis) => ({ title, class: "figure", cell: (link) => compare(fleet, links, link, axis) })),
  ];
  return [
    html("h4", {}, `Orthant links: ${links.orthants.length} of ${2 ** links.axes.length}`),
    links.orthants.length === 0 ? quiet("It knows no other peer.") : [
      table("orthants", columns, links.orthants, { keyOf: (link) => link.id }),
      quiet(Object.entries(sides).map(([word, sign]) => `${sign} ${word}`).join(" · ")),
    ],
  ];
}

function cells(fleet, links) {
  return links.cells.length > 0 && [
    html("h4", {}, "Cell rows"),
    table("cells", [
      { title: "contact", cell: (row) => row.contacts.slice(0, 1).map((id) => peerLink(fleet, id)) },
      { title: "depth", class: "figure", cell: (row) => row.depth },
      { title: "peers", class: "figure", cell: (row) => row.count },
    ], links.cells, { keyOf: (row) => row.depth }),
  ];
}
