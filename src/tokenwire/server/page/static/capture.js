// The capture view: a stream that is pasted, opened or dropped goes to the server, and its report is shown.

import { align } from "./align.js";
import { answerJson, showAnswer } from "./answer.js";
import { inspect } from "./api.js";
import { showComparison, showEvent } from "./comparison.js";
import { $, count, save, say } from "./dom.js";
import { EXAMPLE } from "./example.js";
import { showFindings } from "./findings.js";

// A text field with more than this is slow to lay out.
const EDITABLE_LENGTH = 200_000;
const field = $("capture-text");
const placeholder = field.placeholder;
/** A file or a long paste, which stands in for the field's text. */
let held = null;
let report = null;
let running = null;

function hold(file) {
  held = file;
  field.placeholder = file ? `${file.name}\n\nPaste or drop another to replace it` : placeholder;
  if (file) field.value = "";
}

function readRequest() {
  let request;
  try {
    request = JSON.parse($("capture-request").value.trim() || "null");
  } catch (error) {
    throw new Error(`The request is not valid JSON. ${error.message}`);
  }
  if (typeof request !== "object" || Array.isArray(request)) throw new Error("The request must be a JSON object.");
  return request;
}

/** Only for showing: the server gets the bytes. Unlike `Blob.text`, this heeds a UTF-16 file's BOM. */
function textOf(blob) {
  const reader = new FileReader();
  reader.readAsText(blob);
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
  });
}

async function run() {
  running?.abort();
  const { signal } = (running = new AbortController());
  const capture = held ?? new Blob([field.value]);
  show(null);
  say($("capture-problem"), null);
  $("capture-state").textContent = "Inspecting…";
  try {
    if (!capture.size) throw new Error(held ? `${held.name} is empty.` : "Paste a stream or open a file first.");
    const found = await inspect([capture], { request: readRequest() }, signal);
    const unreadable = found.findings.find((finding) => finding.rule === "unreadable");
    if (unreadable) throw new Error(unreadable.actual);
    const rows = await align(await textOf(capture), found.repaired, signal);
    signal.throwIfAborted();
    show(found, rows);
    const events = rows.findLast((row) => row.original?.number)?.original.number ?? 0;
    $("capture-state").textContent = `${count(events, "event")} · ${count(capture.size, "byte")}`;
  } catch (error) {
    if (signal.aborted) return;
    $("capture-state").textContent = "";
    say($("capture-problem"), error.message);
  }
}

function show(found, rows = null) {
  report = found;
  $("report").hidden = $("save-repaired").disabled = !found;
  showComparison(rows);
  if (!found) return;
  showFindings($("capture-findings"), found.findings, { onEvent: showEvent });
  showAnswer($("answer"), found);
}

function open(file) {
  if (!file) return;
  hold(file);
  run();
}

$("capture-form").onsubmit = (event) => {
  event.preventDefault();
  run();
};
field.oninput = (event) => {
  hold(null);
  if (event.inputType === "insertFromPaste") run();
};
field.onpaste = (event) => {
  const [[file], text] = [event.clipboardData.files, event.clipboardData.getData("text/plain")];
  // Several lines are a new capture. After the last one's [DONE], they would not even be read.
  if (text.includes("\n")) field.select();
  if (!file && text.length <= EDITABLE_LENGTH) return;
  event.preventDefault();
  open(file ?? new File([text], "A long paste"));
};
$("example-capture").onclick = () => {
  hold(null);
  field.value = EXAMPLE;
  run();
};
$("open-capture").onclick = () => $("capture-file").click();
$("capture-file").onchange = ({ target }) => {
  open(target.files[0]);
  target.value = ""; // So that the same file can be opened again.
};
$("capture-view").ondragover = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
$("capture-view").ondrop = (event) => {
  if (event.dataTransfer.files.length) event.preventDefault();
  open(event.dataTransfer.files[0]);
};
$("save-repaired").onclick = () => save("repaired.sse", [report.repaired]);
$("save-answer").onclick = () => save("answer.json", [answerJson(report), "\n"]);
