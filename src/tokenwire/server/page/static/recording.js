// One chat request, and everything that came back with the time of its arrival.

import { call, complaint, inspect } from "./api.js";
import { breathe } from "./dom.js";
import { Splitter, TOKEN_KINDS } from "./events.js";

const PATH = "v1/chat/completions";

export class Recording {
  /** waiting, streaming, and then complete, stopped or failed. */
  state = "waiting";
  rows = [];
  tokens = [];
  bytes = [];
  longestGap = 0;
  usage = null;
  finish = null;
  problem = null;
  /** The checker's report, or why there is none. */
  report = null;
  unchecked = null;
  #splitter = null;
  #started = performance.now();
  #ended = null;
  #done = false;

  constructor(request) {
    this.request = request;
    const raw = `POST ${PATH}\n\n${JSON.stringify(request, null, 2)}`;
    this.rows.push({ time: 0, kind: "request", text: `POST ${PATH}`, raw });
  }

  get elapsed() {
    return (this.#ended ?? performance.now()) - this.#started;
  }

  get running() {
    return this.#ended === null;
  }

  get events() {
    return this.#splitter?.events ?? 0;
  }

  /** Never rejects: `state` and `problem` say how it went. */
  async run(signal, onDelta) {
    try {
      await this.#read(signal, onDelta);
      if (!this.#done) this.problem ??= "The stream ended before its answer did.";
    } catch (error) {
      if (!signal.aborted && !this.#done) {
        this.problem ??= this.#splitter ? "The connection was lost before the answer ended." : error.message;
      }
    }
    this.#ended = performance.now();
    this.state = this.problem ? "failed" : this.#done ? "complete" : "stopped";
  }

  async check() {
    try {
      if (!this.#splitter) throw new Error("No stream began.");
      const request = { ...this.request, messages: undefined };
      this.report = await inspect(this.bytes, { request, live: true, stopped: this.state === "stopped" });
    } catch (error) {
      this.unchecked = error.message;
    }
  }

  async #read(signal, onDelta) {
    const headers = { "content-type": "application/json" };
    const options = { method: "POST", headers, body: JSON.stringify(this.request), signal };
    // The clock does not run while the user looks for a key.
    const response = await call(PATH, options, () => (this.#started = performance.now()));
    let time = this.elapsed;
    const text = `${response.status} ${response.statusText}`;
    const raw = [text, ...[...response.headers].map((header) => header.join(": "))].join("\n");
    this.rows.push({ time, kind: "response", text, raw });
    if (!response.ok) {
      const body = await response.text();
      this.problem = complaint(response, body);
      this.rows.push({ time, kind: "error", text: "", raw: body });
      return;
    }
    this.state = "streaming";
    this.#splitter = new Splitter((event, chunk) => {
      this.#add({ ...event, time }, chunk);
      if (TOKEN_KINDS.includes(event.kind)) onDelta(chunk.choices[0].delta);
    });
    const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
    for (let read, rested = time; !(read = await reader.read()).done;) {
      time = this.elapsed;
      this.bytes.push(read.value);
      this.#splitter.push(decoder.decode(read.value, { stream: true }));
      // Reads that are ready resolve at once, so a fast server would leave no turn for the stop button.
      if (this.elapsed - rested > 50) {
        await breathe();
        rested = this.elapsed;
      }
    }
  }

  #add(event, chunk) {
    if (TOKEN_KINDS.includes(event.kind)) {
      event.gap = event.time - (this.tokens.at(-1) ?? event).time;
      event.row = this.rows.length;
      this.longestGap = Math.max(this.longestGap, event.gap);
      this.tokens.push(event);
    }
    this.rows.push(event);
    this.usage = chunk?.usage ?? this.usage;
    this.finish = chunk?.choices?.[0]?.finish_reason ?? this.finish;
    this.#done ||= event.kind === "done";
    if (event.kind === "error") this.problem = event.text || "The stream ended with an error.";
  }
}
