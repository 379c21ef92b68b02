// The list of jobs, and one job's timeline through the three tiers.

import { byId, clip, count, duration, html, quiet, replace, svg } from "./dom.js";
import { nameOf } from "./panels.js";

const top = 22;
const tierGap = 12;
const narrowest = 280;

export function drawJobs(state, choose) {
  const { jobs, timeline } = state;
  replace(byId("job-list"), jobs.length ? jobs.map((job) => jobButton(job, job.job === timeline?.job, choose)) : quiet(state.info?.hides_jobs ? "A peer that keeps users apart shows no job here, since any of them can read this page." : "No job has been submitted to this peer."));
  replace(byId("timeline"), timeline && chart(state, Math.max(narrowest, byId("timeline").clientWidth)));
}

export const sizeOf = (job) => Object.values(job.counts).reduce((sum, n) => sum + n, 0);

function jobButton(job, chosen, choose) {
  let left = 0;
  const progress = ["done", "failed", "running"].map((kind) => {
    const share = (100 * job.counts[kind]) / Math.max(1, sizeOf(job));
    left += share;
    return svg("rect", { class: kind, x: `${left - share}%`, width: `${share}%`, height: 4 });
  });
  return html("button", { class: `job ${job.state}`, "aria-pressed": chosen, title: job.name ?? job.job, click: () => choose(job.job) },
    html("span", { class: "command" }, job.name ?? job.job),
    html("span", { class: "quiet" }, html("b", {}, job.state), ` · ${job.counts.done}/${sizeOf(job)} done · ${job.job}`),
    svg("svg", {}, progress));
}

// stack gives each span the first row that is free at its start, and returns the number of rows.
function stack(spans) {
  const ends = [];
  for (const span of spans) {
    const free = ends.findIndex((end) => end <= span.start);
    span.row = free < 0 ? ends.length : free;
    ends[span.row] = span.end;
  }
  return ends.length;
}

function ticks(seconds, most) {
  const steps = [0.001, 0.01, 0.1, 1, 10].flatMap((unit) => [unit, 2 * unit, 5 * unit]).concat(120, 300, 600, 1800, 7200, 21600);
  const step = steps.find((one) => seconds / one <= most) ?? 86400 * Math.ceil(seconds / most / 86400);
  return Array.from({ length: Math.floor(seconds / step) + 1 }, (_, i) => i * step);
}

function chart(state, width) {
  const { timeline } = state;
  const seconds = Math.max(timeline.seconds, 0.001);
  const left = Math.min(270, width / 2);
  const x = (time) => left + (time / seconds) * (width - left - 26);
  const whole = { lanes: [{ id: timeline.request_manager, spans: [{ start: 0, end: seconds }] }], peers: 1 };
  const tiers = [
    { ...whole, title: "Request manager", kind: "request", describe: () => `job ${timeline.job}, ${timeline.state}` },
    { ...timeline.managers, title: "Service managers", kind: "manager", describe: (s) => `task ${s.name}, ${count(s.subtasks, "subtask")}` },
    { ...timeline.nodes, title: "Service nodes", kind: "node", describe: (s) => `${s.subtasks > 1 ? count(s.subtasks, "subtask") : "subtask " + s.name}, ${s.state}` },
  ];
  const drawn = [];
  const handovers = [];
  let above = new Map();
  let y = top;
  for (const tier of tiers) {
    drawn.push(svg("g", { class: "grid" }, svg("line", { x1: 0, x2: width, y1: y - tierGap / 2, y2: y - tierGap / 2 })));
    drawn.push(svg("text", { x: 0, y: y + 12, class: "tier" }, left > 250 && tier.title));
    const middles = new Map();
    for (const lane of tier.lanes ?? []) {
      const { element, height } = drawLane(state, tier, lane, x, y);
      const source = above.get(lane.from ?? timeline.request_manager);
      middles.set(lane.id, y + height / 2);
      if (source) handovers.push(handover(x(lane.spans[0].start), source, y + height / 2, left));
      drawn.push(element);
      y += height + 3;
    }
    const hidden = tier.peers - middles.size;
    if (hidden > 0 || tier.peers === 0) {
      drawn.push(svg("text", { x: left - 12, y: y + 12, class: "end" }, hidden ? `and ${hidden} more` : "none yet"));
      y += 18;
    }
    above = middles;
    y += tierGap;
  }
  const axis = ticks(seconds, (width - left) / 90).map((time) => svg("g", { class: "grid" },
    svg("line", { x1: x(time), x2: x(time), y1: top - tierGap / 2, y2: y - tierGap }),
    svg("text", { x: x(time), y: 10, class: "middle" }, duration(time))));
  return svg("svg", { width, height: y - tierGap, role: "img", "aria-label": "The job's timeline" }, axis, handovers, drawn);
}

// handover runs from the lane that gave work down to where the work starts.
function handover(x, from, to, left) {
  return svg("path", { class: "handover", d: `M${Math.max(left - 5, x - 5)} ${from}V${to - 4}q0 4 4 4H${x}` });
}

function drawLane(state, tier, lane, x, y) {
  const rows = stack(lane.spans);
  const rowHeight = Math.min(tier.kind === "node" ? 8 : 14, 48 / rows);
  const height = Math.max(14, rows * rowHeight);
  const first = y + (height - rows * rowHeight) / 2;
  const bars = lane.spans.map((span) => svg("rect", {
    class: `span ${span.state ?? "managing"}`, rx: Math.min(3, rowHeight / 4),
    x: x(span.start), width: Math.max(1.5, x(span.end) - x(span.start) - 1),
    y: first + span.row * rowHeight, height: Math.max(rowHeight - 1, rowHeight / 2),
  }, svg("title", {}, `${tier.describe(span)}: ${duration(span.end - span.start)}`)));
  const name = svg("text", { x: x(0) - 12, y: y + height / 2 + 4, class: "who end" }, clip(lane.name || nameOf(state, lane.id), 20));
  return { element: svg("g", { class: `lane ${tier.kind}` }, name, bars), height };
}
