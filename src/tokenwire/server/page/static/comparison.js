// The repaired stream beside the original, a page at a time.

import { differences } from "./align.js";
import { $, clip, h, whole } from "./dom.js";

const PAGE_ROWS = 100;
const SHOWN_LENGTH = 3000;
const [view, table, onlyChanged] = [$("comparison"), $("comparison").querySelector("table"), $("only-changed")];
let all = [];
let listed = [];
let page = 0;

/** Takes the rows of `align`, or null to show none. */
export function showComparison(rows) {
  all = rows ?? [];
  const changed = all.filter((row) => row.changed).length;
  view.querySelector(".empty").hidden = Boolean(rows);
  table.hidden = !rows;
  const tally = changed ? `${whole(changed)} of ${whole(all.length)} changed` : "No event changed";
  $("differences").textContent = rows ? tally : "";
  onlyChanged.disabled = !changed;
  onlyChanged.checked &&= changed > 0;
  filter();
}

export function showEvent(number) {
  // A fault of the stream's end may be placed after its last event.
  const wanted = all.findLast((row) => row.original?.number <= number) ?? all[0];
  if (!wanted.changed) onlyChanged.checked = false;
  filter();
  const index = listed.indexOf(wanted);
  turnTo(Math.floor(index / PAGE_ROWS));
  const row = Object.assign(table.tBodies[0].rows[index % PAGE_ROWS], { tabIndex: -1, ariaCurrent: true });
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

function filter() {
  listed = onlyChanged.checked ? all.filter((row) => row.changed) : all;
  turnTo(0);
}

function turnTo(wanted) {
  const last = Math.max(0, Math.ceil(listed.length / PAGE_ROWS) - 1);
  page = Math.max(0, Math.min(wanted, last));
  const start = page * PAGE_ROWS;
  const rows = listed.slice(start, start + PAGE_ROWS);
  table.tBodies[0].replaceChildren(...rows.map(tableRow));
  view.scrollTop = 0;
  $("pager").hidden = !last;
  $("page-range").textContent = `${whole(start + 1)}–${whole(start + rows.length)} of ${whole(listed.length)}`;
  // Not `disabled`, which would take the focus from a keyboard that has reached the end.
  $("first-page").ariaDisabled = $("previous-page").ariaDisabled = page === 0;
  $("last-page").ariaDisabled = $("next-page").ariaDisabled = page === last;
}

function tableRow({ original, repaired, changed }) {
  const texts = [original, repaired].map((event) => clip(event?.raw ?? "", SHOWN_LENGTH));
  const sides = changed ? differences(...texts) : texts.map((text) => [[text, false]]);
  const cell = (runs, tag) => h(`td.${tag}`, {}, ...runs.map(([text, differs]) => (differs ? h(tag, {}, text) : text)));
  const number = h("th", { scope: "row" }, original?.number && String(original.number));
  return h(changed ? "tr.changed" : "tr", {}, number, cell(sides[0], "del"), cell(sides[1], "ins"));
}

onlyChanged.onchange = filter;
$("first-page").onclick = () => turnTo(0);
$("previous-page").onclick = () => turnTo(page - 1);
$("next-page").onclick = () => turnTo(page + 1);
$("last-page").onclick = () => turnTo(Infinity);
