// The wire beside the chat: one recording's figures, timeline, findings and events.

import { $, clip, count, duration, perFrame, save, whole } from "./dom.js";
import { EventList } from "./event-list.js";
import { showFindings, showNote } from "./findings.js";
import { drawTimeline, tokenAt } from "./timeline.js";

const STATES = {
  waiting: "Waiting",
  streaming: "Streaming",
  complete: "Complete",
  stopped: "Stopped",
  failed: "Failed",
};
// Drawing every frame would take processor time from a local model, and blur the times of arrival.
const REDRAW_MS = 100;
const list = new EventList($("events"), () => redrawWire());
let recording = null;
let shownVerdict;
let nextDraw;

export const redrawWire = perFrame(() => {
  list.draw();
  drawTimeline(recording, list.selected);
  drawFigures();
  drawFindings();
  const detail = list.selected ? clip(list.selected.raw) : "Select an event to see all of it.";
  if ($("event-detail").textContent !== detail) $("event-detail").textContent = detail;
  $("event-detail").classList.toggle("hint", !list.selected);
  clearTimeout(nextDraw);
  if (recording?.running) nextDraw = setTimeout(redrawWire, REDRAW_MS);
});

export function showOnWire(shown) {
  recording = shown;
  list.show(shown?.rows ?? [], { follow: shown?.running });
  redrawWire();
}

function drawFigures() {
  const { tokens = [], usage, state } = recording ?? {};
  $("wire-state").textContent = recording ? `${STATES[state]} · ${count(recording.events, "event")}` : "";
  $("wire-state").dataset.state = state ?? "";
  $("first-token").textContent = tokens.length ? duration(tokens[0].time) : "–";
  $("rate").textContent = rate(tokens, usage);
  $("longest-gap").textContent = tokens.length > 1 ? duration(recording.longestGap) : "–";
  $("usage").textContent = usage ? `${whole(usage.prompt_tokens)} / ${whole(usage.completion_tokens)}` : "–";
  $("duration").textContent = recording ? duration(recording.elapsed) : "";
  $("save-stream").disabled = !recording?.bytes.length;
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
  const verdict = recording?.report ?? waitingNote();
  if (verdict === shownVerdict) return;
  shownVerdict = verdict;
  if (typeof verdict === "string") return showNote($("wire-findings"), verdict);
  const clean = recording.state === "stopped" ? "No findings up to where you stopped it." : undefined;
  const onEvent = (number) => {
    list.select(recording.rows.findIndex((row) => row.number === number));
    $("events").focus();
  };
  showFindings($("wire-findings"), verdict.findings, { clean, onEvent });
}

function waitingNote() {
  if (recording?.unchecked) return `Not checked. ${recording.unchecked}`;
  return recording && !recording.running ? "Checking…" : "The checker reads each stream when it ends.";
}

$("timeline").firstElementChild.onclick = (event) => {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  const token = recording && tokenAt(recording, (event.clientX - left) / width);
  if (token) list.select(token.row);
};
$("save-stream").onclick = () => save("stream.sse", recording.bytes);
redrawWire();
