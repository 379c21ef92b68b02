// The fleet as every view sees it: this peer, the machines that are there, and those that have left.

import { addressOf } from "./address.js";
import { html } from "./dom.js";
import { feed } from "./feeds.js";
import { moment, shortId } from "./text.js";

// Some feeds ask every peer, so a large fleet is asked less often.
const waitPerPeer = 100;
const changedWaitPerPeer = 10;

export function fleetOf(info) {
  const everyPeer = { wait: Math.min(info.fleet, 2000) * waitPerPeer };
  const points = info.joined ? fleetFeed(info, everyPeer) : {};
  const byId = (list) => new Map((list ?? []).map((peer) => [peer.id, peer]));
  const peers = byId(points.value);
  const departed = byId(feed("departed").value);
  for (const id of departed.keys()) peers.delete(id);
  return { info, peers, departed, everyPeer, error: points.error };
}

let drawn = { at: null, size: 0 };
function fleetFeed(info, everyPeer) {
  const points = feed("fleet", {}, info.fleet === drawn.size ? everyPeer : { wait: info.fleet * changedWaitPerPeer });
  if (points.at !== drawn.at) drawn = { at: points.at, size: info.fleet };
  return points;
}

export const machineOf = (fleet, id) => fleet.peers.get(id) ?? fleet.departed.get(id);

export const nameOf = (fleet, id, name) => name || machineOf(fleet, id)?.name || shortId(id);

// Where a fleet has no names, a user is a peer ID, which is longer than any name. It is then known by its machine.
export const userName = (fleet, user) => (user.length > 40 ? "@" + nameOf(fleet, user) : user);

export const departure = (machine) => `${machine.silent ? "silent since" : "left at"} ${moment(machine.missed)}`;

// machineLink names a machine, says if it has left, and leads to it on the map.
export function machineLink(fleet, id, name, address = addressOf("map", { peer: id })) {
  const gone = fleet.departed.get(id);
  return [html("a", { class: "peer-name", href: address }, nameOf(fleet, id, name)), gone && html("span", { class: "quiet" }, ` (${departure(gone)})`)];
}

export function dutyOf(machine) {
  if (machine.missed) return departure(machine);
  if (machine.shutting_down) return "shutting down";
  return { "in-use": "in use by its owner" }[machine.off_duty] ?? machine.off_duty;
}
