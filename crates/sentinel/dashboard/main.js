// Asks the sentinel for news each second, and shows it. Without news, it says how old the page is.

import { shareAt } from "./chart.js";
import { judge, showCluster } from "./cluster.js";
import { badge, byId, html, show } from "./dom.js";
import { clock } from "./format.js";
import { showTimeline } from "./timeline.js";
import { showTrends } from "./trends.js";

/** @import { Verdict } from "./cluster.js" */

const PERIOD_MS = 1000;
const PATIENCE_MS = 3000;
/** As many as a sentinel keeps. */
const KEPT = { events: 512, samples: 900 };

/** @type {Overview | null} The latest, with the events and samples of those before it. */
let overview = null;
/** @type {string | null} Why the last request failed. */
let failure = null;
/** @type {number | null} How far along the charts the pointer is. */
let pointed = null;

async function refresh() {
  // Built from parts, since `fetch` refuses an address that holds a password.
  const url = new URL("overview.json", location.origin + location.pathname);
  url.searchParams.set("event", String(overview?.events.at(-1)?.number ?? 0));
  url.searchParams.set("sample", String(overview?.samples.at(-1)?.unix_ms ?? 0));
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    failure = response.ok ? null : (await response.text()).trim();
    if (response.ok) absorb(await response.json());
  } catch {
    failure = "It does not answer.";
  }
  setTimeout(refresh, PERIOD_MS);
  render();
}

/** @param {Overview} news */
function absorb(news) {
  // Another cluster numbers its events afresh.
  if (overview?.cluster && news.cluster && overview.cluster !== news.cluster) location.reload();
  overview = {
    ...news,
    events: [...(overview?.events ?? []), ...news.events].slice(-KEPT.events),
    samples: [...(overview?.samples ?? []), ...news.samples].slice(-KEPT.samples),
  };
}

function render() {
  const verdict = overview && failure === null ? judge(overview) : lostContact();
  document.title = `${verdict.title} · Skerry`;
  const details = verdict.details.map((detail) => html("li", detail));
  show(
    byId("verdict"),
    html(`div.verdict.${verdict.tone}`, html("h2", verdict.title), html("ul", ...details)),
  );
  show(byId("contact"), failure === null ? badge("good", "Live") : badge("bad", "No contact"));
  byId("figures").classList.toggle("stale", failure !== null);
  byId("figures").hidden = !overview?.cluster;
  if (!overview?.cluster) return;
  show(byId("identity"), `cluster ${overview.cluster.slice(0, 8)} · version ${overview.version}`);
  showCluster(overview);
  showTimeline(overview.events);
  renderCharts();
}

function renderCharts() {
  const minutes = Number(byId("span").querySelector(":checked")?.getAttribute("value"));
  if (overview?.cluster) showTrends(overview, minutes * 60e3, pointed);
}

/** @returns {Verdict} */
function lostContact() {
  const others = overview?.sentinels.filter((it) => !it.is_me).map((it) => it.address) ?? [];
  const details = [
    overview ? `${failure} All below is as it was at ${clock(overview.unix_ms)}.` : `${failure}`,
  ];
  if (others.length > 0) details.push(`The other sentinels show this too: ${others.join(", ")}.`);
  return { tone: "bad", title: "Lost contact with this sentinel", details };
}

/** @param {PointerEvent} event */
function point({ target, clientX }) {
  const chart = target instanceof Element ? target.closest("svg.chart") : null;
  const share = chart && shareAt(chart, clientX);
  if (share === pointed) return;
  pointed = share;
  renderCharts();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme ?? preferred) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

addEventListener("pointermove", point);
addEventListener("resize", () => overview && render());
byId("span").addEventListener("change", renderCharts);
byId("theme").addEventListener("click", switchTheme);
refresh();
const theme = localStorage.getItem("theme");
if (theme) document.documentElement.dataset.theme = theme;
