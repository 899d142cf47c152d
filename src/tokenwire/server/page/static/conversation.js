// The turns so far: on the page, in the store, and as a request's messages.

import { AssistantTurn } from "./assistant-turn.js";
import { $ } from "./dom.js";
import { recall, remember } from "./store.js";
import { UserTurn } from "./user-turn.js";

let turns = [];

export const allTurns = () => turns;
export const saveTurns = () => remember("conversation", turns);

export function setTurns(next) {
  show(next);
  saveTurns();
}

/** `actions` are those of an `AssistantTurn`. */
export function restoreTurns(actions) {
  const restore = (turn) => (turn.role === "user" ? UserTurn.restore(turn) : AssistantTurn.restore(turn, actions));
  recall("conversation", (saved) => show(saved.map(restore)));
}

function show(next) {
  for (const turn of turns) if (!next.includes(turn)) turn.element.remove();
  turns = next;
  turns.forEach(({ element, results }, index) => {
    if (!element.isConnected) $("turns").append(element);
    const follower = turns[index + 1];
    results?.show(!follower ? "open" : follower instanceof UserTurn ? "skipped" : "sent");
  });
  $("welcome").hidden = turns.length > 0;
}

export async function messagesOf(earlier) {
  await Promise.all(earlier.map((turn) => turn.ready));
  const messages = [];
  for (const message of earlier.flatMap((turn) => turn.messages)) {
    // An answer that is left out brings two of the user's messages together, which many chat templates refuse.
    const twice = message.role === "user" && messages.at(-1)?.role === "user";
    messages.push(twice ? { role: "user", content: joined(messages.pop().content, message.content) } : message);
  }
  return messages;
}

function joined(...contents) {
  if (contents.every((content) => typeof content === "string")) return contents.join("\n\n");
  return contents.flatMap((content) => (typeof content === "string" ? { type: "text", text: content } : content));
}
