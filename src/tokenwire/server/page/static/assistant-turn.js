// The model's turn in the conversation: how it looks, and what the next request says of it.

import { count, h, say } from "./dom.js";
import { partsOf } from "./events.js";
import { GrowingMarkdown } from "./growing-markdown.js";
import { list, string } from "./json.js";
import { Message } from "./message.js";
import { PAGE_CLOSED } from "./outcome.js";
import { Results } from "./results.js";
import { newId } from "./store.js";

export class AssistantTurn {
  message = new Message(new GrowingMarkdown());
  /** The message as the server accumulated it, with what the page does not show, such as a vendor's signatures. */
  accumulated = null;
  /** Resolves once `messages` is whole. */
  ready = null;
  /** After a reload, it is in the store under `id` until it is asked for. */
  exchange = null;
  /** Calls that were cut short get none. */
  results = null;
  #outcome = null;
  #onResults;
  #link;
  #ending = h("span", { hidden: true });

  constructor({ model, id = newId() }, { onResults, onShowWire }) {
    [this.model, this.id, this.#onResults] = [model, id, onResults];
    this.#link = h("button.link", { onclick: () => onShowWire(this), title: "Show on the wire" }, "Follow on the wire");
    const name = h("h3", {}, model);
    this.element = h("article.turn.assistant", { ariaBusy: true }, name, this.message.element, this.#link);
  }

  static restore({ model, id, message, outcome, results }, actions) {
    const turn = new AssistantTurn({ model: string(model), id: string(id) }, actions);
    turn.accumulated = { ...message, role: "assistant" };
    turn.message.add(partsOf(message));
    turn.end(outcome ?? { ending: PAGE_CLOSED }, list(results).map(string));
    return turn;
  }

  /** `outcome` has the number of `events`, and an `ending` or a `problem` unless the answer is whole. */
  end(outcome, results = []) {
    const { message } = this;
    const { events, ending, problem } = (this.#outcome = outcome);
    message.draw();
    message.text.end();
    this.element.ariaBusy = false;
    if (message.calls.size && !ending && !problem) this.results = new Results(message, results, this.#onResults);
    if (problem) this.element.append(h("p.problem", {}, problem));
    say(this.#link, events && count(events, "event"));
    this.note(ending);
    this.element.append(h("footer", {}, this.#link, this.#ending));
  }

  note(text) {
    say(this.#ending, text);
  }

  /** Whether it makes the same calls as another. */
  repeats(other) {
    const calls = ({ message }) => JSON.stringify(message.toJSON().tool_calls.map((call) => call.function));
    return Boolean(this.results && other?.results) && calls(this) === calls(other);
  }

  /** Servers refuse a call that has no result, and a model that sees an empty turn goes on to write more of them. */
  get messages() {
    const { tool_calls: calls, content, ...rest } = this.accumulated ?? this.message.toJSON();
    const kept = Object.fromEntries(Object.entries(rest).filter(([, value]) => value !== null));
    if (this.results?.state !== "sent") {
      return string(content).trim() || kept.refusal ? [{ ...kept, content: content ?? "" }] : [];
    }
    const { values } = this.results;
    const results = list(calls).map(({ id }, at) => ({ role: "tool", tool_call_id: id, content: values[at] }));
    return [{ ...kept, content, tool_calls: calls }, ...results];
  }

  toJSON() {
    const { model, id, results } = this;
    const message = this.accumulated ?? this.message;
    return { role: "assistant", model, id, message, outcome: this.#outcome, results: results?.values };
  }
}
