// Beside the map: the form for a requirement, and its lookup, replayed hop by hop.

import { choose } from "./address.js";
import { html } from "./dom.js";
import { feed, redraw } from "./feeds.js";
import { nameOf } from "./fleet.js";
import { note, quiet, table } from "./parts.js";
import { peerLink } from "./peer.js";
import { count, duration } from "./text.js";

// Longer lists are cut: the map shows all, and `orthant query` lists all.
const listed = 100;
// A route is replayed at one pace, but never for longer than this in all.
const hopTime = 160;
const longestReplay = 4000;

const options = { all: "all matches", capacity: "ignore load", greedy: "greedy walk only" };

// asks counts the presses of Find, since each is a new lookup even if nothing else has changed.
let asks = 0;

export function lookupForm(chosen) {
  const onsubmit = (event) => {
    event.preventDefault();
    const fields = event.target.elements;
    asks++;
    choose({ tab: "lookup", find: "1", need: fields.need.value, ...Object.fromEntries(Object.keys(options).map((name) => [name, fields[name].checked ? "1" : ""])) });
    redraw();
  };
  return html("form", { id: "query", onsubmit },
    html("input", { id: "need", "aria-label": "Requirement", placeholder: "cpu=8 mem=32GiB os=linux", value: chosen.need ?? "", spellcheck: false, autocomplete: "off" }),
    html("button", {}, "Find"),
    html("div", { class: "options" }, Object.entries(options).map(([id, text]) =>
      html("label", {}, html("input", { type: "checkbox", id, checked: chosen[id] ? "" : null }), ` ${text}`))));
}

const replaying = { answer: null, shown: 0, timer: null };

function replay(answer) {
  clearTimeout(replaying.timer);
  const hops = answer.trace?.length ?? 0;
  const stride = Math.ceil((hops * hopTime) / longestReplay);
  const advance = () => {
    replaying.shown = Math.min(hops, replaying.shown + stride);
    if (replaying.shown < hops) replaying.timer = setTimeout(advance, hopTime);
    redraw();
  };
  Object.assign(replaying, { answer, shown: matchMedia("(prefers-reduced-motion: reduce)").matches ? hops : 0, timer: setTimeout(advance) });
}

// lookupOf returns the lookup that the address names: its answer or error, and how many of its hops are shown.
export function lookupOf({ find, need, all, capacity, greedy }) {
  if (!find) return { unasked: true };
  const { value, current, error } = feed("find", { need, all, capacity, greedy, ask: asks }, { wait: Infinity });
  if (!current) return { error };
  if (replaying.answer !== value) replay(value);
  return replaying;
}

export function lookupPanel(fleet, { unasked, answer, error }) {
  if (error) return html("p", { class: "error" }, error.message);
  if (!answer) return quiet(unasked ? "Type a requirement to see its lookup, hop by hop." : "Looking…");
  const found = answer.matches.length;
  const reach = answer.complete ? "complete" : answer.silent ? `incomplete, ${count(answer.silent, "peer")} silent` : "incomplete";
  return [
    html("div", { class: "heading" },
      html("h3", {}, answer.more ? `The best ${found}; more match` : count(found, "match", "matches")),
      html("button", { onclick: () => replay(answer) }, "Replay")),
    quiet(`Asked ${answer.asked} of ${count(answer.fleet, "peer")} in ${count(answer.rounds, "round")} and ${duration(answer.seconds)}`,
      answer.more && answer.complete ? "; no other fits better." : `; ${reach}.`),
    [answer.explanation, ...(answer.hints ?? [])].map((text) => text && note(text)),
    found > 0 && list("matches", answer.matches, [
      { title: "best fit first", cell: (match) => peerLink(fleet, match.id, match.name) },
      ...fleet.info.axes.map((axis) => ({ title: axis, class: "figure", cell: (match) => fleet.peers.get(match.id)?.attributes[axis]?.text })),
    ]),
    html("h4", {}, "Route"),
    list("route", answer.trace ?? [], [
      { title: "round", cell: (hop) => hop.round },
      { title: "asked", cell: (hop) => html("span", { class: hop.matched ? "matched" : null }, peerLink(fleet, hop.id, hop.name)) },
      { title: "through", class: "wraps quiet", cell: (hop) => (hop.link === "start" ? "" : `${nameOf(fleet, hop.from)}, ${hop.link}`) },
      { title: "answer", class: "figure", cell: (hop) => (hop.matched ? "match" : hop.answered ? "no" : "silent") },
      { title: "time", class: "figure", cell: (hop) => duration(hop.seconds) },
    ]),
  ];
}

const list = (id, rows, columns) => [table(id, columns, rows.slice(0, listed)), rows.length > listed && quiet(`and ${rows.length - listed} more`)];
