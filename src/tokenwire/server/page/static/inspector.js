// One recorded exchange: what was asked, what was found, and what the upstream sent beside what the client got.

import { align } from "./align.js";
import { showAnswer } from "./answer.js";
import { Comparison } from "./comparison.js";
import { $, clip, count, duration, h, save, say } from "./dom.js";
import { findingsView, note } from "./findings.js";
import { parsed } from "./json.js";
import { onNewKey } from "./key.js";
import { bytesOf, examine, loadManifest, loadRecording, readsOf, textOf, upstreamOf } from "./recording.js";

const comparison = new Comparison($("inspector"));
let opening = null;
let currentRow = null;

/** `row` is its place in the list. */
export function openRecorded(name, row) {
  return open(async (signal) => loadRecording(name, await loadManifest(name, signal), signal), row);
}

/** For an answer in the chat, which has its recording at hand. It may go on to one of the upstream's events. */
export async function openOwn(recording, event) {
  location.hash = "#traffic";
  if ((await open(() => recording, null)) && event) comparison.showEvent(event);
}

function clear() {
  opening?.abort();
  if (currentRow) currentRow.ariaCurrent = null;
  $("exchange").hidden = true;
  $("inspector-empty").hidden = false;
  say($("inspector-problem"), null);
  comparison.show(null);
}

/** Resolves to whether it is shown. */
async function open(load, row) {
  clear();
  const { signal } = (opening = new AbortController());
  currentRow = row;
  if (row) row.ariaCurrent = true;
  $("inspector-empty").hidden = true;
  try {
    const recording = await load(signal);
    const report = await examine(recording, signal).catch((error) => ({ unchecked: error.message }));
    const [upstream, { manifest }] = [upstreamOf(recording), recording];
    const sides = (upstream ? [upstream, manifest] : [manifest, {}]).map((side) => side.response?.body);
    const rows = await align(...sides.map((body) => readsOf(recording, body)), signal);
    signal.throwIfAborted();
    show(recording, report, rows);
    return true;
  } catch (error) {
    if (!signal.aborted) say($("inspector-problem"), error.message);
    return false;
  } finally {
    if (!signal.aborted) $("inspector").scrollIntoView({ block: "start" });
  }
}

function show(recording, report, rows) {
  const [upstream, { manifest }] = [upstreamOf(recording), recording];
  const facts = Object.entries(factsOf(manifest, upstream)).filter(([, text]) => text);
  $("exchange-facts").replaceChildren(...facts.flatMap(([name, text]) => [h("dt", {}, name), h("dd", {}, text)]));
  $("exchange-findings").replaceChildren(...verdict(report, upstream));
  const bodies = {
    Request: manifest.request.body,
    "Request to the upstream": upstream?.request.body?.file !== manifest.request.body?.file && upstream?.request.body,
    Prompt: manifest.prompt,
  };
  const texts = Object.entries(bodies).filter(([, body]) => bytesOf(recording, body));
  $("exchange-parts").replaceChildren(
    ...texts.map(([title, body]) => folded(title, () => h("pre", { tabIndex: 0 }, readable(textOf(recording, body))))),
    ...(report.answer ? [folded("Accumulated answer", () => showAnswer(h("div.answer"), report))] : []),
    h(
      "p.actions",
      {},
      "Save",
      ...saveButtons(recording, [...Object.values(bodies), upstream?.response?.body, manifest.response?.body]),
    ),
  );
  $("exchange").hidden = false;
  const titles = upstream ? ["The upstream sent", "The client got"] : ["The client got"];
  comparison.show(rows, { titles, comparable: upstream?.request.path === manifest.request.path });
}

function factsOf({ id, model, seconds, outcome, error, request, response, attempts = [], prompt }, upstream) {
  const attempt = (each) =>
    [each.origin, each.request.path, each.response?.status, each.error].filter(Boolean).join(" · ");
  const ending = { error: `failed: ${error}`, disconnected: "the client left" }[outcome];
  const bodies = [request.body, response?.body, upstream?.response?.body, prompt].filter(Boolean);
  return {
    Request: [`${request.method} ${request.path}`, model, id].filter(Boolean).join(" · "),
    Answer: [response?.status, duration(seconds * 1000), ending].filter(Boolean).join(" · "),
    Upstream: upstream && attempt(upstream),
    "Tried first": attempts
      .filter((each) => each !== upstream)
      .map(attempt)
      .join("\n"),
    Shortened: bodies
      .filter((body) => body.truncated)
      .map((body) => `${body.file} has its first ${count(body.size, "byte")}`)
      .join("\n"),
  };
}

function verdict({ findings, unchecked, answer }, upstream) {
  if (unchecked) return [note(`Not checked. ${unchecked}`)];
  if (!findings.length && !answer) return [];
  return findingsView(findings, { byUpstream: Boolean(upstream), onEvent: (number) => comparison.showEvent(number) });
}

/** Its content is made when it is first opened. */
function folded(title, content) {
  const details = h("details", {}, h("summary", {}, title));
  details.addEventListener("toggle", () => details.append(content()), { once: true });
  return details;
}

function readable(text) {
  const value = parsed(text);
  return clip(value === undefined ? text : JSON.stringify(value, null, 2));
}

function saveButtons(recording, bodies) {
  const button = (body) => h("button.link", { onclick: () => save(body.file, [bytesOf(recording, body)]) }, body.file);
  return bodies.filter((body) => bytesOf(recording, body)).map(button);
}

onNewKey(clear);
