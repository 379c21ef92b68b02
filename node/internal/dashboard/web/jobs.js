// The list of the fleet's jobs.

import { addressOf } from "./address.js";
import { html } from "./dom.js";
import { feed } from "./feeds.js";
import { userName } from "./fleet.js";
import { card, complaint, localTable, progress, quiet, search, stateWord } from "./parts.js";
import { count, duration, moment, number, outcome, sizeOf } from "./text.js";

// allJobs lays the peer's own jobs, which are cheap to ask for, over the fleet's.
export function allJobs(fleet) {
  const own = feed("jobs");
  const others = feed("fleet-jobs", {}, fleet.everyPeer);
  const byId = new Map([...(others.value?.jobs ?? []), ...(own.value ?? [])].map((job) => [job.job, job]));
  return { ...others.value, jobs: [...byId.values()], known: Boolean(others.value), error: own.error ?? others.error };
}

export const privacyNote = ({ info }) =>
  info.hides_text && quiet("Anyone who reaches this port can read this page, so it leaves out names, commands, items and the details of causes. Each user sees their own with ",
    html("code", {}, "orthant status"), ".");

const columnsOf = (fleet) => [
  { title: "job", sort: "job", value: (job) => job.job, cell: (job) => html("a", { class: "mono", href: addressOf("job", { id: job.job }) }, job.job) },
  { title: "name", sort: "name", class: "command wraps", value: (job) => job.name ?? "", cell: (job) => job.name },
  { title: "user", sort: "user", value: (job) => userName(fleet, job.user), cell: (job) => userName(fleet, job.user) },
  { title: "state", sort: "state", value: (job) => job.state, cell: (job) => stateWord(job.state) },
  { title: "subtasks", sort: "subtasks", value: (job) => sizeOf(job.counts), cell: (job) => [outcome(job.counts), progress(job.counts)] },
  { title: "submitted", sort: "submitted", class: "figure", value: (job) => Date.parse(job.submitted), cell: (job) => moment(job.submitted) },
  { title: "time", sort: "time", class: "figure", value: (job) => job.seconds, cell: (job) => duration(job.seconds) },
];

export function jobsView(fleet) {
  const { jobs, known, total, silent, error } = allJobs(fleet);
  const shown = columnsOf(fleet).filter((column) => column.title !== "name" || !fleet.info.hides_text);
  const textOf = (job) => [job.job, job.name, job.user, userName(fleet, job.user), job.state].join(" ");
  const role = fleet.info.member?.role;
  return card("jobs", "Jobs", search("Search the jobs"),
    complaint(error),
    jobs.length > 0 ? localTable("job-list", shown, jobs, { keyOf: (job) => job.job, textOf, sorted: "-submitted" })
      : quiet(known ? "There is no job in the fleet that this peer may see." : "Asking the fleet…"),
    total > jobs.length && quiet(`These are the newest of ${number(total)}. `, html("code", {}, "orthant jobs --fleet"), " lists all."),
    silent > 0 && quiet(`${count(silent, "peer")} gave no answer, so a job that only they hold is missing.`),
    role && role !== "admin" && quiet(`Only an admin's peer lists every job. This one has those ${role === "user" ? "of its user" : "that it keeps"}.`),
    privacyNote(fleet));
}
