// Pieces that several views are made of.

import { amend, changed, choose, here } from "./address.js";
import { html, svg } from "./dom.js";
import { number, sizeOf, states } from "./text.js";

export const pageRows = 100;

export const quiet = (...text) => html("p", { class: "quiet" }, text);

export const note = (...text) => html("p", { class: "note" }, text);

export const stateWord = (state) => html("b", { class: `state ${state}` }, state);

// A peer that is silent has one notice, for the whole page.
export const complaint = (error) => error && !error.silent && html("p", { class: "error" }, error.message);

export const card = (id, title, bar, ...body) =>
  html("section", { class: "card", id, "aria-labelledby": `${id}-title` },
    html("div", { class: "bar" }, html("h2", { id: `${id}-title` }, title), bar),
    html("div", { class: "body" }, body));

export const legend = (...entries) =>
  html("ul", { class: "legend" }, entries.map(([mark, text]) => html("li", {}, html("i", { class: mark }), text)));

// scrolling holds what may be wider than a phone. The arrow keys move it.
export const scrolling = (label, ...content) => html("div", { class: "scrolling", role: "group", "aria-label": label, tabindex: 0 }, content);

export function progress(counts, place = {}) {
  let left = 0;
  const parts = states.filter((state) => state !== "queued").map((state) => {
    const share = (100 * counts[state]) / Math.max(1, sizeOf(counts));
    left += share;
    return svg("rect", { class: state, x: `${left - share}%`, width: `${share}%`, height: "100%" });
  });
  return svg("svg", { class: "progress", "aria-hidden": true, ...place }, svg("rect", { class: "track", width: "100%", height: "100%" }), parts);
}

// A column is { title, cell }, and may have a class, and a sort that names it in the address.
export function table(id, columns, rows, { keyOf = () => undefined, sorted } = {}) {
  return html("table", { id },
    html("thead", {}, html("tr", {}, columns.map((column) => heading(column, sorted)))),
    html("tbody", {}, rows.map((row) =>
      html("tr", { "data-key": keyOf(row) }, columns.map((column) => html("td", { class: column.class }, column.cell(row)))))));
}

function heading({ title, sort, class: kind }, sorted) {
  const order = sort && { [sort]: "ascending", ["-" + sort]: "descending" }[sorted];
  // Of figures, the largest are the ones that people look for.
  const descend = order ? order === "ascending" : kind === "figure";
  return html("th", { scope: "col", class: kind, "aria-sort": order, "data-key": title },
    sort ? html("a", { href: changed({ sort: (descend ? "-" : "") + sort, from: "" }) }, title) : title);
}

export function pager(from, matching) {
  const step = (text, to, possible) => html("button", { "aria-disabled": !possible, onclick: () => possible && choose({ from: to }) }, text);
  const last = Math.floor((matching - 1) / pageRows) * pageRows;
  return html("div", { class: "pager" },
    html("span", { class: "quiet" }, matching ? `${number(from + 1)} to ${number(Math.min(from + pageRows, matching))} of ${number(matching)}` : "none"),
    matching > pageRows && [
      step("Previous", Math.max(0, from - pageRows), from > 0),
      step("Next", from + pageRows, from + pageRows < matching),
      step("Last", last, from < last),
    ]);
}

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

// localTable searches, sorts and pages rows that the browser holds. A column that sorts has a value, and textOf gives what is searched.
export function localTable(id, columns, rows, { keyOf, textOf, sorted }) {
  const { q = "", sort = sorted, from = 0 } = here().chosen;
  const words = q.toLowerCase().split(/\s+/);
  const { value } = columns.find((column) => column.sort === sort.replace(/^-/, "")) ?? columns[0];
  const compare = (a, b) => (typeof a === "number" ? a - b : inOrder(a, b));
  const matching = rows.filter((row) => words.every((word) => textOf(row).toLowerCase().includes(word)))
    .sort((a, b) => (sort.startsWith("-") ? -1 : 1) * compare(value(a), value(b)) || inOrder(columns[0].value(a), columns[0].value(b)));
  const start = from > 0 && from < matching.length ? Math.floor(from) : 0;
  return [scrolling("The table", table(id, columns, matching.slice(start, start + pageRows), { keyOf, sorted: sort })), pager(start, matching.length)];
}

export const search = (label) =>
  html("input", {
    id: "search", type: "search", "aria-label": label, placeholder: label, value: here().chosen.q ?? "", spellcheck: false, autocomplete: "off",
    oninput: (event) => amend({ q: event.target.value, from: "" }),
  });

// menu offers [value, text] pairs for one choice of the address.
export const menu = (label, choice, options, value, also = { from: "" }) =>
  html("label", { "data-key": choice }, label, " ",
    html("select", { id: `choose-${choice}`, onchange: (event) => choose({ ...also, [choice]: event.target.value }) },
      options.map(([option, text = option]) => html("option", { value: option, "data-key": option, selected: option === value ? "" : null }, text))));
