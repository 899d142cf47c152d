// A streamed request that outlives its connection, where the server can resume it.

import { call, Unreachable } from "./api.js";
import { authorization } from "./key.js";
import { newId } from "./store.js";

const [KEY, AFTER, GRACE] = ["tokenwire-stream-key", "tokenwire-stream-after", "tokenwire-stream-grace"];
const GATEWAY_FAILURES = [502, 503, 504];
// A resumable stream has a keep-alive at least every 4 s, so a connection that is silent for this long is dead.
const SILENCE_MS = 15_000;
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [100, 2000];
const [LF, CR, COLON] = [..."\n\r:"].map((character) => character.charCodeAt(0));

const graceOf = (response) => Number(response.headers.get(GRACE)) * 1000;

export class ResumableStream {
  #key = newId();
  /** How long the server waits for us, in milliseconds. It is 0 if it cannot resume, and null until it has said. */
  #grace = null;
  #connection = null;
  /** Only the API key that began a stream can cancel it, and the user may have given another since. */
  #credentials = {};
  #deadline = null;
  #pause = 0;

  /** To abort `signal` ends the generation. A closed connection alone would leave it running. */
  constructor(path, request, signal) {
    [this.path, this.body, this.signal] = [path, JSON.stringify(request), signal];
    signal.addEventListener("abort", () => this.#cancel());
  }

  get resumable() {
    return this.#grace > 0;
  }

  /** Resolves to the first response. `onKey` is as for `call`. */
  async open(headers, onKey) {
    const response = await this.#post(headers, onKey).catch(async (error) => {
      if (!(error instanceof Unreachable)) throw error;
      // The request may have arrived. Only a server that knows its key will not answer it twice.
      this.#grace = graceOf(await call("v1/streams", { signal: this.signal }));
      if (!this.resumable) throw error;
      return this.#retry(headers, onKey);
    });
    this.#grace = graceOf(response);
    return response;
  }

  /** Resolves to a response that goes on after so many events, or that says why it cannot. */
  resume(events) {
    return this.#retry({ [AFTER]: events });
  }

  /** Yields whole events and comments, and ends when the connection does. Half an event comes again on a resume. */
  async *read(response) {
    const [reader, connection] = [response.body.getReader(), this.#connection];
    const whole = new WholeEvents();
    for (;;) {
      const watchdog = this.resumable && setTimeout(() => connection.abort(), SILENCE_MS);
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      clearTimeout(watchdog);
      if (done) return;
      const bytes = whole.push(value);
      if (!bytes.length) continue;
      [this.#deadline, this.#pause] = [null, 0];
      yield bytes;
    }
  }

  async #post(more, onKey) {
    this.signal.throwIfAborted();
    const { signal } = (this.#connection = new AbortController());
    const headers = { "content-type": "application/json", [KEY]: this.#key, ...more };
    this.#credentials = authorization();
    return call(this.path, { method: "POST", headers, body: this.body, signal }, () => {
      this.#credentials = authorization();
      onKey?.();
    });
  }

  /** The deadline holds until something is read, so connections that open and give nothing cannot go on for ever. */
  async #retry(headers, onKey) {
    this.#deadline ??= performance.now() + this.#grace;
    while (performance.now() < this.#deadline) {
      await sleep(this.#pause, this.signal);
      this.#pause = Math.min(this.#pause * 2 || FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
      try {
        const response = await this.#post(headers, onKey);
        if (graceOf(response) || !GATEWAY_FAILURES.includes(response.status)) return response;
      } catch (error) {
        if (!(error instanceof Unreachable)) throw error;
      }
    }
    throw new Unreachable();
  }

  #cancel() {
    this.#connection?.abort();
    if (this.#grace === 0) return;
    const headers = { ...this.#credentials, [KEY]: this.#key };
    // `keepalive` lets it out of a page that is closing. If it is lost, the grace time ends the generation.
    fetch("v1/streams", { method: "DELETE", headers, keepalive: true }).catch(() => {});
  }
}

/** Ends early when the signal is aborted. */
function sleep(ms, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, ms);
    signal.addEventListener("abort", resolve);
  });
}

/** Holds back the bytes of an event until its blank line has come. */
class WholeEvents {
  #held = [];
  #lineStart = null;
  #inEvent = false;

  push(bytes) {
    let end = 0;
    for (let start = 0; start < bytes.length; ) {
      this.#lineStart ??= bytes[start];
      start = bytes.indexOf(LF, start) + 1;
      if (!start) break;
      if (this.#lineStart !== COLON) this.#inEvent = this.#lineStart !== LF && this.#lineStart !== CR;
      if (!this.#inEvent) end = start;
      this.#lineStart = null;
    }
    const ready = end ? [...this.#held.splice(0), bytes.subarray(0, end)] : [];
    this.#held.push(bytes.subarray(end));
    return joined(ready);
  }
}

function joined(pieces) {
  const bytes = new Uint8Array(pieces.reduce((length, piece) => length + piece.length, 0));
  let offset = 0;
  for (const piece of pieces) {
    bytes.set(piece, offset);
    offset += piece.length;
  }
  return bytes;
}
