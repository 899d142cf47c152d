// The draft: the text and the images of the next message.

import { Attachment, IMAGE_TYPES } from "./attachment.js";
import { $, h, onDroppedFiles, say } from "./dom.js";
import { list, string } from "./json.js";
import { checkTakesImages } from "./models.js";
import { recall, remember } from "./store.js";

const prompt = $("prompt");
let images = [];

export const draft = () => ({ text: prompt.value, images });

export function setDraft(next) {
  prompt.value = next.text;
  setImages(next.images);
}

/** Puts a message that was not answered before whatever has been written since. */
export function giveBack({ text, images: returned }) {
  setDraft({ text: [text, prompt.value].filter(Boolean).join("\n"), images: [...returned, ...images] });
}

function setImages(next) {
  showImages(next);
  remember("draft", draft());
}

function showImages(next) {
  images = next;
  $("attachments").replaceChildren(...images.map(removable));
}

function removable(image) {
  const onclick = () => {
    setImages(images.filter((other) => other !== image));
    prompt.focus();
  };
  const element = image.thumbnail();
  element.append(h("button.remove", { type: "button", ariaLabel: `Remove ${image.name}`, onclick }, "×"));
  return element;
}

async function attach(files) {
  const problems = [];
  for (const file of files) {
    try {
      checkTakesImages();
      const image = await Attachment.read(file);
      setImages([...images, image]);
    } catch (error) {
      problems.push(error.message);
    }
  }
  say($("chat-problem"), [...new Set(problems)].join(" "));
  prompt.focus();
}

prompt.oninput = () => remember("draft", draft());
prompt.onpaste = (event) => {
  // Office programs copy text together with a picture of it.
  if (!event.clipboardData.files.length || event.clipboardData.types.includes("text/rtf")) return;
  event.preventDefault();
  attach([...event.clipboardData.files]);
};
onDroppedFiles($("chat-view"), attach);
$("attach").onclick = () => $("image-file").click();
$("image-file").accept = IMAGE_TYPES.join();
$("image-file").onchange = ({ target }) => {
  attach([...target.files]);
  target.value = ""; // So that the same file can be chosen again.
};
recall("draft", (saved) => {
  prompt.value = string(saved.text);
  showImages(list(saved.images).map((image) => new Attachment(image)));
});
