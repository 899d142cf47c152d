// Markdown that arrives in pieces, shown in time that is linear in its length.
//
// A block is settled once the next has surely begun, and is never parsed again. The rest is the tail. A short tail is
// parsed at each draw. A long one, such as a whole file in a code block, is parsed again only when it has grown by a
// fixed share, and what comes in between shows as plain text.

import { h } from "./dom.js";
import { GrowingText } from "./growing-text.js";
import { parseBlocks, renderBlock } from "./markdown.js";

const SHORT_TAIL = 4000;
const GROWTH = 1.1;
const LINE_END = /\r\n|\r(?!$)|\n/g;

export class GrowingMarkdown {
  value = "";
  element = h("div.prose.content.markdown", { hidden: true });
  #tail = "";
  #tailElements = [];
  #unshown = "";
  #parsedLength = 0;
  #plain = null;
  /** The marker of the code block in which the tail ends. */
  #fence = null;
  /** The start of the tail's unfinished line. */
  #lastLine = "";
  #hasReferences = false;

  add(text) {
    this.value += text;
    this.#unshown += text;
  }

  draw() {
    const text = this.#unshown;
    if (!text) return;
    this.#unshown = "";
    this.#tail += text;
    this.element.hidden = false;
    const { length } = this.#tail;
    const due = length <= SHORT_TAIL || length >= this.#parsedLength * GROWTH;
    if (due || this.#closesFence(text)) this.#parseTail();
    else this.#showPlain(text);
  }

  /** No more will come. */
  end() {
    this.draw();
    if (this.#plain) this.#parseTail();
    // A link's definition may be in any other block.
    if (this.#hasReferences) this.element.replaceChildren(...parseBlocks(this.value, {}).map(renderBlock));
  }

  /** What follows a code block should not wait inside it. */
  #closesFence(text) {
    if (!this.#fence) return false;
    const lines = (this.#lastLine + text).split("\n");
    this.#lastLine = lines.pop().slice(0, this.#fence.length + 1);
    return lines.includes(this.#fence);
  }

  #parseTail() {
    const env = {};
    const blocks = parseBlocks(this.#tail, env);
    this.#hasReferences ||= Boolean(env.references);
    this.#plain?.element.remove();
    this.#plain = null;
    const elements = blocks.map((block, index) => this.#place(renderBlock(block), this.#tailElements[index]));
    for (const left of this.#tailElements.slice(blocks.length)) left.remove();

    // A block has surely begun once two of its lines are whole: the second decides whether the first heads a table.
    const starts = [0, ...Array.from(this.#tail.matchAll(LINE_END), (end) => end.index + end[0].length)];
    const first = blocks.findLastIndex((block) => block.line + 2 < starts.length);
    this.#lastLine = this.#tail.slice(starts.at(-1));
    if (first > 0) this.#tail = this.#tail.slice(starts[blocks[first].line]);
    this.#tailElements = elements.slice(Math.max(first, 0));
    this.#parsedLength = this.#tail.length;
    this.#fence = blocks.at(-1)?.tokens[0].type === "fence" ? blocks.at(-1).tokens[0].markup : null;
  }

  /** An element that has not changed stays, and so does a selection or a click in it. */
  #place(element, old) {
    if (!old) return this.element.appendChild(element);
    if (old.isEqualNode(element)) return old;
    old.replaceWith(element);
    return element;
  }

  #showPlain(text) {
    if (!this.#plain) {
      this.#plain = new GrowingText("span.plain");
      (this.#fence ? this.#tailElements.at(-1).querySelector("code") : this.element).append(this.#plain.element);
    }
    this.#plain.add(text);
    this.#plain.draw();
  }
}
