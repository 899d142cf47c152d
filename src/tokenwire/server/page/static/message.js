// What a model said: its reasoning, text and tool calls, growing as the pieces come.

import { h } from "./dom.js";

// Text goes into a new block at the first line break past this length, so that only the last block is laid out again.
const BLOCK_LENGTH = 4000;

/** Where in `text` a block that has `length` so far should end, or 0. A paragraph without end is cut too. */
function blockEnd(text, length) {
  const lineEnd = text.indexOf("\n", BLOCK_LENGTH - length) + 1;
  return lineEnd || (length > 2 * BLOCK_LENGTH ? text.indexOf(" ") + 1 || text.length : 0);
}

class GrowingText {
  value = "";
  #unshown = "";
  #node = null;

  constructor(selector) {
    this.element = h(selector, { hidden: true });
  }

  add(text) {
    this.value += text;
    this.#unshown += text;
  }

  draw() {
    let text = this.#unshown;
    this.#unshown = "";
    while (text) {
      this.element.hidden = false;
      this.#node ??= this.element.appendChild(h("span.block", { dir: "auto" })).appendChild(new Text());
      const end = blockEnd(text, this.#node.length);
      this.#node.appendData(end ? text.slice(0, end) : text);
      if (!end) break;
      [text, this.#node] = [text.slice(end), null];
    }
  }
}

export class Message {
  reasoning = new GrowingText("div.prose");
  text = new GrowingText("div.prose.content");
  calls = new Map();
  #thinking = h(
    "details.thinking",
    { open: true, hidden: true },
    h("summary", {}, "Reasoning"),
    this.reasoning.element,
  );
  element = h("div.message", {}, this.#thinking, this.text.element);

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
}

function card({ id, name, arguments: { element } }) {
  return h("div.call", {}, h("div.call-head", {}, h("b", {}, name), h("span", { title: id }, id)), element);
}
