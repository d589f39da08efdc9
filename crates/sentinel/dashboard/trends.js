// The cards of throughput, latency and memory.

import { draw } from "./chart.js";
import { byId, heading, html, hue, show, widthInside } from "./dom.js";
import { bytes, clock, compact, count, duration } from "./format.js";
import { isFailover } from "./timeline.js";

/** @import { Chart, Frame, Series } from "./chart.js" */

/** With more series than this, a legend would be larger than its chart. */
const LONGEST_LEGEND = 8;

/**
 * @param {Overview} overview
 * @param {number} spanMs How far back to go.
 * @param {number | null} pointed How far along the pointer is, from 0 to 1.
 */
export function showTrends(overview, spanMs, pointed) {
  const to = overview.samples.at(-1)?.unix_ms ?? overview.unix_ms;
  const from = to - spanMs;
  const samples = overview.samples.filter((sample) => sample.unix_ms >= from);
  const times = samples.map((sample) => sample.unix_ms);
  const at = times.findLastIndex((time) => time <= from + (pointed ?? 1) * spanMs + 500);
  const failovers = overview.events.filter(isFailover).map((event) => event.unix_ms);
  /** @type {Frame} */
  const frame = {
    from,
    to,
    failovers: failovers.filter((time) => time >= from && time <= to),
    cursor: pointed === null ? null : (times[at] ?? null),
  };

  /** @param {"rate" | "memory"} figure */
  const byShard = (figure) =>
    overview.shards.map(({ name }, index) => ({
      name,
      colour: hue(index),
      values: samples.map((sample) => sample.shards[name]?.[figure] ?? null),
    }));
  /** @param {Series[]} series */
  const total = (series) => {
    const known = series.map(({ values }) => values[at] ?? null).filter((it) => it !== null);
    return known.length > 0 ? known.reduce((sum, value) => sum + value) : null;
  };
  /**
   * @param {string} note
   * @param {string} figure
   * @param {string} unit
   * @param {Omit<Chart, "times">} chart
   */
  const card = (note, figure, unit, chart) => {
    const element = byId(chart.title.toLowerCase());
    const entries = chart.series.map(({ name, colour, values }) =>
      html(`li.${colour}`, html("span.name", name), html("b", chart.format(values[at] ?? null))),
    );
    show(
      element,
      heading(chart.title, frame.cursor === null ? note : `at ${clock(frame.cursor)}`),
      html("p.figure", html("b", figure), html("span.quiet", unit)),
      draw({ ...chart, times }, frame, widthInside(element)),
      entries.length <= LONGEST_LEGEND && html("ul.legend", ...entries),
    );
  };

  const [rates, memories] = [byShard("rate"), byShard("memory")];
  card("on masters", count(total(rates)), "commands a second", {
    title: "Throughput",
    series: rates,
    scale: "decimal",
    format: compact,
  });
  card("from request to commit", duration(samples[at]?.p99 ?? null), "99th percentile", {
    title: "Latency",
    series: [
      { name: "99th percentile", colour: "tail", values: samples.map((sample) => sample.p99) },
      { name: "median", colour: "median", values: samples.map((sample) => sample.p50) },
    ],
    scale: "logarithmic",
    format: duration,
  });
  card("on masters", bytes(total(memories)), "in use", {
    title: "Memory",
    series: memories,
    scale: "binary",
    format: bytes,
  });
}
