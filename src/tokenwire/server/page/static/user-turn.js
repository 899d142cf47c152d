// The user's turn in the conversation.

import { Attachment } from "./attachment.js";
import { h } from "./dom.js";
import { list, string } from "./json.js";

export class UserTurn {
  constructor({ text, images }) {
    [this.text, this.images] = [text, images];
    this.element = h(
      "article.turn.user",
      {},
      h("h3", {}, "You"),
      images.length > 0 && h("div.images", {}, ...images.map((image) => image.thumbnail())),
      text && h("div.prose", { dir: "auto" }, text),
    );
  }

  static restore({ text, images }) {
    return new UserTurn({ text: string(text), images: list(images).map((image) => new Attachment(image)) });
  }

  /** Resolves once `messages` is whole. */
  get ready() {
    return Promise.all(this.images.map((image) => image.loaded));
  }

  get messages() {
    const parts = this.images.filter(({ url }) => url).map(({ url }) => ({ type: "image_url", image_url: { url } }));
    const content = parts.length ? [...parts, ...(this.text ? [{ type: "text", text: this.text }] : [])] : this.text;
    return content ? [{ role: "user", content }] : [];
  }

  toJSON() {
    return { role: "user", text: this.text, images: this.images };
  }
}
