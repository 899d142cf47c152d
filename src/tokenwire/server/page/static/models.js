// The server's chat models, and which of them is chosen.

import { json } from "./api.js";
import { $, h, say } from "./dom.js";
import { list, string } from "./json.js";
import { onNewKey } from "./key.js";
import { recall, remember } from "./store.js";

// For a list that gives only names, as OpenAI's and Ollama's do. "Another…" still reaches a model that this hides.
const NOT_CHAT = /embed|rerank|whisper|transcribe|moderation|dall-e|gpt-image|minilm|(^|[^a-z])(tts|bge)([^a-z]|$)/i;
const [select, typed] = [$("model"), $("model-name")];
let models = new Map();
/** The user's last choice. It is "" for a typed name. */
let wanted = null;
let listing = null;

/** What an entry of the list says, in any server's words. Undefined is what it does not say. */
function describe({ id, chat, vision, capabilities, architecture, context_length, max_model_len, meta }) {
  const has = (modalities, one) => (Array.isArray(modalities) ? modalities.includes(one) : undefined);
  const seemsToChat = has(architecture?.output_modalities, "text") !== false && !NOT_CHAT.test(id);
  return {
    id: string(id),
    chats: chat ?? capabilities?.completion_chat ?? seemsToChat,
    takesImages: vision ?? capabilities?.vision ?? has(architecture?.input_modalities, "image"),
    context: context_length ?? max_model_len ?? meta?.n_ctx,
  };
}

/** Calls that overlap share one request. */
export const listModels = () => (listing ??= fetchModels().finally(() => (listing = null)));

async function fetchModels() {
  try {
    const listed = list((await json("v1/models"))?.data).map((entry) => describe(entry ?? {}));
    models = new Map(listed.filter(({ id, chats }) => id && chats).map((model) => [model.id, model]));
    const none = `The server lists no ${listed.length ? "chat " : ""}models, so type a name.`;
    say($("models-note"), models.size ? null : none);
  } catch (error) {
    if (!models.size) say($("models-note"), `The models could not be listed, so type a name. ${error.message}`);
  }
  const options = [...models.keys()].map((id) => h("option", { value: id, selected: id === wanted }, id));
  const another = h("option", { value: "", selected: wanted === "" && Boolean(typed.value) }, "Another…");
  select.replaceChildren(...options, another);
  select.hidden = !models.size;
  $("model-label").htmlFor = models.size ? "model" : "model-name";
  showChoice();
}

/** Its `id` is empty while none is named. */
export const chosenModel = () => models.get(select.value) ?? { id: typed.value.trim() };

export const contextOf = (id) => models.get(id)?.context;

/** `advice` is added to the error. */
export function checkTakesImages(advice = "") {
  const { id, takesImages } = chosenModel();
  if (takesImages === false) throw new Error(`${id} does not take images. ${advice}`.trim());
}

function showChoice() {
  typed.hidden = Boolean(select.value);
  $("attach").hidden = chosenModel().takesImages === false;
}

function choose() {
  wanted = select.value;
  remember("model", { listed: wanted, typed: typed.value });
  showChoice();
}

select.onchange = typed.oninput = choose;
onNewKey((key) => key && listModels());
recall("model", (saved) => ([wanted, typed.value] = [string(saved.listed), string(saved.typed)]));
