// The settings, and the request that they make of a conversation.

import { $, h } from "./dom.js";
import { list, parsed, parseJson, string } from "./json.js";
import { chosenModel } from "./models.js";
import { recall, remember } from "./store.js";

const EXAMPLE_TOOL = {
  type: "function",
  function: {
    name: "get_weather",
    description: "Get the current weather in a city.",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  },
};
const FIELDS = ["system", "temperature", "max-tokens", "tool-choice", "tools"].map($);

function showSettings(shown) {
  $("settings").hidden = !shown;
  $("settings-button").ariaExpanded = shown;
}

/** An error for the user, who is taken to the field at fault. */
function mistake(field, message) {
  if (field.form) showSettings(true);
  field.focus();
  return new Error(message);
}

function readTools() {
  let tools;
  try {
    tools = parseJson($("tools").value.trim() || "[]");
  } catch (error) {
    throw mistake($("tools"), `The tools are not valid JSON. ${error.message}`);
  }
  if (!Array.isArray(tools)) throw mistake($("tools"), "The tools must be a JSON list.");
  return tools;
}

function readNumber(field) {
  if (!field.validity.valid) throw mistake(field, `${field.labels[0].textContent.trim()}: ${field.validationMessage}`);
  return field.value === "" ? undefined : field.valueAsNumber;
}

export function addExampleTool() {
  const tools = readTools();
  if (tools.some((tool) => tool?.function?.name === EXAMPLE_TOOL.function.name)) return;
  $("tools").value = JSON.stringify([...tools, EXAMPLE_TOOL], null, 2);
  changed();
}

function removeTools() {
  [$("tools").value, $("tool-choice").value] = ["", "auto"];
  changed();
  $("prompt").focus();
}

function changed() {
  remember("settings", Object.fromEntries(FIELDS.map((field) => [field.id, field.value])));
  showInUse();
}

/** The settings may be folded away, and they outlast a chat. Tools change an answer most, so they are named. */
function showInUse() {
  const marked = FIELDS.some((field) => field !== $("tool-choice") && field.value.trim());
  $("settings-button").classList.toggle("marked", marked);
  const names = list(parsed($("tools").value)).map((tool) => string((tool?.function ?? tool?.custom ?? tool)?.name));
  const choice = { required: "a call is required", none: "no call is allowed" }[$("tool-choice").value];
  $("tools-in-use").hidden = !names.length;
  $("tool-names").replaceChildren(h("b", {}, names.join(", ")), choice ? ` · ${choice}` : "");
}

/** Its `messages` hold only the system prompt. `withResults`: it will carry the results of calls. */
export function newRequest({ withResults }) {
  const model = chosenModel().id;
  if (!model) throw mistake($("model-name"), "Name a model first.");
  const [system, tools, choice] = [$("system").value, readTools(), $("tool-choice").value];
  if (choice === "required" && !tools.length) throw mistake($("tools"), "The tool choice “required” needs a tool.");
  // A model that must call again after each result can never answer.
  const free = choice === "auto" || (choice === "required" && withResults);
  return {
    model,
    messages: system.trim() ? [{ role: "system", content: system }] : [],
    temperature: readNumber($("temperature")),
    max_tokens: readNumber($("max-tokens")),
    ...(tools.length && { tools, tool_choice: free ? undefined : choice }),
    stream: true,
    stream_options: { include_usage: true },
  };
}

$("settings-button").onclick = () => showSettings($("settings").hidden);
$("settings").onsubmit = (event) => event.preventDefault();
$("settings").oninput = changed;
$("remove-tools").onclick = removeTools;
recall("settings", (saved) => {
  for (const field of FIELDS) field.value = string(saved[field.id]);
  $("tool-choice").value ||= "auto";
  showInUse();
});
