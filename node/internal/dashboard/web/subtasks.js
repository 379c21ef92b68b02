// The table of a job's subtasks. The peer filters and sorts it, and sends one page at a time.

import { changed } from "./address.js";
import { html } from "./dom.js";
import { feed } from "./feeds.js";
import { machineLink, nameOf } from "./fleet.js";
import { card, complaint, menu, pager, quiet, scrolling, search, stateWord, table } from "./parts.js";
import { bytes, duration, states } from "./text.js";

export const noFilter = { q: "", state: "", task: "", cause: "", machine: "", from: "" };

// why says what explains a subtask's state, if anything does.
function why({ waiting, cause, cached, changed: parts, missing, skipped = [], state }) {
  if (waiting) return `${waiting.reason}: ${waiting.detail}`;
  return cause ?? [
    cached && "cached",
    !cached && parts && `${state === "done" ? "ran" : "runs"} again, as its ${parts.join(", ")} changed`,
    missing && `no file matched ${missing.join(", ")}`,
    ...skipped,
  ].filter(Boolean).join("; ");
}

const parameters = (subtask) => Object.entries(subtask.params).map(([name, value]) => `${name}=${value}`).join(" ");

function columnsFor(fleet, rows) {
  const figure = (title, cell) => ({ title, sort: title, class: "figure", cell: (subtask) => cell(subtask) ?? "–" });
  return [
    { title: "index", sort: "index", cell: (s) => s.index },
    rows.some((s) => s.item) && { title: "item", sort: "item", class: "mono wraps", cell: (s) => s.item },
    rows.some(parameters) && { title: "parameters", sort: "params", class: "mono wraps", cell: parameters },
    { title: "state", sort: "state", cell: (s) => stateWord(s.state) },
    { title: "cause", sort: "cause", class: "wraps", cell: why },
    { title: "task", sort: "task", cell: (s) => s.task },
    { title: "machine", sort: "machine", cell: (s) => (s.peer ? machineLink(fleet, s.peer, s.peer_name) : "–") },
    { title: "manager", cell: (s) => (s.manager ? nameOf(fleet, s.manager, s.manager_name) : "–") },
    figure("attempts", (s) => s.attempts),
    figure("exit", (s) => s.exit_code),
    figure("time", (s) => (s.seconds ? duration(s.seconds) : null)),
    figure("cpu", (s) => (s.peak_mem ? duration(s.cpu_seconds) : null)),
    figure("memory", (s) => (s.peak_mem ? bytes(s.peak_mem) : null)),
  ].filter(Boolean);
}

export function subtasksCard(fleet, job, { q, state = "", task, cause, machine, sort = "state", from }) {
  // The table changes only when the job is read again.
  const { value, error } = feed("subtasks", { id: job.job, read: job.read, q, state, task, cause, machine, sort, from }, { wait: Infinity });
  const page = value?.job === job.job && value;
  const filter = (choice, text) => text &&
    html("a", { class: "filter", "data-key": choice, href: changed({ [choice]: "", from: "" }), "aria-label": `Drop the filter ${choice}: ${text}` }, `${choice}: ${text} ×`);
  const bar = [
    search("Search the subtasks"),
    menu("state", "state", [["", "any"], ...states.map((one) => [one])], state),
    filter("task", task), filter("cause", cause), filter("machine", machine && nameOf(fleet, machine)),
  ];
  const lacking = error ? html("a", { href: changed({ ...noFilter, sort: "" }) }, "Show all the subtasks") : quiet("Reading the subtasks…");
  return card("subtasks", "Subtasks", bar, complaint(error), !page ? lacking : [
    scrolling("The table of subtasks", table("subtask-list", columnsFor(fleet, page.rows), page.rows, { keyOf: (s) => `${s.task} ${s.index}`, sorted: sort })),
    pager(page.from, page.matching),
  ]);
}
