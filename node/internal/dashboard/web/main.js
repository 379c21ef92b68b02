// The frame of the page: its header, the notice of a silent peer, and which view is shown.

import { addressOf, here } from "./address.js";
import { byId, html, update } from "./dom.js";
import { feed, follow } from "./feeds.js";
import { fleetOf } from "./fleet.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { machinesView } from "./machines.js";
import { mapView } from "./map.js";
import { bytes, moment, number, shortId, sum } from "./text.js";
import { usageView } from "./usage.js";

// A frozen peer takes a request and never answers, so only a timeout can tell.
const peerPatience = 5000;

const views = new Map([["map", mapView], ["machines", machinesView], ["jobs", jobsView], ["job", jobView], ["usage", usageView]]);
const tabs = { map: "Map", machines: "Machines", jobs: "Jobs", usage: "Usage" };

function header({ info, peers }, view) {
  const all = (key) => sum([...peers.values()], (peer) => peer.attributes[key]?.value ?? 0);
  const totals = [
    [peers.size && peers.size < info.fleet ? `peers, ${number(peers.size)} drawn` : "peers", number(info.fleet)],
    ["cores", number(all("cpu"))], ["memory", bytes(all("mem"))], ["GPUs", number(all("gpu"))],
  ];
  const kind = info.testnet ? "testnet" : info.closed ? "closed fleet" : "open fleet";
  const current = view === "job" ? "jobs" : view;
  return [
    html("img", { src: "icon.svg", alt: "", width: 30, height: 30 }),
    html("div", {}, html("h1", {}, "Orthant"), html("span", { id: "self", class: "quiet" }, `${info.name || shortId(info.id)} · ${info.joined ? kind : "joining"}`)),
    html("nav", { class: "tabs", "aria-label": "Views" },
      Object.entries(tabs).map(([to, title]) => html("a", { href: addressOf(to), "aria-current": to === current ? "page" : null }, title))),
    html("dl", { id: "totals" }, totals.map(([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value)))),
  ];
}

function notice({ error, answeredAt }) {
  if (!error?.silent) return error?.message;
  return answeredAt ? `The peer has not answered since ${moment(answeredAt)}. This is what it last said.` : error.message;
}

let shown;
function draw() {
  const peer = feed("peer", {}, { patience: peerPatience });
  update(byId("trouble"), notice(peer));
  if (!peer.value) return;
  const { view: named, chosen } = here();
  const view = views.has(named) ? named : "map";
  const fleet = fleetOf(peer.value);
  document.title = `${view === "job" ? `Job ${chosen.id ?? ""}` : tabs[view]} · ${peer.value.name} · Orthant`;
  update(byId("header"), header(fleet, view));
  update(byId("view"), html("div", { class: `view ${view}`, "data-key": view }, views.get(view)(fleet, chosen)));
  // The link that led here is gone, so the keyboard goes on from the top of the new view.
  if (shown && shown !== view) {
    scrollTo(0, 0);
    if (document.activeElement === document.body) byId("view").focus({ preventScroll: true });
  }
  shown = view;
}

const redraw = follow(draw);
addEventListener("hashchange", redraw);
// Charts are drawn to the size of their boxes, which is known only once those are laid out.
new ResizeObserver(() => requestAnimationFrame(redraw)).observe(byId("view"));
redraw();
