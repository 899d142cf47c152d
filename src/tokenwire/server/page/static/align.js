// Which event of a repaired stream goes beside which of the original, and what differs between two.

import { breathe } from "./dom.js";
import { saidIn, Splitter } from "./events.js";

const SLICE = 2 ** 16;
// Repair moves an event only a little, so looking no further keeps the work linear.
const LOOKAHEAD = 12;
const WORD = /\s*(?:"(?:[^"\\]|\\.)*"\s*:?|[\w.+-]+|\S)|\s+/g;
const MAX_COMPARISONS = 100_000;

async function eventsOf(reads, signal) {
  const events = [];
  let time;
  const splitter = new Splitter((event, chunk) => events.push({ ...event, time, said: saidIn(event, chunk) }));
  let [unrested, afterReturn] = [0, false];
  for (const read of reads) {
    const lines = read.text.slice(afterReturn && read.text[0] === "\n" ? 1 : 0).replace(/\r\n?/g, "\n");
    [time, afterReturn] = [read.time, read.text.endsWith("\r")];
    for (let start = 0; start < lines.length; start += SLICE) {
      const slice = lines.slice(start, start + SLICE);
      splitter.push(slice);
      if ((unrested += slice.length) < SLICE) continue;
      unrested = 0;
      await breathe();
      signal.throwIfAborted();
    }
  }
  splitter.end();
  return events;
}

/** Whether `repaired` is `original`, or the first of the events that it became. */
function alike(original, repaired) {
  if (!original || !repaired) return false;
  const [was, is] = [original.said, repaired.said];
  // Repair splits an event, joins a name that came in pieces, and drops the start of one that repeats itself.
  if (was || is) return Boolean(was && is) && (was.startsWith(is) || is.startsWith(was) || was.endsWith(is));
  // It may rename a finish or reword an error, and it is still the same event.
  const { kind, text } = original;
  return kind === repaired.kind && (text === repaired.text || kind === "finish" || kind === "error");
}

/** How many events to pass on each side to reach two that say the same. */
function nextMatch(left, right, i, j) {
  for (let distance = 0; distance <= LOOKAHEAD; distance++) {
    for (let passed = 0; passed <= distance; passed++) {
      if (alike(left[i + passed], right[j + distance - passed])) return [passed, distance - passed];
    }
  }
  return null;
}

/**
 * Rows of `{original, repaired, changed, continued}`, from two lists of reads, each `{text, time}`.
 * Either side may be missing. A row is `continued` if it holds more of what the original above it said.
 */
export async function align(originalReads, repairedReads, signal) {
  const [left, right] = [await eventsOf(originalReads, signal), await eventsOf(repairedReads, signal)];
  const rows = [];
  let unplaced = "";
  for (let i = 0, j = 0; i < left.length || j < right.length;) {
    const continued = Boolean(right[j]?.said) && unplaced.startsWith(right[j].said);
    const [a, b] = continued ? [0, 1] : (nextMatch(left, right, i, j) ?? [0, 0]);
    // A line that is no event never becomes one.
    const dropped = !continued && left[i] && !left[i].number && !alike(left[i], right[j]);
    const original = a || !b || dropped ? left[i++] : undefined;
    const repaired = (b || !a) && !dropped ? right[j++] : undefined;
    const said = continued ? unplaced : (original?.said ?? "");
    unplaced = repaired && said.startsWith(repaired.said) ? said.slice(repaired.said.length) : "";
    const changed = original?.raw !== repaired?.raw;
    if (rows.push({ original, repaired, changed, continued }) % 2000 === 0) await breathe();
  }
  return rows;
}

/** Both texts as runs of `[text, differs]`, by their longest common sequence of JSON words. */
export function differences(...texts) {
  const words = texts.map((text) => text.match(WORD) ?? []);
  const [a, b] = words.map((side) => side.map((word) => word.trim()));
  const shared = [new Set(), new Set()];
  const share = (i, j) => [i, j].forEach((index, side) => shared[side].add(index));
  let [start, endA, endB] = [0, a.length, b.length];
  for (; start < Math.min(endA, endB) && a[start] === b[start]; start++) share(start, start);
  while (start < Math.min(endA, endB) && a[endA - 1] === b[endB - 1]) share(--endA, --endB);

  const [height, width] = [endA - start, endB - start];
  if (height * width <= MAX_COMPARISONS) {
    const common = Array.from({ length: height + 1 }, () => new Uint16Array(width + 1));
    const same = (i, j) => a[start + i] === b[start + j];
    for (let i = height - 1; i >= 0; i--) {
      for (let j = width - 1; j >= 0; j--) {
        common[i][j] = same(i, j) ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
      }
    }
    for (let i = 0, j = 0; i < height && j < width;) {
      if (same(i, j)) share(start + i++, start + j++);
      else if (common[i + 1][j] >= common[i][j + 1]) i++;
      else j++;
    }
  }
  return words.map((side, index) => runs(side, shared[index]));
}

function runs(words, shared) {
  const joined = [];
  words.forEach((word, index) => {
    const differs = !shared.has(index);
    if (joined.at(-1)?.[1] === differs) joined.at(-1)[0] += word;
    else joined.push([word, differs]);
  });
  return joined;
}
