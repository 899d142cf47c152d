// A whole answer of any API as a list of choices to show. A response or a message is one choice.

import { argumentsText, partsOf } from "./events.js";
import { list, string } from "./json.js";

const CALLS = /^(function_call|custom_tool_call|mcp_call|(\w+_)?tool_use)$/;

/** Each is what `partsOf` gives, with `index`, `finish`, and the types of any `others` that it holds. */
export function choicesOf(answer) {
  if (answer.choices) {
    return answer.choices.map(({ index, message, text, finish_reason: finish }) => {
      return { index, finish, others: [], ...partsOf(message ?? { content: text }) };
    });
  }
  const status = answer.status !== "in_progress" && answer.status;
  const finish = answer.stop_reason ?? [status, answer.incomplete_details?.reason].filter(Boolean).join(", ");
  return [{ index: 0, finish, ...sorted(answer.output ?? answer.content ?? []) }];
}

const textOf = (parts) =>
  list(parts)
    .map((part) => string(part?.text ?? part?.refusal))
    .join("\n\n");

/** A response's items or a message's blocks, by kind. */
function sorted(entries) {
  const [reasoning, text, calls, others] = [[], [], [], []];
  for (const entry of entries) {
    if (entry.type === "text") text.push(string(entry.text));
    else if (entry.type === "message") text.push(text.length ? "\n\n" : "", textOf(entry.content));
    else if (entry.type === "thinking") reasoning.push(string(entry.thinking));
    else if (entry.type === "reasoning") reasoning.push(textOf(entry.content) || textOf(entry.summary));
    else if (CALLS.test(entry.type)) calls.push({ index: calls.length, ...callOf(entry) });
    else others.push(String(entry.type));
  }
  return { reasoning: reasoning.filter(Boolean).join("\n\n"), text: text.join(""), calls, others };
}

function callOf({ id, call_id: callId, name, input, arguments: given = input ?? "" }) {
  return { id: string(callId ?? id), name: string(name), arguments: argumentsText(given) };
}
