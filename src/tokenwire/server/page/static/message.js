// What a model said: its reasoning, text and tool calls, growing as the pieces come.

import { h } from "./dom.js";
import { GrowingText } from "./growing-text.js";

export class Message {
  reasoning = new GrowingText("div.prose");
  calls = new Map();
  #thinking = h(
    "details.thinking",
    { open: true, hidden: true },
    h("summary", {}, "Reasoning"),
    this.reasoning.element,
  );

  /** `text` shows the answer itself: a `GrowingText`, or a `GrowingMarkdown`. */
  constructor(text = new GrowingText("div.prose.content")) {
    this.text = text;
    this.element = h("div.message", {}, this.#thinking, text.element);
  }

  /** Takes what `partsOf` gives. Nothing shows until `draw`. */
  add({ reasoning, text, calls }) {
    this.reasoning.add(reasoning);
    this.text.add(text);
    for (const { index, id, name, arguments: piece } of calls) {
      if (!this.calls.has(index)) this.calls.set(index, { id, name, arguments: new GrowingText("div.arguments") });
      this.calls.get(index).arguments.add(piece);
    }
  }

  draw() {
    this.#thinking.hidden = !this.reasoning.value;
    this.reasoning.draw();
    this.text.draw();
    for (const call of this.calls.values()) {
      call.element ??= this.element.appendChild(card(call));
      call.arguments.draw();
    }
  }

  /** As the API writes a message. */
  toJSON() {
    const calls = [...this.calls.values()].map(({ id, name, arguments: { value } }) => ({
      id,
      type: "function",
      function: { name, arguments: value },
    }));
    const reasoning = this.reasoning.value || null;
    return { role: "assistant", content: this.text.value, reasoning_content: reasoning, tool_calls: calls };
  }
}

function card({ id, name, arguments: { element } }) {
  return h("div.call", {}, h("div.call-head", {}, h("b", {}, name), h("span", { title: id }, id)), element);
}
