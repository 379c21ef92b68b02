// The map: peers as points, under either one peer's links or a lookup's route.

import { changed } from "./address.js";
import { byId, html, svg } from "./dom.js";
import { feed } from "./feeds.js";
import { nameOf } from "./fleet.js";
import { lookupForm, lookupOf, lookupPanel } from "./lookup.js";
import { card, complaint, legend, menu } from "./parts.js";
import { peerAddress, peerPanel } from "./peer.js";
import { bandScale, labelled } from "./scale.js";
import { clip, shortId } from "./text.js";

const margin = { left: 84, right: 14, top: 8, bottom: 46 };
// Up to this many peers, all are named on the map.
const fewPeers = 12;

export function mapView(fleet, chosen) {
  const others = [...fleet.peers.values()].flatMap((peer) => Object.keys(peer.attributes)).sort();
  const keys = [...new Set([...(fleet.info.axes ?? []), ...others])];
  const [x, y] = [chosen.x, chosen.y].map((key, i) => (keys.includes(key) ? key : keys[i] ?? keys[0]));
  const selected = chosen.peer ?? fleet.info.id;
  const lookup = chosen.tab === "lookup" && lookupOf(chosen);
  const asked = !lookup && !fleet.departed.has(selected) ? feed("links", { of: selected }) : {};
  const links = asked.current && !asked.error ? asked.value : null;
  const names = [...new Set([selected, ...fleet.peers.keys()])].map((id) => [id, nameOf(fleet, id)]).sort((a, b) => a[1].localeCompare(b[1], "en", { numeric: true }));
  const tab = (name, title) => html("a", { href: changed({ tab: name }), "aria-current": Boolean(lookup) === Boolean(name) || null }, title);
  const bar = [
    menu("across", "x", keys.map((key) => [key]), x), menu("up", "y", keys.map((key) => [key]), y), menu("peer", "peer", names, selected, { tab: "" }),
    legend(["dot", "peer"], ["dot busy", "in use"], ["dot asked", "asked"], ["dot match", "match"], ["line orthant", "orthant link"], ["line cell", "cell link"]),
  ];
  return [
    card("fleet", "Fleet", bar, complaint(fleet.error), drawMap({ ...fleet, x, y, selected, links, lookup })),
    html("aside", { class: "card" },
      lookupForm(chosen),
      html("nav", { class: "tabs", "aria-label": "Panels" }, tab("", "Peer"), tab("lookup", "Lookup")),
      html("div", { id: lookup ? "lookup" : "peer", class: "panel", role: "group", "aria-label": lookup ? "The lookup" : "The peer", tabindex: 0 },
        lookup ? lookupPanel(fleet, lookup) : peerPanel(fleet, selected, links, asked.error))),
  ];
}

function drawMap(state) {
  const { width, height } = byId("map")?.getBoundingClientRect() ?? { width: 800, height: 500 };
  const frame = { left: margin.left, right: width - margin.right, top: margin.top, bottom: height - margin.bottom };
  const peers = [...state.peers.values()];
  const x = bandScale(peers, state.x, frame.left, frame.right);
  const y = bandScale(peers, state.y, frame.bottom, frame.top);
  const at = new Map(peers.map((peer) => [peer.id, { x: x.place(peer), y: y.place(peer) }]));
  const scene = state.lookup ? routeScene(state, at) : linkScene(state, at, frame);
  const radius = peers.length <= 30 ? 7 : peers.length <= 400 ? 4 : 2.8;
  const named = peers.length <= fewPeers ? [...scene.named, ...at.keys()] : scene.named;
  // Marked points go last, so that no plain one covers them.
  peers.sort((a, b) => scene.marks.has(a.id) - scene.marks.has(b.id));
  const faded = state.lookup && scene.marks.size > 0;
  return svg("svg", { id: "map", class: faded ? "faded" : null, role: "img", "aria-label": "The fleet's peers as points" },
    grid(x, y, frame, state),
    svg("g", {}, scene.lines),
    svg("g", {}, peers.map((peer) => point(peer, at.get(peer.id), radius, scene.marks.get(peer.id)))),
    svg("g", {}, names(named, [...scene.marks.keys()], state.peers, at, radius, frame)));
}

function grid(x, y, frame, state) {
  const { left, right, top, bottom } = frame;
  return svg("g", { class: "grid" },
    x.bands.slice(1).map((band) => svg("line", { x1: band.from, x2: band.from, y1: top, y2: bottom })),
    y.bands.slice(1).map((band) => svg("line", { x1: left, x2: right, y1: band.from, y2: band.from })),
    svg("rect", { x: left, y: top, width: Math.max(0, right - left), height: Math.max(0, bottom - top), rx: 4 }),
    labelled(x.bands, (band) => 7 * band.text.length + 8).map((band) =>
      svg("text", { x: band.middle, y: bottom + 17, class: "middle" }, band.text)),
    labelled(y.bands, () => 14).map((band) => svg("text", { x: left - 8, y: band.middle + 4, class: "end" }, band.text)),
    svg("text", { x: (left + right) / 2, y: bottom + 37, class: "axis middle" }, state.x),
    svg("text", { transform: `translate(14 ${(top + bottom) / 2}) rotate(-90)`, class: "axis middle" }, state.y));
}

function point(peer, { x, y }, radius, mark) {
  const figures = Object.entries(peer.attributes).map(([key, a]) => `${key} ${a.text}${a.free ? ` (${a.free} free)` : ""}`);
  const size = mark ? radius + (mark === "asked" ? 0.5 : 2) : radius;
  const busy = peer.load > 0;
  return [
    // A mark takes the point's colour, so a ring shows its load.
    mark && busy && svg("circle", { cx: x, cy: y, r: size + 2.5, class: "load", "data-key": `load ${peer.id}` }),
    svg("circle", { cx: x, cy: y, r: size, class: `peer ${mark ?? (busy ? "busy" : "")}`, "data-key": peer.id, onclick: () => (location.hash = peerAddress(peer.id)) },
      svg("title", {}, [peer.name || shortId(peer.id), ...figures].join("\n"))),
  ];
}

// names labels points in order of importance, each on its first free side. A
// label that would cover another, or a marked point, is left out.
function names(ids, marked, peers, at, radius, frame) {
  const taken = marked.filter((id) => at.has(id)).map((id) => ({ ...at.get(id), width: 2 * radius }));
  const fits = (box) => box.x - box.width / 2 > frame.left && box.x + box.width / 2 < frame.right &&
    taken.every((other) => Math.abs(other.y - box.y) >= 13 || Math.abs(other.x - box.x) >= (other.width + box.width) / 2);
  return [...new Set(ids)].filter((id) => at.has(id)).map((id, i) => {
    const text = clip(peers.get(id).name || shortId(id), 24);
    const width = 6.2 * text.length;
    const { x, y } = at.get(id);
    const [across, up] = [radius + 5 + width / 2, radius + 12];
    const sides = [{ x: x + across, y, width }, { x: x - across, y, width }, { x, y: y - up, width }, { x, y: y + up, width }];
    const box = sides.find(fits) ?? (i === 0 && sides[0]);
    if (!box) return null;
    taken.push(box);
    return svg("text", { x: box.x, y: box.y + 4, class: "name middle" }, text);
  });
}

// arc bends a little, so that links between the same two bands stay apart.
function arc(from, to, attributes) {
  const bend = { x: (from.x + to.x) / 2 - (to.y - from.y) / 9, y: (from.y + to.y) / 2 + (to.x - from.x) / 9 };
  return svg("path", { d: `M${from.x} ${from.y}Q${bend.x} ${bend.y} ${to.x} ${to.y}`, ...attributes });
}

function linkScene({ selected, links }, at, { left, right, top, bottom }) {
  const centre = at.get(selected);
  if (!centre) return { lines: [], marks: new Map(), named: [] };
  const own = links ?? { orthants: [], cells: [] };
  const linked = own.orthants.map((link) => link.id).filter((id) => at.has(id));
  const contacts = own.cells.map((row) => row.contacts[0]).filter((id) => at.has(id) && !linked.includes(id));
  const { x, y } = centre;
  return {
    lines: [
      svg("path", { class: "quadrant", d: `M${x} ${y}H${right}V${top}H${x}zM${x} ${y}H${left}V${bottom}H${x}z` }),
      svg("path", { class: "cross", d: `M${left} ${y}H${right}M${x} ${top}V${bottom}` }),
      contacts.map((id) => arc(centre, at.get(id), { class: "link cell" })),
      linked.map((id) => arc(centre, at.get(id), { class: "link orthant" })),
    ],
    marks: new Map([...linked.map((id) => [id, "linked"]), [selected, "selected"]]),
    named: [selected, ...linked],
  };
}

// routeScene shows the hops that have been replayed. The newest is drawn as it grows.
function routeScene({ lookup: { answer, shown }, info }, at) {
  const scene = { lines: [], marks: new Map(), named: [] };
  if (!answer) return scene;
  const trace = answer.trace ?? [];
  const best = new Set(answer.matches.map((match) => match.id));
  trace.slice(0, shown).forEach((hop, i) => {
    scene.marks.set(hop.id, best.has(hop.id) ? "match" : hop.answered ? "asked" : "silent");
    if (hop.from === hop.id || !at.has(hop.from) || !at.has(hop.id)) return;
    const growing = i === shown - 1 && shown < trace.length;
    const attributes = growing ? { class: `hop link ${hop.link} growing`, pathLength: 1 } : { class: `hop link ${hop.link}` };
    scene.lines.push(arc(at.get(hop.from), at.get(hop.id), attributes));
  });
  if (!best.has(info.id)) scene.marks.set(info.id, "selected");
  scene.named = [info.id, ...[...best].slice(0, 10).filter((id) => scene.marks.has(id))];
  return scene;
}
