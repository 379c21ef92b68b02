// Each user's share of the fleet over time.

import { byId, html, svg } from "./dom.js";
import { feed } from "./feeds.js";
import { userName } from "./fleet.js";
import { card, complaint, legend, menu, quiet, scrolling, table } from "./parts.js";
import { count, duration, moment, number, percent, sum } from "./text.js";

const spans = [["1m", "minute"], ["10m", "10 minutes"], ["1h", "hour"], ["24h", "day"], ["168h", "week"], ["720h", "30 days"]];
// There are so many colours. The smallest users share the last.
const colours = 7;
const frame = { left: 44, top: 10, bottom: 220, height: 244 };

function seriesOf(users) {
  const series = users.map(({ name, cores }) => ({ name, cores }));
  if (series.length <= colours) return series;
  const rest = series.splice(colours - 1);
  return [...series, { name: count(rest.length, "other user"), cores: rest[0].cores.map((_, i) => sum(rest, (one) => one.cores[i])) }];
}

function stepsOf({ until, step_seconds }, series) {
  return series[0].cores.map((_, i, all) => ({
    start: Date.parse(until) - (all.length - i) * step_seconds * 1000,
    cores: series.map((one) => one.cores[i]), total: sum(series, (one) => one.cores[i]),
  }));
}

function chart(steps, width) {
  const most = 2 * Math.ceil(Math.max(...steps.map((step) => step.total), 1) / 2 - 0.01);
  const y = (cores) => frame.bottom - (cores / most) * (frame.bottom - frame.top);
  const each = (width - frame.left) / steps.length;
  const every = Math.ceil((7 * moment(steps[0].start).length + 30) / each);
  return svg("svg", { width, height: frame.height, role: "img", "aria-label": "The cores that each user held. The table of steps has the figures." },
    svg("g", { class: "grid" },
      [0, most / 2, most].map((cores) => [
        svg("line", { x1: frame.left, x2: width, y1: y(cores), y2: y(cores) }), svg("text", { x: frame.left - 8, y: y(cores) + 4, class: "end" }, number(cores))]),
      steps.map((step, i) => i % every === 0 && i + every <= steps.length && svg("text", { x: frame.left + i * each, y: frame.bottom + 17 }, moment(step.start)))),
    svg("g", {}, steps.map((step, i) => step.cores.map((cores, user) => cores > 0 && svg("rect", {
      class: `share user${user}`, x: frame.left + i * each, width: each - 1, y: y(sum(step.cores.slice(0, user + 1))), height: y(0) - y(cores),
    })))));
}

function overTime(usage, series) {
  const steps = stepsOf(usage, series);
  const columns = [
    { title: "from", cell: (step) => moment(step.start) },
    { title: "cores", class: "figure", cell: (step) => step.total.toFixed(2) },
    ...series.map(({ name }, user) => ({ title: name, class: "figure", cell: (step) => (step.total ? percent(step.cores[user] / step.total) : "–") })),
  ];
  return [
    legend(...series.map(({ name }, user) => [`box user${user}`, name])),
    html("div", { id: "shares" }, chart(steps, Math.max(260, byId("shares")?.clientWidth ?? 0))),
    html("details", {}, html("summary", {}, `Shares in each step of ${duration(usage.step_seconds)}`), scrolling("The table of steps", table("steps", columns, steps))),
  ];
}

function totals(users) {
  const all = sum(users, (user) => user.cpu_seconds);
  return scrolling("The table of users", table("users", [
    { title: "user", cell: (u) => u.name },
    { title: "share", class: "figure", cell: (u) => (all ? percent(u.cpu_seconds / all) : "–") },
    { title: "core time", class: "figure", cell: (u) => duration(u.cpu_seconds) },
    { title: "GPU time", class: "figure", cell: (u) => duration(u.gpu_seconds) },
    { title: "commands", class: "figure", cell: (u) => number(Math.round(u.subtasks)) },
  ], users, { keyOf: (u) => u.user }));
}

export function usageView(fleet, { span = "1h" }) {
  const { value: usage, error } = feed("usage", { span }, fleet.everyPeer);
  const users = (usage?.users ?? []).map((one) => ({ ...one, name: userName(fleet, one.user) }));
  const series = seriesOf(users);
  return card("usage", "Cores held by each user", menu("in the last", "span", spans.some(([one]) => one === span) ? spans : [...spans, [span]], span),
    complaint(error),
    !usage ? !error && quiet("Asking the machines…") : series.length === 0 ? quiet("No command ran in that time.") : [overTime(usage, series), totals(users)],
    usage?.silent > 0 && html("div", { id: "missing" },
      quiet(`What ran on ${count(usage.silent, "machine")} is left out.`),
      usage.missing.slice(0, 20).map(({ name, cause }) => quiet(`${name}: ${cause}`))));
}
