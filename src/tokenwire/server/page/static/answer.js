// A capture's accumulated answer: as a reader would see it, and as JSON.

import { choicesOf } from "./choices.js";
import { clip, count, h } from "./dom.js";
import { Message } from "./message.js";

// The rest is in the saved JSON.
const [SHOWN_CHOICES, SHOWN_CALLS, SHOWN_LENGTH] = [16, 32, 50_000];

/** Returns the container. */
export function showAnswer(container, { answer, error }) {
  const choices = choicesOf(answer);
  const json = h("pre", { tabIndex: 0 });
  const ontoggle = () => (json.textContent ||= clip(answerJson({ answer, error })));
  const parts = [
    error && h("p.problem", {}, `The stream failed: ${clip(error.message, 1000)}`),
    ...choices.slice(0, SHOWN_CHOICES).map((choice) => choiceView(choice, choices.length)),
    more(choices.length - SHOWN_CHOICES, "more choice"),
    h("details", { ontoggle }, h("summary", {}, "JSON"), json),
  ];
  container.replaceChildren(...parts.filter(Boolean));
  return container;
}

/** As `tokenwire accumulate` prints it. */
export const answerJson = ({ answer, error }) => JSON.stringify({ ...answer, ...(error && { error }) }, null, 2);

const more = (number, noun) => number > 0 && h("p.hint", {}, `The JSON has ${count(number, noun)}.`);

function choiceView({ index, reasoning, text, calls, others, finish }, choices) {
  const length = Math.floor(SHOWN_LENGTH / Math.min(choices, SHOWN_CHOICES));
  const shortened = (call) => ({ ...call, arguments: clip(call.arguments, Math.floor(length / 10)) });
  const message = new Message();
  message.add({
    reasoning: clip(reasoning, length),
    text: clip(text, length),
    calls: calls.slice(0, SHOWN_CALLS).map(shortened),
  });
  message.draw();
  const footer = h("footer", {}, finish ? `Finish: ${finish}` : "No finish");
  const rest = others.length > 0 && h("p.hint", {}, `The JSON also has: ${clip([...new Set(others)].join(", "), 300)}`);
  const title = choices > 1 && h("h3", {}, `Choice ${index}`);
  return h("article.turn", {}, title, message.element, more(calls.length - SHOWN_CALLS, "more call"), rest, footer);
}
