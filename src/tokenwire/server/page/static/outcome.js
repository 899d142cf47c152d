// How an answer ended, in words for the user.

import { contextOf, listModels } from "./models.js";

export const PAGE_CLOSED = "Stopped when the page closed";
const FULL = "This conversation is full.";

/** `{events, ending, problem}`, as an `AssistantTurn` ends with. `signal` has the words for a stop as its reason. */
export async function outcomeOf(exchange, signal) {
  const ending = exchange.state === "stopped" ? signal.reason : await endingOf(exchange);
  return { events: exchange.events, problem: exchange.problem, ending };
}

async function endingOf({ finish, usage, request }) {
  if (finish === "content_filter") return "Ended by a content filter";
  if (finish !== "length") return null;
  // A local model's context is listed only once the model has loaded.
  if (usage && !contextOf(request.model)) await listModels();
  const context = contextOf(request.model);
  // Some servers keep the context's last place free.
  if (usage?.prompt_tokens + usage?.completion_tokens >= context - 1) return `${FULL} Start a new chat to go on.`;
  const byRequest = context || usage?.completion_tokens >= request.max_tokens || (request.max_tokens && !usage);
  return byRequest ? "Cut off at the token limit" : "Cut off. This conversation is full, or the server limits answers.";
}

/** Why a request got no answer. `report` is the checker's. */
export function failureOf({ problem, request }, report) {
  // A first message that does not fit is too long by itself, as the server's words say.
  const hasHistory = request.messages.some(({ role }) => role === "assistant");
  if (!(report?.overflow && hasHistory)) return problem;
  return `${FULL} Start a new chat${request.max_tokens ? ", or lower Max tokens" : " to go on"}.`;
}
