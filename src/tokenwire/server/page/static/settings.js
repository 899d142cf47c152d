// The model and the settings, and the request that they make of a conversation.

import { json } from "./api.js";
import { $, h, say } from "./dom.js";
import { askForKey } from "./key.js";

const EXAMPLE_TOOL = {
  type: "function",
  function: {
    name: "get_weather",
    description: "Get the current weather in a city.",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
  },
};

export async function listModels() {
  let names = [];
  let note = null;
  try {
    const listed = (await json("v1/models"))?.data;
    names = Array.isArray(listed) ? listed.map((model) => model?.id).filter((id) => id && typeof id === "string") : [];
    if (!names.length) note = "The server lists no models, so type a name.";
  } catch (error) {
    note = `The models could not be listed, so type a name. ${error.message}`;
  }
  const chosen = $("model").value;
  const options = names.map((name) => h("option", { value: name, selected: name === chosen }, name));
  $("model").replaceChildren(...options, h("option", { value: "" }, "Another…"));
  $("model").hidden = !names.length;
  $("model-label").htmlFor = names.length ? "model" : "model-name";
  $("model-name").hidden = Boolean($("model").value);
  say($("models-note"), note);
}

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
    tools = JSON.parse($("tools").value.trim() || "[]");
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
  markSettings();
}

/** The settings may be folded away, and these two change every answer. */
function markSettings() {
  $("settings-button").classList.toggle(
    "marked",
    [$("tools"), $("system")].some((field) => field.value.trim()),
  );
}

export function requestFor(messages) {
  const model = $("model").value || $("model-name").value.trim();
  if (!model) throw mistake($("model-name"), "Name a model first.");
  const [system, tools, choice] = [$("system").value, readTools(), $("tool-choice").value];
  if (choice === "required" && !tools.length) throw mistake($("tools"), "The tool choice “required” needs a tool.");
  return {
    model,
    messages: system.trim() ? [{ role: "system", content: system }, ...messages] : messages,
    temperature: readNumber($("temperature")),
    max_tokens: readNumber($("max-tokens")),
    ...(tools.length && { tools, tool_choice: choice === "auto" ? undefined : choice }),
    stream: true,
    stream_options: { include_usage: true },
  };
}

$("settings-button").onclick = () => showSettings($("settings").hidden);
$("settings").onsubmit = (event) => event.preventDefault();
$("settings").oninput = markSettings;
$("model").onchange = () => ($("model-name").hidden = Boolean($("model").value));
$("key-button").onclick = async () => (await askForKey("The key to send to this server.")) && listModels();
