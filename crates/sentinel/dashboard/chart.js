// A chart of figures over time. Where a figure is not known it has a gap, never a line.

import { svg } from "./dom.js";
import { clock } from "./format.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} colour A class.
 * @property {(number | null)[]} values One for each time.
 *
 * @typedef {object} Chart
 * @property {string} title
 * @property {Series[]} series
 * @property {number[]} times
 * @property {"decimal" | "binary" | "logarithmic"} scale On the first two, the series are stacked.
 * @property {(value: number | null) => string} format
 *
 * @typedef {object} Frame What all charts have in common.
 * @property {number} from
 * @property {number} to
 * @property {number[]} failovers Their times.
 * @property {number | null} cursor The time that is pointed at.
 */

const HEIGHT = 148;
const MARGIN = { top: 8, bottom: 22, left: 52 };
const LOWEST_DECADE = 10;
/** Samples come each second, so a longer pause means that the sentinel was not looking. */
const LONGEST_PAUSE_MS = 3000;

/**
 * @param {Chart} chart
 * @param {Frame} frame
 * @param {number} width
 */
export function draw({ title, series, times, scale, format }, frame, width) {
  const floor = HEIGHT - MARGIN.bottom;
  const isStacked = scale !== "logarithmic";
  const bands = stack(series, isStacked);
  const highest = bands.reduce((most, it) => Math.max(most, ...it.tops.map(Number)), 0);
  const levels = isStacked ? steps(highest, scale === "binary" ? 1024 : 1000) : decades(highest);
  /** @param {number} value */
  const height = (value) => (isStacked ? value : Math.log10(Math.max(value / LOWEST_DECADE, 1)));
  const top = height(levels.at(-1) ?? 1);
  /** @param {number} time */
  const x = (time) =>
    round(MARGIN.left + ((time - frame.from) / (frame.to - frame.from)) * (width - MARGIN.left));
  /** @param {number} value */
  const y = (value) => round(floor - (height(value) / top) * (floor - MARGIN.top));
  /**
   * @param {string} kind
   * @param {number} time
   */
  const upright = (kind, time) =>
    svg(`line.${kind}`, { x1: x(time), x2: x(time), y1: MARGIN.top, y2: floor });

  const grid = levels.flatMap((level) => [
    svg("line.grid", { x1: MARGIN.left, x2: width, y1: y(level), y2: y(level) }),
    svg("text.level", { x: MARGIN.left - 8, y: y(level) + 4 }, level ? format(level) : "0"),
  ]);
  const ticks = tickTimes(frame)
    .filter((time) => x(time) < width - 24)
    .map((time) => svg("text.tick", { x: x(time), y: HEIGHT - 4 }, tickLabel(time, frame)));
  const shapes = bands.map(({ colour, bottoms, tops }) => {
    /**
     * @param {number[]} run
     * @param {(number | null)[]} values
     */
    const points = (run, values) =>
      run.map((at) => `${x(times[at] ?? 0)},${y(values[at] ?? 0)}`).join(" ");
    const runs = unbroken(times, tops);
    const area = runs.map((run) => `M${points(run, tops)} ${points(run.toReversed(), bottoms)}z`);
    // A step of no length draws a lone sample as a dot.
    const line = runs.map((run) => `M${points(run, tops)}h0`);
    return svg(
      `g.${colour}`,
      {},
      isStacked && svg("path.area", { d: area.join("") }),
      svg("path.line", { d: line.join("") }),
    );
  });
  const marks = frame.failovers.flatMap((time) => [
    upright("failover", time),
    svg("path.pin", { d: `M${x(time) - 4},1h8l-4,7z` }, svg("title", {}, "A failover")),
  ]);
  return svg(
    "svg.chart",
    { width, height: HEIGHT, role: "img", "aria-label": `${title} over time` },
    svg("g", {}, ...grid),
    svg("g", {}, ...ticks),
    svg("g", {}, ...shapes),
    svg("g", {}, ...marks),
    frame.cursor !== null && upright("cursor", frame.cursor),
  );
}

/**
 * How far along a chart's time a pointer is, from 0 to 1, or null if it is beside it.
 *
 * @param {Element} chart
 * @param {number} clientX
 */
export function shareAt(chart, clientX) {
  const { left, width } = chart.getBoundingClientRect();
  const share = (clientX - left - MARGIN.left) / (width - MARGIN.left);
  return share >= 0 && share <= 1 ? share : null;
}

/**
 * @param {Series[]} series
 * @param {boolean} isStacked
 */
function stack(series, isStacked) {
  /** @type {number[]} */
  let reached = [];
  return series.map(({ colour, values }) => {
    const bottoms = values.map((_, at) => reached[at] ?? 0);
    const tops = values.map((value, at) => (value === null ? null : value + (bottoms[at] ?? 0)));
    if (isStacked) reached = tops.map((value, at) => value ?? bottoms[at] ?? 0);
    return { colour, bottoms, tops };
  });
}

/**
 * The indexes of each stretch in which every figure is known.
 *
 * @param {number[]} times
 * @param {(number | null)[]} values
 */
function unbroken(times, values) {
  /** @type {number[][]} */
  const runs = [];
  for (const [at, time] of times.entries()) {
    if (values[at] === null) continue;
    const [run, pause] = [runs.at(-1), time - (times[at - 1] ?? 0)];
    if (run?.at(-1) === at - 1 && pause <= LONGEST_PAUSE_MS) run.push(at);
    else runs.push([at]);
  }
  return runs;
}

/**
 * Round figures from zero to just over `highest`.
 *
 * @param {number} highest
 * @param {number} base
 */
function steps(highest, base) {
  const least = Math.max(highest / 4, 1);
  const unit = base ** Math.floor(Math.log(least) / Math.log(base));
  const multiple = [1, 2, 5, 10, 20, 50, 100, 200, 500].find((it) => it * unit >= least) ?? base;
  const length = Math.floor(highest / (multiple * unit)) + 2;
  return Array.from({ length }, (_, step) => step * multiple * unit);
}

/**
 * Powers of ten, up to the first over `highest`.
 *
 * @param {number} highest
 */
function decades(highest) {
  const length = Math.floor(Math.log10(Math.max(highest / LOWEST_DECADE, 10))) + 2;
  return Array.from({ length }, (_, power) => LOWEST_DECADE * 10 ** power);
}

/** @param {Frame} frame */
function tickTimes({ from, to }) {
  const step = [20e3, 60e3].find((it) => (to - from) / it <= 5) ?? 300e3;
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, at) => (first + at) * step);
}

/**
 * @param {number} time
 * @param {Frame} frame
 */
function tickLabel(time, { from, to }) {
  return to - from > 100e3 ? clock(time).slice(0, -3) : clock(time);
}

/** @param {number} pixels */
function round(pixels) {
  return Math.round(pixels * 10) / 10;
}
