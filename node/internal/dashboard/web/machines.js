// The list of machines, those that have left included.

import { addressOf } from "./address.js";
import { html } from "./dom.js";
import { feed } from "./feeds.js";
import { dutyOf, nameOf, userName } from "./fleet.js";
import { allJobs } from "./jobs.js";
import { card, complaint, localTable, progress, quiet, search } from "./parts.js";
import { clip, count, number, percent, sum } from "./text.js";

function rowsOf(fleet, usage, jobs) {
  const [activity, allAnswered] = [usage?.machines ?? {}, usage?.silent === 0];
  const names = new Map(jobs.map((job) => [job.job, job.name]));
  const asides = jobs.filter((job) => ["queued", "running"].includes(job.state))
    .flatMap((job) => (job.set_aside ?? []).map((aside) => ({ ...aside, job: job.job })));
  return [...fleet.peers.values(), ...fleet.departed.values()].map((machine) => {
    const own = machine.missed ? undefined : activity[machine.id];
    const setAside = asides.filter((aside) => aside.peer === machine.id);
    return {
      ...machine, name: nameOf(fleet, machine.id), setAside,
      running: (own?.running ?? []).map((one) => ({ ...one, listed: names.has(one.job), name: names.get(one.job) ?? one.job })),
      // With named users only hosts are asked, since a user's own peer could say anything of others.
      unasked: allAnswered && fleet.info.member && !machine.missed && !own,
      version: own?.version ?? (machine.edition === 0 ? "the first release" : ""),
      duty: dutyOf(machine) ?? (setAside.length ? "" : "up"),
      labels: Object.entries(machine.labels ?? {}).map(([key, value]) => `${key}=${value}`).join(" "),
    };
  });
}

const jobLink = (job, text, machine) => html("a", { href: addressOf("job", { id: job, machine }) }, text);

const stateOf = (machine) => `${machine.duty} ${machine.setAside.length ? "set aside" : ""}`.trim();

const amount = (key, title) => ({
  title, sort: key, class: "figure", value: (machine) => machine.attributes[key]?.value ?? 0,
  cell: ({ attributes: { [key]: a } }) => (a?.value ? a.text : "–"),
});

const columnsOf = (fleet) => [
  { title: "machine", sort: "name", value: (m) => m.name, cell: (m) => html("a", { class: "peer-name", href: addressOf("map", { peer: m.id }) }, m.name) },
  {
    title: "state", sort: "state", value: stateOf,
    cell: (m) => [
      html("div", { class: m.missed ? "gone" : m.duty === "up" ? null : "off" }, m.duty),
      m.setAside.map((aside) => html("div", { class: "off" }, "set aside by ", jobLink(aside.job, aside.job, m.id))),
    ],
  },
  amount("cpu", "cores"), amount("mem", "memory"), amount("disk", "disk"), amount("gpu", "GPUs"),
  {
    // Nothing is free on a machine that takes no work, however little runs there.
    title: "load", sort: "load", class: "figure", value: (m) => (dutyOf(m) ? -1 : m.load),
    cell: (m) => (dutyOf(m) ? "–" : [percent(m.load), progress({ running: m.load, queued: 1 - m.load, done: 0, failed: 0, cancelled: 0 })]),
  },
  {
    title: "running", sort: "running", class: "wraps", value: (m) => sum(m.running, (one) => one.commands),
    cell: (m) => m.unasked ? html("span", { class: "quiet" }, "not asked") : m.running.map((one) =>
      html("div", { "data-key": one.job }, `${number(one.commands)} × `, one.listed ? jobLink(one.job, clip(one.name, 40), m.id) : one.job || "a job", html("span", { class: "quiet" }, ` of ${userName(fleet, one.user)}`))),
  },
  { title: "version", sort: "version", value: (m) => m.version, cell: (m) => m.version || "–" },
  { title: "labels", class: "wraps quiet", cell: (m) => m.labels },
];

export function machinesView(fleet) {
  const usage = feed("usage", {}, fleet.everyPeer);
  const rows = rowsOf(fleet, usage.value, allJobs(fleet).jobs);
  const textOf = (m) => [m.name, m.id, stateOf(m), m.version, m.labels, ...m.running.flatMap((one) => [one.job, one.name, one.user])].join(" ");
  return card("machines", "Machines", search("Search the machines"),
    complaint(fleet.error ?? usage.error),
    localTable("machine-list", columnsOf(fleet), rows, { keyOf: (m) => m.id, textOf, sorted: "name" }),
    usage.value?.silent > 0 && quiet(`${count(usage.value.silent, "machine")} did not give a version or say what runs there. `, html("a", { href: addressOf("usage") }, "See why")));
}
