// The form in which the user plays the tools: a field under each call.

import { h } from "./dom.js";

const LEFT_OUT = "Not answered. This call is left out of the conversation.";

export class Results {
  #fields = [];
  #notes = [];
  #submit;

  /** Puts the message, which has been drawn, inside the form. */
  constructor(message, values, onSubmit) {
    for (const call of message.calls.values()) {
      const value = values[this.#fields.length] ?? "";
      this.#fields.push(h("textarea.code", { rows: 1, value, ariaLabel: `Result of ${call.name}` }));
      this.#notes.push(h("p.left-out", {}, LEFT_OUT));
      call.element.append(this.#fields.at(-1), this.#notes.at(-1));
    }
    this.#submit = h("button.primary", {}, this.#fields.length > 1 ? "Send results" : "Send result");
    const form = h("form.results", {});
    message.element.replaceWith(form);
    form.append(message.element, this.#submit);
    form.onsubmit = (event) => {
      event.preventDefault();
      // Enter goes on to a field that is empty. Only the button sends an empty result.
      const empty = this.#fields.find((field) => !field.value);
      if (empty && !event.submitter) empty.focus();
      else onSubmit();
    };
    this.show("open");
  }

  get values() {
    return this.#fields.map((field) => field.value);
  }

  focus() {
    this.#fields[0].focus();
  }

  /** `state` is "open", "sent" or "skipped". */
  show(state) {
    this.state = state;
    const placeholder = state === "open" ? "Type its result" : "An empty result";
    for (const field of this.#fields) {
      Object.assign(field, { placeholder, readOnly: state !== "open", hidden: state === "skipped" });
    }
    for (const note of this.#notes) note.hidden = state !== "skipped";
    this.#submit.hidden = state !== "open";
  }
}
