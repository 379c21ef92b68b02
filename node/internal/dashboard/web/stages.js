// A pipeline as a graph: each stage stands to the right of all that it waits for.

import { changed } from "./address.js";
import { svg } from "./dom.js";
import { card, legend, progress, scrolling } from "./parts.js";
import { noFilter } from "./subtasks.js";
import { clip, number, outcome, sizeOf } from "./text.js";

const box = { width: 176, height: 68, across: 56, down: 22, margin: 4 };
const nameRoom = 22;
// An edge that passes a column bows over it by this much.
const bow = 54;

const edgesOf = (stage) => [...(stage.for_each ? [[stage.for_each, "each"]] : []), ...(stage.after ?? []).map((task) => [task, "all"])];

function placeAll(stages) {
  const byTask = new Map(stages.map((stage) => [stage.task, stage]));
  const depths = new Map();
  const depthOf = (task) => {
    if (!byTask.has(task)) return -1;
    // It is set before the search too, so that even a cycle ends.
    if (!depths.has(task)) depths.set(task, 0).set(task, 1 + Math.max(-1, ...edgesOf(byTask.get(task)).map(([from]) => depthOf(from))));
    return depths.get(task);
  };
  const skips = stages.some((stage) => edgesOf(stage).some(([from]) => depthOf(stage.task) - depthOf(from) > 1));
  const filled = [];
  return new Map(stages.map(({ task }) => {
    const column = depthOf(task);
    const row = (filled[column] = (filled[column] ?? -1) + 1);
    return [task, { column, x: box.margin + column * (box.width + box.across), y: box.margin + (skips ? box.down : 0) + row * (box.height + box.down) }];
  }));
}

function edge(from, to, kind) {
  const [x1, y1, x2, y2] = [from.x + box.width, from.y + box.height / 2, to.x, to.y + box.height / 2];
  const over = to.y + box.height / 2 - bow + 8;
  const half = box.across / 2;
  const way = to.column - from.column > 1
    ? `C${x1 + half} ${y1} ${x1 + 8} ${over} ${x1 + box.across} ${over}H${x2 - box.across}C${x2 - 8} ${over} ${x2 - half} ${y2} ${x2} ${y2}`
    : `C${x1 + half} ${y1} ${x2 - half} ${y2} ${x2} ${y2}`;
  return [svg("path", { class: `edge ${kind}`, d: `M${x1} ${y1}${way}` }), svg("path", { class: "arrow", d: `M${x2} ${y2}l-7 -4v8z` })];
}

function stageBox(stage, { x, y }, chosen) {
  const { task, counts, cached } = stage;
  const waits = edgesOf(stage).map(([from, kind]) => `waits for ${kind} of ${from}`).join("; ");
  const rest = outcome({ ...counts, done: 0, queued: 0 }) || (cached ? `${number(cached)} cached` : "");
  return svg("a", {
    class: "stage", "data-key": task, href: changed({ ...noFilter, task: chosen ? "" : task }),
    "aria-current": chosen || null, "aria-description": waits || null,
  },
  svg("rect", { class: "frame", x, y, width: box.width, height: box.height, rx: 8 }, task.length > nameRoom && svg("title", {}, task)),
  svg("text", { class: "tier", x: x + 12, y: y + 19 }, clip(task, nameRoom)),
  svg("text", { x: x + 12, y: y + 35 }, `${number(counts.done)} of ${number(sizeOf(counts))} done`),
  svg("text", { x: x + 12, y: y + 49, class: counts.failed ? "bad" : null }, clip(rest, 28)),
  // Given its own x and y, a nested svg stretches the link's box in Firefox.
  svg("g", { transform: `translate(${x + 12} ${y + 55})` }, progress(counts, { width: box.width - 24, height: 5, class: "within" })));
}

export function stagesCard(stages, chosen) {
  const at = placeAll(stages);
  const far = (side, size) => Math.max(...[...at.values()].map((place) => place[side])) + size + box.margin;
  return card("stages", "Stages", legend(["line each", "each waits for its own"], ["line all", "waits for all"]),
    scrolling("The graph of stages", svg("svg", { width: far("x", box.width), height: far("y", box.height), role: "group" },
      svg("g", {}, stages.map((stage) => edgesOf(stage).filter(([from]) => at.has(from)).map(([from, kind]) => edge(at.get(from), at.get(stage.task), kind)))),
      stages.map((stage) => stageBox(stage, at.get(stage.task), stage.task === chosen.task)))));
}
