// One job's page: all that `orthant status` says, and why its subtasks failed.

import { changed } from "./address.js";
import { html } from "./dom.js";
import { feed } from "./feeds.js";
import { machineLink, nameOf, userName } from "./fleet.js";
import { privacyNote } from "./jobs.js";
import { card, complaint, note, progress, quiet, stateWord, table } from "./parts.js";
import { stagesCard } from "./stages.js";
import { noFilter, subtasksCard } from "./subtasks.js";
import { bytes, count, duration, moment, number, outcome, sum } from "./text.js";
import { timelineCard } from "./timeline.js";

export function jobView(fleet, chosen) {
  const { value: job, current, error } = feed("job", { id: chosen.id });
  if (!current) return card("job", `Job ${chosen.id ?? ""}`, null, complaint(error) || quiet("Reading the job…"));
  return [
    card("job", `Job ${job.job}`, null, complaint(error), summary(fleet, job.status)),
    job.status.counts.failed > 0 && failuresCard(fleet, job.failures),
    job.status.stages?.length > 1 && stagesCard(job.status.stages, chosen),
    subtasksCard(fleet, job, chosen),
    timelineCard(fleet, job, chosen),
  ];
}

const forTask = (task) => (task ? ` (task ${task})` : "");

function summary(fleet, status) {
  const fact = (title, ...text) => html("div", { "data-key": title }, html("dt", {}, title), html("dd", {}, text));
  const cached = sum(status.stages ?? [], (stage) => stage.cached);
  return [
    status.name && html("p", { class: "command" }, status.name),
    html("p", { id: "outcome" }, stateWord(status.state), ` after ${duration(status.seconds)}: ${outcome(status.counts, cached)}`, progress(status.counts)),
    html("dl", { class: "facts" },
      fact("user", userName(fleet, status.user)), fact("submitted", moment(status.submitted)), fact("policy", status.policy),
      status.priority !== 0 && fact("priority", status.priority),
      fact("keepers", keepers(fleet, status))),
    html("div", { id: "notes" },
      status.problem && note(`Problem: ${status.problem}`),
      status.waiting?.map(({ reason, detail }) => note(`Waiting (${reason}): ${detail}`)),
      status.set_aside?.map((aside) => note(`Set aside${forTask(aside.task)}: `, machineLink(fleet, aside.peer, aside.peer_name),
        ` failed ${aside.failures} in a row while others finished ${aside.finished_elsewhere}; the last: ${aside.cause}`)),
      usageNotes(status.usage ?? [])),
    privacyNote(fleet),
  ];
}

// The notes on many tasks are folded, or they would push the failures out of sight.
const unfoldedTasks = 3;

function usageNotes(usage) {
  const notes = usage.map((used) => [
    quiet(`Used${forTask(used.task)}: ${duration(used.cpu_seconds)} of CPU in ${count(used.subtasks, "command")}, ${used.cores.toFixed(2)} cores each; peak memory ${bytes(used.peak_mem)}`),
    used.advice?.map((advice) => note(advice)),
  ]);
  return usage.length > unfoldedTasks ? html("details", {}, html("summary", {}, `What ${usage.length} tasks used`), notes) : notes;
}

// Nobody leads a job that has ended or has no majority.
function keepers(fleet, status) {
  const led = ["queued", "running"].includes(status.state) && !status.waiting?.some(({ reason }) => reason === "no-majority");
  return html("ul", { id: "keepers" }, status.keepers.map(({ id, name, current }) =>
    html("li", { "data-key": id }, machineLink(fleet, id, name), !current ? " (lags)" : led && id === status.request_manager && " (leads)")));
}

function failuresCard(fleet, { by_cause, by_machine }) {
  const list = (choice, groups, textOf) => html("div", {},
    table(`by-${choice}`, [
      {
        title: `by ${choice}`, class: "wraps",
        cell: (group) => (group.key ? html("a", { href: changed({ ...noFilter, state: "failed", [choice]: group.key }) }, textOf(group)) : `no ${choice}`),
      },
      { title: "failed", class: "figure", cell: (group) => number(group.failed) },
    ], groups.largest, { keyOf: (group) => group.key }),
    groups.others > 0 && quiet(`and ${count(groups.others, "failure")} with another ${choice}`));
  return card("failures", "Failures", null, html("div", { class: "halves" },
    list("cause", by_cause, (group) => group.key),
    list("machine", by_machine, (group) => nameOf(fleet, group.key, group.name))));
}
