// The cluster as it is now: its health, slots, migrations, nodes and sentinels.

import { badge, byId, having, heading, html, hue, show, svg, widthInside } from "./dom.js";
import { bytes, count, several } from "./format.js";

const SLOTS = 16384;
/** In pixels, at most, on the slot map. */
const LETTER_WIDTH = 9;
/** @type {Record<Member["state"], [Tone, string]>} */
const STATES = {
  serving: ["good", "Serving"],
  "in-sync": ["good", "In sync"],
  "catching-up": ["warn", "Catching up"],
  restarted: ["bad", "Restarted"],
  spare: ["plain", "Idle"],
  silent: ["warn", "Not answering"],
  down: ["bad", "Down"],
};
const COLUMNS = ["Role", "Node", "State", "Lag", "Keys", "Commands/s", "Direct clients", "Memory"];

/** @typedef {{ tone: Tone, title: string, details: string[] }} Verdict */

/**
 * @param {Overview} overview
 * @returns {Verdict}
 */
export function judge({ cluster, can_decide, shards, sentinels }) {
  if (cluster === null) {
    const details = ["It is waiting for the other sentinels, or to be added to their group."];
    return { tone: "warn", title: "This sentinel is not in a cluster yet", details };
  }
  const unowned = SLOTS - slotCount(shards.flatMap((shard) => shard.slots));
  const outages = shards.filter((shard) => shard.waiting !== null);
  const replicas = shards.flatMap((shard) => shard.nodes.slice(1));
  const members = shards.flatMap(({ name, nodes, waiting }) =>
    nodes.slice(waiting === null ? 0 : 1).map((it) => ({ name, it })),
  );
  const details = [
    ...outages.map(({ name, waiting }) => `${name} has no master: ${waiting}.`),
    ...members
      .filter(({ it }) => STATES[it.state][0] !== "good")
      .map(({ name, it }) => `${it.address} of ${name} is ${STATES[it.state][1].toLowerCase()}.`),
    ...sentinels.filter((it) => !it.is_heard).map((it) => `Sentinel ${it.address} is silent.`),
  ];
  if (!can_decide) {
    details.unshift("What it shows may be out of date, and it cannot take part in a failover.");
    return { tone: "bad", title: "This sentinel has no leader", details };
  }
  if (outages.length > 0) {
    return { tone: "bad", title: `${several(outages.length, "shard")} down`, details };
  }
  if (unowned > 0) {
    details.unshift("Start the nodes, and form the shards with skerry init.");
    return { tone: "bad", title: `${several(unowned, "slot")} in no shard`, details };
  }
  if (details.length > 0) return { tone: "warn", title: "Degraded", details };
  const copies = replicas.length ? `${several(replicas.length, "replica")} in sync` : "no replicas";
  const census = `${several(shards.length, "shard")} serving every slot, ${copies}`;
  const watchers = several(sentinels.length, "sentinel");
  return { tone: "good", title: "Healthy", details: [`${census}, ${watchers} watching.`] };
}

/** @param {Overview} overview */
export function showCluster(overview) {
  showSlots(overview);
  showShards(overview);
  const seats = overview.sentinels.map(({ address, is_me, is_heard, is_leader }) =>
    html(
      "li",
      html("span", html("code", address), is_me && html("span.quiet", " this one")),
      is_heard
        ? badge(is_leader ? "good" : "plain", is_leader ? "Leader" : "Follower")
        : badge("bad", "Silent"),
    ),
  );
  const majority = Math.floor(seats.length / 2) + 1;
  show(
    byId("sentinels"),
    heading("Sentinels", `a failover needs ${majority} of ${seats.length}`),
    html("ul.seats", ...seats),
  );
}

/** @param {Overview} overview */
function showSlots({ shards, migrations }) {
  /** @param {string} name */
  const hueOf = (name) => hue(shards.findIndex((shard) => shard.name === name));
  /**
   * @param {string} kind
   * @param {SlotRange[]} ranges
   * @param {string} title
   * @param {number} top
   */
  const blocks = (kind, ranges, title, top) => {
    const outline = ranges.map(({ first, last }) => `M${first},${top}H${last + 1}V10H${first}z`);
    return svg(`path.${kind}`, { d: outline.join("") }, svg("title", {}, title));
  };
  const owned = shards.map(({ name, slots, waiting }) =>
    blocks(waiting === null ? hueOf(name) : "lost", slots, `${name}: ${rangeList(slots)}`, 0),
  );
  const moving = migrations.map(({ to, slots }) =>
    blocks(`${hueOf(to)}.moving`, slots, `Moving to ${to}: ${rangeList(slots)}`, 7),
  );
  /** @param {number} slot */
  const percent = (slot) => `${(100 * slot) / SLOTS}%`;
  const pixelsPerSlot = widthInside(byId("slots")) / SLOTS;
  const names = shards.flatMap(({ name, slots }) =>
    slots
      .filter(
        ({ first, last }) => (last - first) * pixelsPerSlot > LETTER_WIDTH * (name.length + 2),
      )
      .map(({ first }) => svg("text", { x: percent(first), dx: 10, y: 19 }, name)),
  );
  const stretched = { viewBox: `0 0 ${SLOTS} 10`, preserveAspectRatio: "none" };
  const scale = [0, 4096, 8192, 12288, SLOTS - 1].map((slot) =>
    svg("text", { x: percent(slot), y: 15 }, String(slot)),
  );
  show(
    byId("slots"),
    heading("Slots", migrations.length ? several(migrations.length, "migration") : "none moving"),
    svg(
      "svg.slot-map",
      { role: "img", "aria-label": "Which shard owns each slot" },
      svg("svg", stretched, ...owned, ...moving),
      ...names,
    ),
    svg("svg.scale", { "aria-hidden": "true" }, ...scale),
    ...migrations.map((it) => migration(it, hueOf(it.to))),
  );
}

/**
 * @param {Migration} migration
 * @param {string} colour
 */
function migration({ attempt, from, to, slots, is_running, setback, transfer }, colour) {
  const sent = transfer ? Math.min(transfer.keys_sent, transfer.keys) : 0;
  const stage = transfer
    ? `${count(sent)} of ${several(transfer.keys, "key")}, ${bytes(transfer.bytes_sent)}`
    : is_running
      ? "starting"
      : "queued";
  return html(
    `div.migration.${colour}`,
    html("span", html("b", `${from} → ${to}`), ` ${several(slotCount(slots), "slot")}`),
    having({ max: transfer?.keys || 1, value: sent, "aria-label": "Keys sent" }, html("progress")),
    html("span.quiet", stage),
    setback !== null && html("span.setback.quiet", `Attempt ${attempt}. The last: ${setback}`),
  );
}

/** @param {Overview} overview */
function showShards({ shards, spares }) {
  /**
   * @param {string} colour
   * @param {string} name
   * @param {string} note
   * @param {Element[]} rows
   */
  const group = (colour, name, note, rows) => {
    const title = html("th", html("b.name", name), html("span.quiet", note));
    const span = { colspan: COLUMNS.length, scope: "rowgroup" };
    return html(`tbody.${colour}`, html("tr.shard", having(span, title)), ...rows);
  };
  const groups = shards.map(({ name, epoch, slots, nodes }, index) => {
    const ranges = slots.length ? ` (${rangeList(slots)})` : "";
    const note = `${several(slotCount(slots), "slot")}${ranges} · epoch ${epoch}`;
    const rows = nodes.map((node, at) => row(node, at === 0 ? "Master" : "Replica"));
    return group(hue(index), name, note, rows);
  });
  if (spares.length > 0) {
    const rows = spares.map((node) => row(node, "Spare"));
    groups.push(group("plain", "Spares", "registered, and in no shard", rows));
  }
  const keys = shards.map((shard) => shard.nodes[0].keys);
  const total = keys.reduce((sum, more) => (sum === null || more === null ? null : sum + more), 0);
  const titles = html("thead", html("tr", ...COLUMNS.map((title) => html("th", title))));
  show(
    byId("shards"),
    heading("Shards", total !== null && several(total, "key")),
    html("table", titles, ...groups),
  );
}

/**
 * @param {Member} node
 * @param {string} role
 */
function row({ address, state, lag, keys, rate, clients, memory, memory_limit }, role) {
  const limit = memory_limit !== null && html("span.quiet", ` of ${bytes(memory_limit)}`);
  const cells = [
    html("td.role", role),
    html("td.address", html("code", address)),
    html("td.state", badge(...STATES[state])),
    html("td", role === "Replica" && bytes(lag)),
    html("td", count(keys)),
    html("td", count(rate)),
    html("td", count(clients)),
    html("td", bytes(memory), limit),
  ];
  // A narrow page has no row of titles, and puts each beside its figure.
  return html("tr.node", ...cells.map((it, at) => having({ "data-title": COLUMNS[at] ?? "" }, it)));
}

/** @param {SlotRange[]} ranges */
function slotCount(ranges) {
  return ranges.reduce((sum, { first, last }) => sum + last - first + 1, 0);
}

/** @param {SlotRange[]} ranges */
function rangeList(ranges) {
  const listed = ranges.slice(0, 3);
  const texts = listed.map(({ first, last }) => (first === last ? first : `${first}–${last}`));
  return texts.join(", ") + (ranges.length > 3 ? ` and ${ranges.length - 3} more` : "");
}
