// A capture's accumulated answer: as a reader would see it, and as JSON.

import { clip, count, h } from "./dom.js";
import { partsOf } from "./events.js";
import { Message } from "./message.js";

// The rest is in the saved JSON.
const [SHOWN_CHOICES, SHOWN_CALLS, SHOWN_LENGTH] = [16, 32, 50_000];

export function showAnswer(container, { answer, error }) {
  const { choices } = answer;
  const json = h("pre", { tabIndex: 0 });
  const ontoggle = () => (json.textContent ||= clip(answerJson({ answer, error })));
  const parts = [
    error && h("p.problem", {}, `The stream failed: ${clip(error.message, 1000)}`),
    ...choices.slice(0, SHOWN_CHOICES).map((choice) => choiceView(choice, choices.length)),
    more(choices.length - SHOWN_CHOICES, "more choice"),
    h("details", { ontoggle }, h("summary", {}, "JSON"), json),
  ];
  container.replaceChildren(...parts.filter(Boolean));
}

/** As `tokenwire accumulate` prints it. */
export const answerJson = ({ answer, error }) => JSON.stringify({ ...answer, ...(error && { error }) }, null, 2);

const more = (number, noun) => number > 0 && h("p.hint", {}, `The JSON has ${count(number, noun)}.`);

function choiceView(choice, choices) {
  const { reasoning, text, calls } = partsOf(choice.message ?? { content: choice.text });
  const length = Math.floor(SHOWN_LENGTH / Math.min(choices, SHOWN_CHOICES));
  const shortened = (call) => ({ ...call, arguments: clip(call.arguments, Math.floor(length / 10)) });
  const message = new Message();
  message.add({
    reasoning: clip(reasoning, length),
    text: clip(text, length),
    calls: calls.slice(0, SHOWN_CALLS).map(shortened),
  });
  message.draw();
  const finish = h("footer", {}, choice.finish_reason ? `Finish: ${choice.finish_reason}` : "No finish");
  const title = choices > 1 && h("h3", {}, `Choice ${choice.index}`);
  return h("article.turn", {}, title, message.element, more(calls.length - SHOWN_CALLS, "more call"), finish);
}
