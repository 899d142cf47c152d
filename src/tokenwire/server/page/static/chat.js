// The chat: sending, stopping, and giving back what the server did not take.

import { AssistantTurn } from "./assistant-turn.js";
import { draft, giveBack, setDraft } from "./composer.js";
import { allTurns, messagesOf, restoreTurns, saveTurns, setTurns } from "./conversation.js";
import { $, perFrame, say } from "./dom.js";
import { partsOf } from "./events.js";
import { Exchange } from "./exchange.js";
import { Follower } from "./follower.js";
import { onNewKey } from "./key.js";
import { checkTakesImages } from "./models.js";
import { failureOf, outcomeOf, PAGE_CLOSED } from "./outcome.js";
import { addExampleTool, newRequest } from "./settings.js";
import { changeOwner, getFile, handOver, isOwner, putFile, removeUnusedFiles } from "./store.js";
import { UserTurn } from "./user-turn.js";
import { redrawWire, showOnWire } from "./wire.js";

const REPEATED = "The same call again. For an answer, set the tool choice to “none” in Settings.";
const EARLIER_IMAGES = "This conversation has some, so choose another model or start a new chat.";
const PUT_AWAY = "Each API key has its own conversation. For the last one, give its key again, or none if it had none.";
const DOUBLE_CLICK_MS = 500;
const prompt = $("prompt");
const follower = new Follower($("transcript"));
const actions = { onResults: () => send(null), onShowWire: revealOnWire };
/** The answer in progress: its `turn`, and its `stopper`. */
let running = null;
let onWire = null;
/** When Send or Stop last took a click, unless the user has typed since. */
let lastClick = null;

function setRunning(now) {
  const buttonHadFocus = [$("send"), $("stop")].includes(document.activeElement);
  running = now;
  $("send").hidden = Boolean(now);
  $("stop").hidden = !now;
  $("chat-link").classList.toggle("marked", Boolean(now));
  $("follow-answer").hidden = true;
  if (buttonHadFocus) prompt.focus({ preventScroll: true });
}

function putOnWire(turn) {
  if (onWire) onWire.element.ariaCurrent = null;
  onWire = turn;
  if (turn) turn.element.ariaCurrent = true;
  $("follow-answer").hidden = !turn || !running || running.turn === turn;
  showOnWire(turn?.exchange);
}

/** Resolves to whether the turn's stream can be had. */
async function loadExchange(turn) {
  try {
    turn.exchange ??= Exchange.restore(await getFile(turn.id));
  } catch {
    // It was never stored, or is damaged.
  }
  return Boolean(turn.exchange);
}

async function revealOnWire(turn) {
  if (turn !== running?.turn && !(await loadExchange(turn))) {
    return say($("chat-problem"), "The browser did not keep this answer's stream.");
  }
  putOnWire(turn);
  $("wire").scrollIntoView({ block: "nearest" });
}

/** Sends a message, or without one the results of the last turn's calls. `overrides` hold for this request alone. */
async function send(message, { overrides, isDraft } = {}) {
  if (running) return;
  const before = allTurns();
  const asked = message ? [...before, new UserTurn(message)] : before;
  let request;
  try {
    request = { ...newRequest({ withResults: !message }), ...overrides };
    if (before.some((turn) => turn.images?.length)) checkTakesImages(EARLIER_IMAGES);
    if (message?.images.length) checkTakesImages();
  } catch (error) {
    return say($("chat-problem"), error.message);
  }
  say($("chat-problem"), null);
  const turn = new AssistantTurn(request, actions);
  setRunning({ turn, stopper: new AbortController() });
  setTurns([...asked, turn]);
  if (isDraft) setDraft({ text: "", images: [] });
  follower.goTo();
  prompt.focus({ preventScroll: true });

  const exchange = await answer(turn, request, asked, running.stopper.signal);
  const inspected = exchange.inspect();
  inspected.then((report) => review(turn, report));
  if (exchange.tokens.length || exchange.state === "complete") {
    turn.ready = inspected.then((report) => (turn.accumulated = report?.answer.choices?.[0]?.message));
    const outcome = await outcomeOf(exchange, running.stopper.signal);
    if (allTurns().includes(turn)) finish(turn, outcome, asked.at(-1));
  } else {
    const failure = exchange.problem && failureOf(exchange, await inspected);
    // Nothing came, so the conversation goes back to how it was, and the user can fix the cause and send again.
    if (allTurns().includes(turn)) {
      setTurns(before);
      if (isDraft) giveBack(message);
      say($("chat-problem"), failure);
    }
  }
  setRunning(null);
}

async function answer(turn, request, earlier, signal) {
  // The last answer goes back as the server accumulated it, which may take a moment more.
  const stopped = new Promise((resolve) => (signal.onabort = () => resolve([])));
  request.messages.push(...(await Promise.race([messagesOf(earlier), stopped])));
  const exchange = (turn.exchange = new Exchange(request));
  const draw = perFrame(() => follower.after(() => turn.message.draw()));
  exchange.onDelta = (delta) => {
    turn.message.add(partsOf(delta));
    draw();
  };
  exchange.onState = (state) => ($("reconnecting").hidden = state !== "reconnecting");
  if (allTurns().includes(turn)) putOnWire(turn);
  await exchange.run(signal);
  $("reconnecting").hidden = true;
  redrawWire();
  return exchange;
}

function finish(turn, outcome, previous) {
  follower.after(() => {
    turn.end(outcome);
    if (turn.repeats(previous)) turn.note(REPEATED);
  });
  saveTurns();
  // Once, at the end: a screen reader cannot keep up with tokens.
  $("announcer").textContent = outcome.problem ?? outcome.ending ?? turn.message.text.value.slice(0, 2000);
  if (document.activeElement === prompt && !prompt.value) turn.results?.focus();
}

async function review(turn, report) {
  await turn.exchange.check(report);
  if (allTurns().includes(turn)) {
    saveTurns();
    await putFile(turn.id, turn.exchange.saved);
  }
  redrawWire();
}

function withExampleTool(then) {
  try {
    addExampleTool();
    then?.();
  } catch (error) {
    say($("chat-problem"), error.message);
  }
}

/** For a conversation that has taken another's place. */
async function showLastAnswer() {
  say($("chat-problem"), null);
  $("announcer").textContent = "";
  putOnWire(null);
  follower.goTo();
  const last = allTurns().at(-1);
  if (last instanceof AssistantTurn && (await loadExchange(last)) && last === allTurns().at(-1)) putOnWire(last);
}

const stop = () => running?.stopper.abort("Stopped by you");

/** Send and Stop take each other's place, so the second click of a double click would land on the other. */
function isRepeat({ detail: clicks, timeStamp }) {
  if (!clicks) return false; // It came from the keyboard.
  // Not every pointer's clicks are counted.
  if (lastClick !== null && (clicks === 2 || timeStamp - lastClick < DOUBLE_CLICK_MS)) return true;
  lastClick = timeStamp;
  return false;
}

prompt.addEventListener("input", () => (lastClick = null));
$("send").onclick = (click) => !isRepeat(click);
$("stop").onclick = (click) => isRepeat(click) || stop();
$("composer").onsubmit = (event) => {
  event.preventDefault();
  const { text, images } = draft();
  if (text.trim() || images.length) send({ text: text.trim() && text, images }, { isDraft: true });
};
$("new-chat").onclick = () => {
  stop();
  setTurns([]);
  removeUnusedFiles(draft().images.map((image) => image.id));
  showLastAnswer();
  prompt.focus();
};
$("follow-answer").onclick = () => {
  putOnWire(running.turn);
  follower.goTo();
  $("events").focus();
};
$("example-tool").onclick = () => withExampleTool();
$("try-question").onclick = () => send({ text: "Why is the sky blue?", images: [] });
// The call is forced, because a small model seldom calls of its own accord.
$("try-tool").onclick = () =>
  withExampleTool(() => {
    send({ text: "What is the weather in Paris?", images: [] }, { overrides: { tool_choice: "required" } });
  });
$("turns").oninput = saveTurns;

addEventListener("keydown", (event) => {
  if (event.isComposing || $("chat-view").hidden || $("key-dialog").open) return;
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && !event.shiftKey && event.target.matches("#prompt, .results textarea:read-write")) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});
addEventListener("pagehide", () => {
  if (running) saveTurns();
  running?.stopper.abort(PAGE_CLOSED);
});
onNewKey((key, retrying) => {
  if (isOwner(key)) return;
  // The conversation is about to be sent with this key.
  if (running && retrying) return handOver(key);
  const hadWritten = allTurns().length > 0 || Boolean(prompt.value);
  if (running) saveTurns();
  stop();
  changeOwner(key);
  showLastAnswer();
  if (hadWritten && $("store-note").hidden) say($("store-note"), PUT_AWAY);
});

restoreTurns(actions);
showLastAnswer();
