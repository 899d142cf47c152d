// Plain text that arrives in pieces.

import { h } from "./dom.js";

// Text goes into a new block at the first line break past this length, so that only the last block is laid out again.
const BLOCK_LENGTH = 4000;

/** Where in `text` a block that has `length` so far should end, or 0. A paragraph without end is cut too. */
function blockEnd(text, length) {
  const lineEnd = text.indexOf("\n", BLOCK_LENGTH - length) + 1;
  return lineEnd || (length > 2 * BLOCK_LENGTH ? text.indexOf(" ") + 1 || text.length : 0);
}

export class GrowingText {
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
