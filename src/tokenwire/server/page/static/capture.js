// The capture view: a stream that is pasted, opened or dropped goes to the server, and its report is shown.

import { align } from "./align.js";
import { answerJson, showAnswer } from "./answer.js";
import { inspect } from "./api.js";
import { Comparison } from "./comparison.js";
import { $, count, onDroppedFiles, readBlob, save, say } from "./dom.js";
import { EXAMPLE } from "./example.js";
import { findingsView } from "./findings.js";
import { parseJson } from "./json.js";

// A text field with more than this is slow to lay out.
const EDITABLE_LENGTH = 200_000;
const [field, requestField] = [$("capture-text"), $("capture-request")];
const comparison = new Comparison($("repair"));
const placeholder = field.placeholder;
/** A file or a long paste, which stands in for the field's text. */
let held = null;
let report = null;
/** What `inputs` gave for the report. */
let inspected = [];
let running = null;

const inputs = () => [held ?? field.value, requestField.value.trim()];

function markInputs() {
  const stale = Boolean(report) && inputs().some((input, index) => input !== inspected[index]);
  $("stale").hidden = !stale;
  $("capture-view").classList.toggle("stale", stale);
  $("request-in-use").hidden = !requestField.value.trim();
}

function hold(file) {
  held = file;
  field.placeholder = file ? `${file.name}\n\nPaste or drop another to replace it` : placeholder;
  if (file) field.value = "";
}

function readRequest() {
  let request;
  try {
    request = parseJson(requestField.value.trim() || "null");
  } catch (error) {
    throw new Error(`The request is not valid JSON. ${error.message}`);
  }
  if (typeof request !== "object" || Array.isArray(request)) throw new Error("The request must be a JSON object.");
  return request;
}

async function run() {
  running?.abort();
  const { signal } = (running = new AbortController());
  const capture = held ?? new Blob([field.value]);
  inspected = inputs();
  show(null);
  say($("capture-problem"), null);
  $("capture-state").textContent = "Inspecting…";
  try {
    if (!capture.size) throw new Error(held ? `${held.name} is empty.` : "Paste a stream or open a file first.");
    const found = await inspect([capture], { request: readRequest() }, signal);
    const unreadable = found.findings.find((finding) => finding.rule === "unreadable");
    if (unreadable) throw new Error(unreadable.actual);
    // Only for showing: the server got the bytes. Unlike `Blob.text`, this heeds a UTF-16 file's BOM.
    const text = await readBlob(capture, "readAsText");
    const rows = await align([{ text }], [{ text: found.repaired }], signal);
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
  $("repair-empty").hidden = Boolean(found);
  comparison.show(rows, { titles: ["Original", "Repaired"] });
  markInputs();
  if (!found) return;
  const onEvent = (number) => comparison.showEvent(number);
  $("capture-findings").replaceChildren(...findingsView(found.findings, { onEvent }));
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
$("capture-form").oninput = markInputs;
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
onDroppedFiles($("capture-view"), ([file]) => open(file));
$("save-repaired").onclick = () => save("repaired.sse", [report.repaired]);
$("save-answer").onclick = () => save("answer.json", [answerJson(report), "\n"]);
