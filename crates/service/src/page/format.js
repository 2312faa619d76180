// Numbers, times and calls in a few words.

import { cutValue, oneLine } from "./json.js";

export const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

export const number = (count) => count.toLocaleString("en-US");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** A call's status, which for an unproven failure is not the whole truth. */
export const statusOf = (call) => (call.unproven ? "failed, may have acted" : words(call.status));
export const hasExpired = (call) => Date.parse(call.expires_at) <= Date.now();
export const shortKey = (key) => key.slice(0, 12);
export const dollars = (amount) => `$${amount < 0.01 ? Number(amount.toFixed(6)) : amount.toFixed(2)}`;
export const totalCalls = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);

export const tokens = (usage) =>
  `${number(usage?.input_tokens ?? 0)} tokens in, ${number(usage?.output_tokens ?? 0)} out`;
/** A call that is in doubt though it is known to have happened. */
export const lacksOnlyReceipt = (call) => Boolean(call.doubt?.endsWith("_receipt"));

export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  if (seconds < 86_400) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86_400)} d ${Math.floor(seconds / 3600) % 24} h`;
}

export function ago(time) {
  const seconds = Math.floor((Date.now() - new Date(time)) / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes < 1) return seconds < 6 ? "just now" : `${seconds} s ago`;
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

export const clock = (time) => new Date(time).toTimeString().slice(0, 8);

export function dateAndClock(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? "" : ` ${date.getFullYear()}`;
  return `${date.getDate()} ${MONTHS[date.getMonth()]}${year}, ${clock(time)}`;
}

/** A value that may have been cut, on one line. */
export function preview(text) {
  const cut = cutValue(text);
  return cut ? `${cut.start}…` : oneLine(text);
}

/** A call's arguments on one line; for a command, its words. */
export function argumentsLine(call) {
  const argv = call.exec && JSON.parse(call.args).argv;
  if (!Array.isArray(argv)) return preview(call.args ?? "null");
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : JSON.stringify(word));
  return argv
    .slice(argv[0] === call.tool ? 1 : 0)
    .map(quoted)
    .join(" ");
}
