// What has happened, newest first. The events of one failover are told together.

import { byId, heading, html, show } from "./dom.js";
import { duration, moment, several } from "./format.js";

/** @type {Record<string, [Tone, string, string]>} The tone, the title, and the step itself. */
const FAILOVERS = {
  promoted: ["warn", "failed over", "Replica promoted"],
  "handed-over": ["good", "was handed over", "Replica promoted, as planned"],
  recovered: ["warn", "recovered", "Went on from the most complete log"],
  forced: ["bad", "was forced over", "Promoted by force: writes may be lost"],
  "started-afresh": ["bad", "lost its data", "Started empty"],
};
/** @type {Record<string, string>} */
const CAUSES = { "master-down": "Master found down", "master-restarted": "Master restarted" };
/** @type {Record<string, string>} */
const SEQUELS = {
  "node-restarted": "Old master restarted, as a replica",
  "node-back": "Old master back, as a replica",
  "in-sync": "Old master in sync",
};
const SETBACKS = ["master-down", "node-down", "out-of-sync", "migration-failed"];
/** Failovers are shown however old they are, and other events only among this many. */
const RECENT = 30;

/** @param {ClusterEvent} event */
export function isFailover(event) {
  return event.kind in FAILOVERS;
}

/** @param {ClusterEvent[]} events Oldest first. */
export function showTimeline(events) {
  const stories = new Map(events.filter(isFailover).map((it) => [it, storyOf(it, events)]));
  const told = new Set([...stories.values()].flat());
  const entries = events
    .filter((event) => stories.has(event) || !told.has(event))
    .toReversed()
    .filter((event, index) => stories.has(event) || index < RECENT)
    .map((event) => {
      const story = stories.get(event);
      return story ? failover(event, story) : incident(event);
    });
  show(
    byId("timeline"),
    heading("Timeline", stories.size ? several(stories.size, "failover") : "no failovers"),
    html("ol.timeline", ...entries),
  );
}

/**
 * A change of master, with what led to it and what became of the old one.
 *
 * @param {ClusterEvent} change
 * @param {ClusterEvent[]} events
 */
function storyOf(change, events) {
  const own = events.filter((it) => it.shard === change.shard && it.address === change.master);
  const before = own.filter((it) => it.number < change.number);
  const causes = before.slice(before.findLastIndex((it) => !(it.kind in CAUSES)) + 1);
  const after = own.filter((it) => it.number > change.number && it.epoch === change.epoch);
  const whole = after.findIndex((it) => it.kind === "in-sync");
  const sequels = after.slice(0, whole < 0 ? undefined : whole + 1);
  return [...causes, change, ...sequels.filter((it) => it.kind in SEQUELS)];
}

/**
 * @param {ClusterEvent} change
 * @param {ClusterEvent[]} story
 */
function failover(change, story) {
  const [tone, title, step] = FAILOVERS[change.kind] ?? [];
  const start = story[0]?.unix_ms ?? change.unix_ms;
  const steps = story.map(({ kind, unix_ms }) => {
    const offset = unix_ms > start ? `+${duration((unix_ms - start) * 1000)}` : "";
    const text = CAUSES[kind] ?? SEQUELS[kind] ?? step ?? kind;
    return html("li", html("span", text), html("span.quiet", offset));
  });
  return html(
    `li.story.${tone}`,
    html("div.event", html("b", `${change.shard} ${title}`), html("time.quiet", moment(start))),
    html("p.quiet", `${change.master} → ${change.address}, epoch ${change.epoch}`),
    html("ol.steps", ...steps),
  );
}

/** @param {ClusterEvent} event */
function incident({ kind, address, text, unix_ms }) {
  const startsWithName = address !== null && text.startsWith(address);
  const sentence = startsWithName ? text : text.charAt(0).toUpperCase() + text.slice(1);
  return html(
    SETBACKS.includes(kind) ? "li.bad" : "li.plain",
    html("div.event", html("span", sentence), html("time.quiet", moment(unix_ms))),
  );
}
