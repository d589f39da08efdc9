// Numbers and times, for people.

/** Stands for a figure that is not known. It is never shown as zero. */
export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const time = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** @param {number | null} value */
export function count(value) {
  return value === null ? UNKNOWN : whole.format(value);
}

/** @param {number | null} value */
export function compact(value) {
  return scaled(value, 1000, ["", "k", "M", "G"]);
}

/** @param {number | null} value */
export function bytes(value) {
  return scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
}

/** @param {number | null} value In microseconds. */
export function duration(value) {
  if (value !== null && value >= 120e6) return scaled(value / 60e6, 60, [" min", " h"]);
  return scaled(value, 1000, [" µs", " ms", " s"]);
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function several(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} unixMs */
export function clock(unixMs) {
  return time.format(unixMs);
}

/**
 * With the day, unless that is today.
 *
 * @param {number} unixMs
 */
export function moment(unixMs) {
  const isToday = new Date(unixMs).toDateString() === new Date().toDateString();
  return isToday ? clock(unixMs) : `${day.format(unixMs)}, ${clock(unixMs)}`;
}

/**
 * @param {number | null} value
 * @param {number} step
 * @param {string[]} units
 * @returns {string}
 */
function scaled(value, step, [unit, ...larger]) {
  if (value === null) return UNKNOWN;
  const isLarger = larger.length > 0 && value >= Math.min(step, 999.5);
  return isLarger ? scaled(value / step, step, larger) : short.format(value) + unit;
}
