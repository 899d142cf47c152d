// The wire beside the chat: one exchange's figures, timeline, findings and events.

import { $, clip, count, duration, h, perFrame, save, whole } from "./dom.js";
import { EventList } from "./event-list.js";
import { findingsView, note } from "./findings.js";
import { openOwn } from "./inspector.js";
import { resizeBy } from "./resizer.js";
import { drawTimeline, tokenAt } from "./timeline.js";

const STATES = {
  waiting: "Waiting",
  streaming: "Streaming",
  reconnecting: "Reconnecting",
  complete: "Complete",
  stopped: "Stopped",
  failed: "Failed",
};
// Drawing every frame would take processor time from a local model, and blur the times of arrival.
const REDRAW_MS = 100;
const list = new EventList($("events"), () => redrawWire());
let exchange = null;
let shownVerdict;
let nextDraw;

export const redrawWire = perFrame(() => {
  list.draw();
  drawTimeline(exchange, list.selected);
  drawFigures();
  drawFindings();
  const detail = list.selected ? clip(list.selected.raw) : "Select an event to see all of it.";
  if ($("event-detail").textContent !== detail) $("event-detail").textContent = detail;
  $("event-detail").classList.toggle("hint", !list.selected);
  clearTimeout(nextDraw);
  if (exchange?.running) nextDraw = setTimeout(redrawWire, REDRAW_MS);
});

export function showOnWire(shown) {
  exchange = shown;
  list.show(shown?.rows ?? [], { follow: shown?.running });
  redrawWire();
}

function drawFigures() {
  const { tokens = [], usage, state } = exchange ?? {};
  $("wire-state").textContent = exchange ? `${STATES[state]} · ${count(exchange.events, "event")}` : "";
  $("wire-state").dataset.state = state ?? "";
  $("first-token").textContent = tokens.length ? duration(tokens[0].time) : "–";
  $("rate").textContent = rate(tokens, usage);
  $("longest-gap").textContent = tokens.length > 1 ? duration(exchange.longestGap) : "–";
  $("usage").textContent = usage ? `${whole(usage.prompt_tokens)} / ${whole(usage.completion_tokens)}` : "–";
  $("duration").textContent = exchange ? duration(exchange.elapsed) : "";
  $("save-stream").disabled = !exchange?.events;
}

function rate(tokens, usage) {
  const span = tokens.length > 1 ? tokens.at(-1).time - tokens[0].time : 0;
  // Only usage tells of several tokens in one event, but it also counts a call's markup and hidden reasoning.
  const hidden = usage?.completion_tokens_details?.reasoning_tokens && tokens[0]?.kind !== "reasoning";
  const byUsage = usage && !hidden && tokens.at(-1)?.kind !== "tool";
  const perSecond = (((byUsage ? usage.completion_tokens : tokens.length) - 1) / span) * 1000;
  return span < 1 ? "–" : perSecond < 100 ? perSecond.toFixed(1) : whole(perSecond);
}

function drawFindings() {
  const waiting = exchange && !exchange.running ? "Checking…" : "The checker reads each stream when it ends.";
  const verdict = exchange?.verdict ?? waiting;
  if (verdict === shownVerdict) return;
  shownVerdict = verdict;
  $("wire-findings").replaceChildren(...(verdict === waiting ? [note(waiting)] : verdictView(verdict)));
}

function verdictView({ unchecked, findings, upstream }) {
  if (unchecked) return [note(`Not checked. ${unchecked}`)];
  const clean = exchange.state === "stopped" ? "No findings up to where you stopped it." : undefined;
  const ours = { clean, onEvent: selectEvent };
  const own = findingsView(findings, ours);
  if (upstream?.unchecked) return [...own, note(`The upstream's own stream was not checked. ${upstream.unchecked}`)];
  if (!upstream?.findings.length) return own;
  const onEvent = (number) => openOwn(upstream.recording, number);
  const action = h("button.link.push", { onclick: () => onEvent() }, "Compare");
  const theirs = findingsView(upstream.findings, { byUpstream: true, action, onEvent });
  const added = findings.filter(({ rule }) => !upstream.findings.some((each) => each.rule === rule));
  if (!added.length) return theirs;
  return [...theirs, h("p.verdict.heading", {}, "Only in what this page got"), ...findingsView(added, ours)];
}

function selectEvent(number) {
  list.select(exchange.rows.findIndex((row) => row.number === number));
  $("events").focus();
}

$("timeline").firstElementChild.onclick = (event) => {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  const token = exchange && tokenAt(exchange, (event.clientX - left) / width);
  if (token) list.select(token.row);
};
$("save-stream").onclick = () => save("stream.sse", exchange.bytes);
resizeBy($("detail-handle"), $("event-detail"), "detail height");
redrawWire();
