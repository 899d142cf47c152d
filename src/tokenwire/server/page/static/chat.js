// The conversation: sending, stopping, and giving back what the server did not take.

import { $, following, followThroughResizes, h, perFrame, say } from "./dom.js";
import { partsOf } from "./events.js";
import { Recording } from "./recording.js";
import { addExampleTool, requestFor } from "./settings.js";
import { Turn } from "./turn.js";
import { redrawWire, showOnWire } from "./wire.js";

const [prompt, transcript] = [$("prompt"), $("transcript")];
/** Each has an `element` and its `messages`. */
let turns = [];
let stopper = null;
let checked = Promise.resolve();
let busy = false;

function setBusy(now) {
  const buttonHadFocus = [$("send"), $("stop")].includes(document.activeElement);
  busy = now;
  $("send").hidden = now;
  $("stop").hidden = !now;
  if (buttonHadFocus) prompt.focus({ preventScroll: true });
}

function append(turn) {
  turns.push(turn);
  $("turns").append(turn.element);
  $("welcome").hidden = true;
  transcript.scrollTop = transcript.scrollHeight;
}

function showTurnOnWire(shown) {
  for (const turn of turns) turn.element.ariaCurrent = turn === shown ? "true" : null;
  showOnWire(shown.recording);
}

function userTurn(content) {
  const element = h("article.turn.user", {}, h("h3", {}, "You"), h("div.prose", { dir: "auto" }, content));
  return { element, messages: [{ role: "user", content }] };
}

/** Sends `text`, or without it the results of the last turn's calls. `overrides` hold for this request alone. */
async function send(text, overrides = {}) {
  if (busy) return;
  const [conversation, before, last] = [turns, turns.length, turns.at(-1)];
  let request;
  try {
    request = { ...requestFor([]), ...overrides };
  } catch (error) {
    return say($("chat-problem"), error.message);
  }
  say($("chat-problem"), null);
  setBusy(true);
  last?.close(!text);
  if (text) {
    append(userTurn(text));
    prompt.value = "";
  }
  prompt.focus({ preventScroll: true });
  const turn = await answer(request, conversation);
  setBusy(false);
  if (conversation !== turns) return;
  if (turn.recording.tokens.length || turn.recording.state === "complete") return finish(turn);

  // Nothing came, so the conversation goes back to how it was, and the user can fix the cause and send again.
  for (const taken of turns.splice(before)) taken.element.remove();
  $("welcome").hidden = turns.length > 0;
  last?.reopen();
  if (text) prompt.value = [text, prompt.value].filter(Boolean).join("\n");
  say($("chat-problem"), turn.recording.problem);
}

async function answer(request, conversation) {
  const { signal } = (stopper = new AbortController());
  // The last answer goes back as the server accumulated it, which may take a moment more.
  await Promise.race([checked, new Promise((resolve) => (signal.onabort = resolve))]);
  request.messages.push(...conversation.flatMap((turn) => turn.messages));
  const recording = new Recording(request);
  const turn = new Turn(recording);
  if (conversation !== turns) return turn;
  const draw = perFrame(() => following(transcript, () => turn.message.draw()));
  append(turn);
  showTurnOnWire(turn);
  await recording.run(signal, (delta) => {
    turn.message.add(partsOf(delta));
    draw();
  });
  redrawWire();
  checked = recording.check().then(redrawWire);
  return turn;
}

function finish(turn) {
  const onShowWire = () => {
    showTurnOnWire(turn);
    $("wire").scrollIntoView({ block: "nearest" });
  };
  following(transcript, () => turn.end({ onResults: () => send(null), onShowWire }));
  // Once, at the end: a screen reader cannot keep up with tokens.
  $("announcer").textContent = turn.recording.problem ?? turn.ending ?? turn.message.text.value.slice(0, 2000);
  if (document.activeElement === prompt && !prompt.value) turn.firstResult?.focus();
}

function withExampleTool(then) {
  try {
    addExampleTool();
    then?.();
  } catch (error) {
    say($("chat-problem"), error.message);
  }
}

followThroughResizes(transcript);
$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (prompt.value.trim()) send(prompt.value);
};
$("stop").onclick = () => stopper?.abort();
$("new-chat").onclick = () => {
  stopper?.abort();
  turns = [];
  $("turns").replaceChildren();
  $("welcome").hidden = false;
  say($("chat-problem"), null);
  showOnWire(null);
  prompt.focus();
};
$("example-tool").onclick = () => withExampleTool();
$("try-question").onclick = () => send("Why is the sky blue?");
// The call is forced, because a small model seldom calls of its own accord.
$("try-tool").onclick = () =>
  withExampleTool(() => send("What is the weather in Paris?", { tool_choice: "required" }));

addEventListener("keydown", (event) => {
  if (event.isComposing || $("chat-view").hidden || $("key-dialog").open) return;
  if (event.key === "Escape") stopper?.abort();
  if (event.key === "Enter" && !event.shiftKey && event.target.matches("#prompt, .results textarea:read-write")) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});
