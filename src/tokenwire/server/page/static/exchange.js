// One chat request, and everything that came back with the time of its arrival.

import { inspect, Refusal, withoutConversation } from "./api.js";
import { breathe, count } from "./dom.js";
import { Splitter, TOKEN_KINDS } from "./events.js";
import { examine, loadManifest, loadRecording, upstreamOf, withoutRequests } from "./recording.js";
import { ResumableStream } from "./resumable.js";
import { newId } from "./store.js";

const PATH = "v1/chat/completions";
const LOST = "The connection was lost before the answer ended.";

const withShortImages = (name, value) =>
  name === "url" && value?.startsWith?.("data:")
    ? `${value.slice(0, 40)}… (${count(value.length, "character")})`
    : value;

export class Exchange {
  /** waiting, streaming or reconnecting, and then complete, stopped or failed. */
  state = "waiting";
  rows = [];
  tokens = [];
  longestGap = 0;
  usage = null;
  finish = null;
  problem = null;
  /** `{findings, upstream}` once all is checked, or `{unchecked}` with the reason why it is not. */
  verdict = null;
  onDelta = null;
  onState = null;
  /** All that happened: a `{time, bytes}` for each read, and the rows that are no events. */
  #log = [];
  #decoder = new TextDecoder();
  #splitter = new Splitter((event, chunk) => this.#addEvent(event, chunk));
  #started = performance.now();
  #length = null;
  #done = false;
  #refusal = null;
  #captureToken = newId();

  constructor(request) {
    this.request = request;
  }

  static restore({ log, state, elapsed, verdict }) {
    const exchange = Object.assign(new Exchange(null), { state, verdict });
    for (const entry of log) exchange.#add(entry);
    exchange.#length = elapsed;
    return exchange;
  }

  get saved() {
    return { log: this.#log, state: this.state, elapsed: this.elapsed, verdict: this.verdict };
  }

  get elapsed() {
    return this.#length ?? performance.now() - this.#started;
  }

  get running() {
    return this.#length === null;
  }

  get events() {
    return this.#splitter.events;
  }

  get bytes() {
    return this.#log.flatMap((entry) => entry.bytes ?? []);
  }

  /** Never rejects: `state` and `problem` say how it went. */
  async run(signal) {
    const raw = `POST ${PATH}\n\n${JSON.stringify(this.request, withShortImages, 2)}`;
    this.#add({ time: 0, kind: "request", text: `POST ${PATH}`, raw });
    const stream = new ResumableStream(PATH, this.request, signal);
    try {
      await this.#read(stream, await this.#open(stream));
      while (!this.#done && !this.problem && !signal.aborted) await this.#read(stream, await this.#resume(stream));
    } catch (error) {
      if (!signal.aborted) this.problem = error.message;
    }
    this.#length = this.elapsed;
    this.state = this.problem ? "failed" : this.#done ? "complete" : "stopped";
  }

  /** Resolves to the checker's report on what the page read, if one can be had. `check` needs it. */
  async inspect() {
    const parts = this.#refusal ? [this.#refusal.body] : this.bytes;
    const options = { request: withoutConversation(this.request), live: true, stopped: this.state === "stopped" };
    try {
      if (parts.length) return await inspect(parts, options);
    } catch (error) {
      this.verdict = { unchecked: error.message };
    }
  }

  /** Sets `verdict`. A proxy has repaired what the page read, so its upstream's own bytes are checked too. */
  async check(report) {
    if (this.#refusal || !report) return void (this.verdict ??= { unchecked: "No stream began." });
    const upstream = await this.#checkUpstream().catch((error) => ({ unchecked: error.message }));
    this.verdict = { findings: report.findings, upstream };
  }

  async #checkUpstream() {
    const name = `own-${this.#captureToken}`;
    const manifest = await loadManifest(name);
    if (!upstreamOf({ manifest })) return null;
    const recording = withoutRequests(await loadRecording(name, manifest));
    // The server recorded one connection, and the page may have read the answer over several.
    recording.bodies[manifest.response?.body?.file] = new Uint8Array(await new Blob(this.bytes).arrayBuffer());
    manifest.outcome = { complete: "ok", stopped: "disconnected", failed: "error" }[this.state];
    manifest.error ??= this.problem;
    return { recording, findings: (await examine(recording)).findings };
  }

  async #open(stream) {
    // The clock does not run while the user looks for a key.
    const restartClock = () => (this.#started = performance.now());
    const response = await stream.open({ "x-tokenwire-capture": this.#captureToken }, restartClock);
    this.#refusal = await this.#addResponse(response);
    if (this.#refusal) throw this.#refusal;
    return response;
  }

  async #resume(stream) {
    if (!stream.resumable) throw new Error(LOST);
    this.#setState("reconnecting");
    const text = `Resuming after ${count(this.events, "event")}`;
    this.#add({ time: this.elapsed, kind: "dropped", text, raw: `The connection was lost. ${text}.` });
    const response = await stream.resume(this.events).catch(() => Promise.reject(new Error(LOST)));
    const refusal = await this.#addResponse(response);
    if (refusal) throw new Error(`${LOST} ${refusal.message}`);
    return response;
  }

  /** Resolves to a `Refusal` if it is one. */
  async #addResponse(response) {
    const [time, text] = [this.elapsed, `${response.status} ${response.statusText}`];
    const raw = [text, ...[...response.headers].map((header) => header.join(": "))].join("\n");
    this.#add({ time, kind: "response", text, raw });
    if (response.ok) return null;
    const refusal = new Refusal(response, await response.text());
    this.#add({ time, kind: "error", text: "", raw: refusal.body });
    return refusal;
  }

  async #read(stream, response) {
    this.#setState("streaming");
    let rested = this.elapsed;
    for await (const bytes of stream.read(response)) {
      this.#add({ time: this.elapsed, bytes });
      // Reads that are ready resolve at once, so a fast server would leave no turn for the stop button.
      if (this.elapsed - rested > 50) {
        await breathe();
        rested = this.elapsed;
      }
    }
  }

  #setState(state) {
    this.state = state;
    this.onState?.(state);
  }

  #add(entry) {
    this.#log.push(entry);
    if (entry.bytes) this.#splitter.push(this.#decoder.decode(entry.bytes, { stream: true }));
    else this.rows.push(entry);
  }

  #addEvent(event, chunk) {
    event.time = this.#log.at(-1).time;
    if (TOKEN_KINDS.includes(event.kind)) {
      event.gap = event.time - (this.tokens.at(-1) ?? event).time;
      event.row = this.rows.length;
      this.longestGap = Math.max(this.longestGap, event.gap);
      this.tokens.push(event);
      this.onDelta?.(chunk.choices[0].delta);
    }
    this.rows.push(event);
    this.usage = chunk?.usage ?? this.usage;
    this.finish = chunk?.choices?.[0]?.finish_reason ?? this.finish;
    this.#done ||= event.kind === "done";
    if (event.kind === "error") this.problem = event.text || "The stream ended with an error.";
  }
}
