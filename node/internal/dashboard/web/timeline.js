// One job's way through the three tiers. The arrow keys, a click or a touch pick a bar, which a line of text then describes.

import { amend } from "./address.js";
import { byId, html, svg } from "./dom.js";
import { departure, nameOf } from "./fleet.js";
import { card, legend } from "./parts.js";
import { clip, count, duration, sum } from "./text.js";

const top = 24;
const titleHeight = 22;
const narrowest = 260;
// A folded gap is this wide, however long it was.
const foldWidth = 14;
const labelledRow = 16;
const letterWidth = 6.4;

// stack gives each span the first row that is free at its start.
function stack(spans) {
  const ends = [];
  return spans.map((span) => {
    const free = ends.findIndex((end) => end <= span.start);
    const row = free < 0 ? ends.length : free;
    ends[row] = span.end;
    return row;
  });
}

// timeScale draws time evenly, except that each gap is folded. Its stretches are the times between the gaps.
function timeScale({ seconds, gaps }, left, right) {
  const folded = sum(gaps, (gap) => gap.end - gap.start);
  const fold = Math.min(foldWidth, (right - left) / (2 * gaps.length));
  const perSecond = (right - left - gaps.length * fold) / Math.max(seconds - folded, 0.001);
  const x = (time) => left + time * perSecond + sum(gaps, ({ start, end }) => {
    const inside = Math.min(Math.max(time, start), end) - start;
    return (inside / (end - start)) * fold - inside * perSecond;
  });
  const stretches = [0, ...gaps.map((gap) => gap.end)].map((start, i) => ({ start, end: gaps[i]?.start ?? seconds }));
  return { x, perSecond, stretches };
}

// ticks count from the start of each stretch, since after a gap of hours the times since submission all read alike.
function ticks({ x, perSecond, stretches }) {
  const steps = [0.001, 0.01, 0.1, 1, 10].flatMap((unit) => [unit, 2 * unit, 5 * unit]).concat(120, 300, 600, 1800, 7200, 21600);
  const step = steps.find((one) => one * perSecond >= 80) ?? 86400 * Math.ceil(80 / perSecond / 86400);
  return stretches.flatMap(({ start, end }, i) =>
    Array.from({ length: Math.floor((end - start) / step) + 1 }, (_, n) => ({ x: x(start + n * step), text: i > 0 && n > 0 ? `+${duration(n * step)}` : duration(start + n * step) })))
    .filter((tick, i, all) => !all[i + 1] || all[i + 1].x - tick.x >= 55);
}

function tiersOf(job) {
  const subtasks = (s) => (s.subtasks > 1 ? `${count(s.subtasks, "subtask")} from ${s.name}` : `subtask ${s.name}${s.item ? ` (${s.item})` : ""}`);
  const whole = { lanes: [{ id: job.request_manager, spans: [{ name: job.job, start: 0, end: job.seconds }] }], peers: 1 };
  return [
    { ...whole, title: "Request manager", kind: "request", label: (s) => s.name, describe: () => `job ${job.job}, ${job.state}` },
    { ...job.managers, title: "Service managers", kind: "manager", label: (s) => `task ${s.name}`, describe: (s) => `task ${s.name}, ${count(s.subtasks, "subtask")}` },
    {
      ...job.nodes, title: "Service nodes", kind: "node", label: (s) => (s.subtasks > 1 ? count(s.subtasks, "subtask") : s.item ?? s.name),
      describe: (s) => `${subtasks(s)}, ${s.state}${s.cause ? `: ${s.cause}` : ""}`,
    },
  ];
}

// layOut returns the tiers with their lanes and bars, each with its place, and the whole height.
function layOut(fleet, job) {
  let y = top;
  const tiers = tiersOf(job).map((tier) => {
    const titleAt = y;
    y += titleHeight;
    const lanes = (tier.lanes ?? []).map((lane) => {
      const rows = stack(lane.spans);
      const deep = 1 + rows.reduce((a, b) => Math.max(a, b), 0);
      const rowHeight = Math.min(labelledRow, (8 * labelledRow) / deep);
      const gone = fleet.departed.get(lane.id);
      const name = nameOf(fleet, lane.id, lane.name);
      const bars = lane.spans.map((span, i) => ({
        ...span, key: `${tier.kind} ${lane.id.slice(-6)} ${span.name}${tier.kind === "node" ? ` ${span.start}` : ""}`, y: y + rows[i] * rowHeight, rowHeight, label: tier.label(span),
        text: `${tier.describe(span)}. On ${name}${gone ? ` (${departure(gone)})` : ""}, from ${duration(span.start)} for ${duration(span.end - span.start)}.`,
      }));
      const placed = { ...lane, name, bars, y };
      y += deep * rowHeight + 4;
      return placed;
    });
    const unseen = tier.peers - lanes.length;
    const footer = (unseen > 0 || tier.peers === 0) && { text: unseen ? `and ${unseen} more` : "none yet", y: (y += 18) - 6 };
    y += 6;
    return { ...tier, titleAt, lanes, footer };
  });
  return { tiers, height: y };
}

function drawBar(bar, x, picked) {
  const width = Math.max(2, x(bar.end) - x(bar.start) - 1);
  const letters = Math.floor((width - 6) / letterWidth);
  const labelled = bar.rowHeight === labelledRow && letters >= Math.min(bar.label.length, 3);
  return svg("g", { class: picked ? "picked" : null, onclick: () => amend({ bar: bar.key }) },
    svg("rect", { class: `span ${bar.state ?? "managing"}`, rx: Math.min(3, bar.rowHeight / 4), x: x(bar.start), width, y: bar.y, height: Math.max(bar.rowHeight - 1, bar.rowHeight / 2) },
      svg("title", {}, bar.text)),
    labelled && svg("text", { class: bar.state ? "on-bar" : "who", x: x(bar.start) + 4, y: bar.y + 11.5 }, clip(bar.label, letters)));
}

// handover runs from the lane that gave work down to where the work starts.
const handover = (x, from, to, left) => svg("path", { class: "handover", d: `M${Math.max(left - 5, x - 5)} ${from + 8}V${to + 4}q0 4 4 4H${x}` });

function chart(job, { tiers, height }, width, picked) {
  const left = Math.min(150, Math.max(80, width / 5));
  const scale = timeScale(job, left, width - 26);
  const { x } = scale;
  const handovers = tiers.slice(1).flatMap((tier, i) => tier.lanes.map((lane) => {
    const source = tiers[i].lanes.find((above) => above.id === (lane.from ?? job.request_manager));
    return source && handover(x(lane.spans[0].start), source.y, lane.y, left);
  }));
  return svg("svg", { width, height, "aria-hidden": true },
    svg("g", { class: "grid" },
      ticks(scale).map((tick) => [svg("line", { x1: tick.x, x2: tick.x, y1: top - 8, y2: height }), svg("text", { x: tick.x, y: 11, class: "middle" }, tick.text)])),
    svg("g", {}, job.gaps.map((gap) => svg("rect", { class: "fold", x: x(gap.start), width: x(gap.end) - x(gap.start), y: top - 8, height: height - top + 8 }))),
    svg("g", {}, handovers),
    tiers.map((tier) => svg("g", {},
      svg("text", { x: 0, y: tier.titleAt + 13, class: "tier" }, tier.title),
      tier.lanes.map((lane) => svg("g", { class: `lane ${tier.kind}` },
        svg("text", { x: left - 12, y: lane.y + 12, class: "who end" }, clip(lane.name, Math.floor((left - 12) / letterWidth))),
        lane.bars.map((bar) => drawBar(bar, x, bar.key === picked)))),
      tier.footer && svg("text", { x: left - 12, y: tier.footer.y, class: "end" }, tier.footer.text))));
}

// Left and right go along a lane, and up and down to the bar of the next lane that starts nearest.
function barAfter(key, lanes, picked) {
  const at = lanes.findIndex((lane) => lane.bars.includes(picked));
  const [along, across] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key] ?? [];
  if (along === undefined) return null;
  if (at < 0) return lanes[0].bars[0];
  if (along) return lanes[at].bars[lanes[at].bars.indexOf(picked) + along] ?? picked;
  const distance = (bar) => Math.abs(bar.start - picked.start);
  return lanes[at + across]?.bars.reduce((a, b) => (distance(b) < distance(a) ? b : a)) ?? picked;
}

export function timelineCard(fleet, job, chosen) {
  const layout = layOut(fleet, job);
  const lanes = layout.tiers.flatMap((tier) => tier.lanes);
  const picked = lanes.flatMap((lane) => lane.bars).find((bar) => bar.key === chosen.bar);
  const onkeydown = (event) => {
    const bar = !event.altKey && barAfter(event.key, lanes, picked);
    if (!bar) return;
    event.preventDefault();
    amend({ bar: bar.key });
    const box = event.currentTarget;
    box.scrollTop = Math.min(bar.y - top, Math.max(box.scrollTop, bar.y + 2 * labelledRow - box.clientHeight));
  };
  const marks = ["running", "done", "failed", "cancelled"].map((state) => [`box ${state}`, state]);
  const folded = job.gaps.length > 0 && ["box fold", `idle, folded: ${job.gaps.map((gap) => duration(gap.end - gap.start)).join(", ")}`];
  return card("tiers", "Timeline", legend(...marks, ...(folded ? [folded] : [])),
    html("p", { id: "bar", class: picked ? null : "quiet", "aria-live": "polite" }, picked?.text ?? "Touch a bar, or use the arrow keys, for its details."),
    html("div", { id: "timeline", role: "application", tabindex: 0, "aria-label": "The job's timeline", "aria-describedby": "bar", onkeydown },
      chart(job, layout, Math.max(narrowest, byId("timeline")?.clientWidth ?? 0), chosen.bar)));
}
