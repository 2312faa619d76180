// Times as they are typed into a filter. The page shows local times, so it reads them as local too.

import { MONTHS } from "./format.js";

const CLOCK = /(?:^|[ ,T]+)(\d\d?):(\d\d)(?::(\d\d))?$/;

/** The year, the month from 0, and the day. */
function dayOf(text) {
  const today = new Date();
  const back = { "": 0, today: 0, yesterday: 1 }[text.toLowerCase()];
  if (Number.isInteger(back)) {
    today.setDate(today.getDate() - back);
    return [today.getFullYear(), today.getMonth(), today.getDate()];
  }
  const iso = /^(\d{4})-(\d\d)-(\d\d)$/.exec(text);
  if (iso) return [Number(iso[1]), iso[2] - 1, Number(iso[3])];
  const [, day, month, year] = /^(\d\d?) +([a-z]{3})(?: +(\d{4}))?$/i.exec(text) ?? [];
  const index = MONTHS.findIndex((name) => name.toLowerCase() === month?.toLowerCase());
  return [Number(year ?? today.getFullYear()), index, Number(day)];
}

/** The `start` and `end` of the day, minute or second that the text names. Null for what the service must read. */
export function localSpan(text) {
  const [time = "", ...clock] = CLOCK.exec(text) ?? [];
  const parts = [...dayOf(text.slice(0, text.length - time.length)), ...clock.filter(Boolean).map(Number)];
  const start = new Date(...parts);
  // A date such as 31 February would roll over.
  const read = [
    start.getFullYear(),
    start.getMonth(),
    start.getDate(),
    start.getHours(),
    start.getMinutes(),
    start.getSeconds(),
  ];
  if (parts.some((part, index) => part !== read[index])) return null;
  return { start, end: new Date(...parts.with(-1, parts.at(-1) + 1)) };
}
