// Figures and names, written for people.

export const number = (n) => n.toLocaleString("en", { maximumFractionDigits: 1 });

export const count = (n, one, many = one + "s") => `${number(n)} ${n === 1 ? one : many}`;

export const percent = (share) => `${number(100 * share)}%`;

export const shortId = (id) => "…" + id.slice(-6);

// clip cuts out the middle, since names that are alike often differ at their ends.
export function clip(text, length) {
  const letters = [...text];
  if (letters.length <= length) return text;
  const room = Math.max(0, length - 1);
  return `${letters.slice(0, Math.ceil(room / 2)).join("")}…${letters.slice(letters.length - Math.floor(room / 2)).join("")}`;
}

export const sum = (list, of = (n) => n) => list.reduce((total, one) => total + of(one), 0);

export function duration(seconds) {
  const rounded = (value) => Number(value.toPrecision(3));
  if (seconds === 0) return "0";
  if (seconds < 1) return `${rounded(seconds * 1000)} ms`;
  if (seconds < 120) return `${rounded(seconds)} s`;
  if (seconds < 7200) return `${rounded(seconds / 60)} min`;
  return `${number(rounded(seconds / 3600))} h`;
}

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 5);
  return `${number(n / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

// moment gives the day too, unless it is today.
export function moment(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString("en-GB", { dateStyle: today ? undefined : "medium", timeStyle: "medium" });
}

export const states = ["done", "failed", "cancelled", "running", "queued"];

export const sizeOf = (counts) => sum(Object.values(counts));

export function outcome(counts, cached = 0) {
  const part = (state) => `${number(counts[state])} ${state}${state === "done" && cached ? ` (${number(cached)} cached)` : ""}`;
  return states.filter((state) => counts[state] > 0).map(part).join(", ");
}
