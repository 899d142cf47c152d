// One stream beside another that was made of it, a page at a time.

import { differences } from "./align.js";
import { clip, h, whole } from "./dom.js";

const PAGE_ROWS = 100;
const SHOWN_LENGTH = 3000;

export class Comparison {
  #all = [];
  #listed = [];
  #page = 0;
  #titles = [];
  #table = h("table.comparison", { hidden: true }, h("thead"), h("tbody"));
  #range = h("span.state");
  #buttons = Object.entries({ First: -Infinity, Previous: -1, Next: 1, Last: Infinity }).map(([name, step]) =>
    h("button.quiet", { onclick: () => this.#turnTo(this.#page + step) }, name),
  );
  #pager = h("div.bar.pager", { hidden: true }, this.#range, ...this.#buttons);

  /** `pane` has a bar with a tally and a checkbox, and a scroller that the table is added to. */
  constructor(pane) {
    [this.scroller, this.tally] = [pane.querySelector(".scroller"), pane.querySelector(".tally")];
    this.onlyChanged = pane.querySelector(".check input");
    this.onlyChanged.onchange = () => this.#filter();
    this.scroller.append(this.#table);
    pane.append(this.#pager);
  }

  /** Takes the rows of `align`, or null. One title makes one column. Streams in two APIs are not `comparable`. */
  show(rows, { titles = [], comparable = titles.length > 1 } = {}) {
    this.#all = comparable ? (rows ?? []) : (rows ?? []).map((row) => ({ ...row, changed: false }));
    this.#titles = titles;
    const changed = this.#all.filter((row) => row.changed).length;
    this.#table.hidden = !rows;
    this.#table.classList.toggle("comparable", comparable);
    this.#table.tHead.replaceChildren(h("tr", {}, ...["#", ...titles].map((title) => h("th", {}, title))));
    const tally = changed ? `${whole(changed)} of ${whole(this.#all.length)} changed` : "No event changed";
    this.tally.textContent = rows && comparable ? tally : "";
    this.onlyChanged.disabled = !changed;
    this.onlyChanged.checked &&= changed > 0;
    this.#filter();
  }

  showEvent(number) {
    // A fault of the stream's end may be placed after its last event.
    const wanted = this.#all.findLast((row) => row.original?.number <= number) ?? this.#all[0];
    if (!wanted) return;
    if (!wanted.changed) this.onlyChanged.checked = false;
    this.#filter();
    const index = this.#listed.indexOf(wanted);
    this.#turnTo(Math.floor(index / PAGE_ROWS));
    const row = Object.assign(this.#table.tBodies[0].rows[index % PAGE_ROWS], { tabIndex: -1, ariaCurrent: true });
    row.focus({ preventScroll: true });
    row.scrollIntoView({ block: "center" });
  }

  #filter() {
    this.#listed = this.onlyChanged.checked ? this.#all.filter((row) => row.changed) : this.#all;
    this.#turnTo(0);
  }

  #turnTo(wanted) {
    const last = Math.max(0, Math.ceil(this.#listed.length / PAGE_ROWS) - 1);
    const page = (this.#page = Math.max(0, Math.min(wanted, last)));
    const start = page * PAGE_ROWS;
    const rows = this.#listed.slice(start, start + PAGE_ROWS);
    this.#table.tBodies[0].replaceChildren(...rows.map((row) => tableRow(row, this.#titles)));
    this.#pager.hidden = !last;
    this.#range.textContent = `${whole(start + 1)}–${whole(start + rows.length)} of ${whole(this.#listed.length)}`;
    // Not `disabled`, which would take the focus from a keyboard that has reached the end.
    this.#buttons.forEach((button, index) => (button.ariaDisabled = page === (index < 2 ? 0 : last)));
    // On a phone it is the whole page that scrolls.
    const [table, scroller] = [this.#table, this.scroller].map((element) => element.getBoundingClientRect().top);
    if (table < Math.max(scroller, 0)) this.#table.scrollIntoView();
  }
}

function tableRow({ original, repaired, changed, continued }, titles) {
  const texts = [original, repaired].map((event) => clip(event?.raw ?? "", SHOWN_LENGTH));
  const sides = changed ? differences(...texts) : texts.map((text) => [[text, false]]);
  const cells = titles.map((title, side) => {
    const tag = ["del", "ins"][side];
    const cell = h(`td.${tag}`, {}, ...sides[side].map(([text, differs]) => (differs ? h(tag, {}, text) : text)));
    cell.dataset.title = title;
    return cell;
  });
  const time = original?.number && original.time !== undefined && h("small", {}, `${whole(original.time)} ms`);
  const row = h("tr", {}, h("th", { scope: "row" }, original?.number && String(original.number), time), ...cells);
  row.classList.toggle("changed", changed);
  row.classList.toggle("continued", Boolean(continued));
  return row;
}
