// The model's turn in the conversation: how it looks, and what the next request says of it.

import { count, h } from "./dom.js";
import { Message } from "./message.js";

const ENDINGS = { length: "Cut off at the token limit", content_filter: "Ended by a content filter" };

export class Turn {
  message = new Message();
  /** A field for each call's result. A call that was cut short gets none. */
  #results = [];
  #answered = false;
  #submit = null;

  constructor(recording) {
    this.recording = recording;
    const name = h("h3", {}, recording.request.model);
    this.element = h("article.turn.assistant", { ariaBusy: true }, name, this.message.element);
  }

  get ending() {
    const { state, finish } = this.recording;
    return state === "stopped" ? "Stopped by you" : ENDINGS[finish];
  }

  get firstResult() {
    return this.#results[0];
  }

  end({ onResults, onShowWire }) {
    const { recording, message } = this;
    message.draw();
    this.element.ariaBusy = false;
    if (message.calls.size && recording.state === "complete" && !this.ending) this.#askForResults(onResults);
    if (recording.problem) this.element.append(h("p.problem", {}, recording.problem));
    const wire = h("button.link", { onclick: onShowWire, title: "Show on the wire" }, count(recording.events, "event"));
    this.element.append(h("footer", {}, wire, this.ending && h("span", {}, this.ending)));
  }

  #askForResults(onResults) {
    const form = h("form.results", {});
    for (const call of this.message.calls.values()) {
      const field = h("textarea.code", {
        rows: 1,
        placeholder: "Type its result",
        ariaLabel: `Result of ${call.name}`,
      });
      call.element.append(field);
      this.#results.push(field);
    }
    this.#submit = h("button.primary", {}, this.#results.length > 1 ? "Send results" : "Send result");
    this.message.element.replaceWith(form);
    form.append(this.message.element, this.#submit);
    form.onsubmit = (event) => {
      event.preventDefault();
      // Enter in one field goes on to the next that is empty.
      const next = this.#results[this.#results.indexOf(document.activeElement) + 1];
      if (this.#results.includes(document.activeElement) && next && !next.value) next.focus();
      else onResults();
    };
  }

  /** The conversation has gone on: with the results, or without the calls. */
  close(answered) {
    this.#answered = answered;
    this.#lock(true);
  }

  reopen() {
    this.#answered = false;
    this.#lock(false);
  }

  #lock(locked) {
    for (const field of this.#results) {
      field.readOnly = locked;
      field.placeholder = !locked
        ? "Type its result"
        : this.#answered
          ? "An empty result"
          : "Not answered, so left out";
    }
    if (this.#submit) this.#submit.hidden = locked;
  }

  /** Servers refuse a call that has no result, so a call is sent back only with one. */
  get messages() {
    // The server's accumulator keeps what the page does not show, such as a vendor's signatures.
    const { tool_calls: calls, ...said } = this.recording.report?.answer.choices[0]?.message ?? this.#asShown();
    const kept = Object.fromEntries(Object.entries(said).filter(([, value]) => value !== null));
    if (!this.#answered) return [{ ...kept, content: said.content ?? "" }];
    const results = calls.map(({ id }, at) => ({ role: "tool", tool_call_id: id, content: this.#results[at].value }));
    return [{ ...kept, content: said.content, tool_calls: calls }, ...results];
  }

  #asShown() {
    const calls = [...this.message.calls.values()].map(({ id, name, arguments: { value } }) => ({
      id,
      type: "function",
      function: { name, arguments: value },
    }));
    return { role: "assistant", content: this.message.text.value, tool_calls: calls };
  }
}
