// A stream's text as a list of events to show. Nothing here judges them: that is the server's checker.

import { list, parsed, string } from "./json.js";

export const TOKEN_KINDS = ["text", "reasoning", "tool"];

const DATA = /^\s*data:|(?<![a-z_-])data ?: ?(?=\{\s*"|\[DONE\])|^(?=\{(?! \[)|\[\s*(?:[{"]|$))/i;
const OPENS_AN_EVENT = /^data: ?(?:\{"|\[DONE\])/;

/** Calls `emit({number, raw, kind, text}, value)`. Data is numbered as the checker counts it, and other lines not. */
export class Splitter {
  events = 0;
  #rest = "";
  #open = null;

  constructor(emit) {
    this.emit = emit;
  }

  push(text) {
    const lines = text.split("\n");
    lines[0] = this.#rest + lines[0];
    this.#rest = lines.pop();
    for (const line of lines) this.#line(line);
  }

  end() {
    this.push("\n\n");
  }

  #line(line) {
    const blank = !line.trim();
    if (this.#open && (blank || OPENS_AN_EVENT.test(line))) {
      const data = this.#open.map((each) => each.replace(/^data:/, "")).join("\n");
      this.#data(this.#open.join("\n"), data, parsed(data));
    }
    if (this.#open) return this.#open.push(line);
    if (blank) return;
    const start = DATA.exec(line);
    if (!start) return this.emit({ raw: line, kind: line.startsWith(":") ? "comment" : "line", text: line });
    const data = line.slice(start.index + start[0].length).trim();
    const value = data === "[DONE]" ? undefined : parsed(data);
    if (value === undefined && data !== "[DONE]" && /^[{[]/.test(data)) this.#open = [line];
    else this.#data(line, data, value);
  }

  #data(raw, data, value) {
    this.#open = null;
    const [kind, text] = data === "[DONE]" ? ["done", ""] : gist(value);
    this.emit({ number: ++this.events, raw, kind, text }, value);
  }
}

export const argumentsText = (given) => (given && typeof given === "object" ? JSON.stringify(given) : string(given));

/** The parts of a delta, or of a whole message, that a reader sees. */
export function partsOf(delta) {
  const calls = list(delta?.tool_calls);
  const older = delta?.function_call ? [{ function: delta.function_call }] : [];
  return {
    reasoning: string(delta?.reasoning_content) || string(delta?.reasoning),
    text: string(delta?.content) + string(delta?.refusal),
    calls: [...calls, ...older].map((call, position) => ({
      index: call?.index ?? position,
      id: string(call?.id),
      name: string((call?.function ?? call?.custom)?.name),
      arguments: argumentsText(call?.function?.arguments ?? call?.custom?.input),
    })),
  };
}

/** All that an event says, in the order in which repair would put it into events of their own. */
export function saidIn({ kind, text }, chunk) {
  const choices = list(chunk?.choices).map((choice) => partsOf(choice?.delta ?? choice?.message));
  const said = choices.map((each) => each.reasoning + each.text + each.calls.map(nameAndArguments).join("")).join("");
  return said || (TOKEN_KINDS.includes(kind) ? text : "");
}

const nameAndArguments = (call) => call.name + call.arguments;

function gist(chunk) {
  if (chunk?.error) return ["error", string(chunk.error.message ?? chunk.error)];
  if (string(chunk?.type) && !chunk.choices) return typedGist(chunk);
  const choice = chunk?.choices?.[0];
  const { reasoning, text, calls } = partsOf(choice?.delta);
  if (text || string(choice?.text)) return ["text", text || choice.text];
  if (reasoning) return ["reasoning", reasoning];
  if (calls.length) return ["tool", nameAndArguments(calls[0])];
  if (string(choice?.finish_reason)) return ["finish", choice.finish_reason];
  if (string(choice?.delta?.role)) return ["role", choice.delta.role];
  return [chunk?.usage ? "usage" : "data", ""];
}

/** A Responses or Messages event, which its type describes. */
function typedGist({ type, delta, message }) {
  if (type === "error") return ["error", string(message)];
  if (/^response\.(completed|incomplete)$/.test(type)) return ["finish", type];
  const text = string(delta) || string(delta?.text ?? delta?.thinking ?? delta?.partial_json);
  if (!text) return ["data", type];
  const name = string(delta.type) || type;
  return [/reasoning|thinking/.test(name) ? "reasoning" : /call|json/.test(name) ? "tool" : "text", text];
}
