// The list of events. Only the rows in view exist, so its length costs nothing.

import { h, whole } from "./dom.js";
import { TOKEN_KINDS } from "./events.js";
import { Follower } from "./follower.js";

const ROW_HEIGHT = 22; // As `.event` in wire.css.
const SPARE_ROWS = 8;

export class EventList {
  #rows = [];
  #index = -1;
  #follower;
  #elements = new Map();

  /** `onChange` must lead to a `draw`. */
  constructor(scroller, onChange) {
    this.scroller = scroller;
    this.sheet = scroller.firstElementChild;
    this.onChange = onChange;
    scroller.onscroll = onChange;
    scroller.onkeydown = (event) => this.#key(event);
    this.#follower = new Follower(scroller);
    new ResizeObserver(onChange).observe(scroller);
  }

  get selected() {
    return this.#rows[this.#index];
  }

  show(rows, { follow }) {
    [this.#rows, this.#index] = [rows, -1];
    this.#elements.clear();
    this.sheet.replaceChildren();
    this.#follower.goTo(follow ? undefined : 0);
  }

  select(index) {
    const { scroller } = this;
    this.#index = Math.max(0, Math.min(index, this.#rows.length - 1));
    const top = this.#index * ROW_HEIGHT;
    this.#follower.goTo(Math.min(top, Math.max(scroller.scrollTop, top + ROW_HEIGHT - scroller.clientHeight)));
    this.onChange();
  }

  draw() {
    const { scroller, sheet } = this;
    this.#follower.after(() => (sheet.style.height = `${this.#rows.length * ROW_HEIGHT}px`));

    const first = Math.max(0, Math.floor(scroller.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(this.#rows.length, first + Math.ceil(scroller.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    for (const [index, element] of this.#elements) {
      if (index >= first && index < end) continue;
      element.remove();
      this.#elements.delete(index);
    }
    for (let index = end - 1; index >= first; index--) {
      if (!this.#elements.has(index)) {
        this.#elements.set(index, sheet.insertBefore(this.#row(index), this.#elements.get(index + 1) ?? null));
      }
      Object.assign(this.#elements.get(index), { ariaSelected: index === this.#index, ariaSetSize: this.#rows.length });
    }
    scroller.setAttribute("aria-activedescendant", this.#elements.get(this.#index)?.id ?? "");
  }

  #row(index) {
    const { number, time, kind, text, raw } = this.#rows[index];
    const gist = TOKEN_KINDS.includes(kind) ? JSON.stringify(text.slice(0, 200)) : text.slice(0, 200);
    // Every chunk starts with the same envelope, so a row starts at what differs.
    const news = Math.max(raw.indexOf('"choices":[]') < 0 ? raw.indexOf('"delta":') : raw.indexOf('"usage":'), 0);
    const rest = number || !text ? (news ? "…" : "") + raw.slice(news, news + 240) : "";
    const row = h(
      "div.event",
      { id: `event-${index}`, role: "option", ariaPosInSet: index + 1, onclick: () => this.select(index) },
      h("span", {}, number && String(number)),
      h("span", {}, whole(time)),
      h(`span.kind.${kind}`, {}, kind),
      h("span", {}, gist && h("bdi", {}, gist), h("span", {}, rest)),
    );
    row.style.top = `${index * ROW_HEIGHT}px`;
    return row;
  }

  #key(event) {
    const page = Math.floor(this.scroller.clientHeight / ROW_HEIGHT);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    if (!(event.key in steps)) return;
    event.preventDefault();
    const from = this.#index < 0 ? Math.ceil(this.scroller.scrollTop / ROW_HEIGHT) - 1 : this.#index;
    this.select(from + steps[event.key]);
  }
}
