// An image in a message, or waiting to be sent with one.

import { h, readBlob } from "./dom.js";
import { string } from "./json.js";
import { getFile, newId, putFile } from "./store.js";

export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
// Every later request repeats the image, and a request may have 64 MiB.
const MAX_MIB = 20;

export class Attachment {
  /** Its data URL, once `loaded` has resolved. It has none if the browser did not keep it. */
  url = null;

  constructor({ id, name }, url = getFile(id)) {
    [this.id, this.name] = [string(id), string(name)];
    this.loaded = Promise.resolve(url).then((found) => (this.url = string(found).startsWith("data:") ? found : null));
  }

  static async read(file) {
    if (!IMAGE_TYPES.includes(file.type)) throw new Error(`${file.name} is not a PNG, JPEG, WebP or GIF image.`);
    if (file.size > MAX_MIB * 2 ** 20) throw new Error(`${file.name} is larger than ${MAX_MIB} MiB.`);
    try {
      (await createImageBitmap(file)).close();
    } catch {
      throw new Error(`${file.name} is damaged, or is not an image.`);
    }
    const [id, url] = [newId(), await readBlob(file, "readAsDataURL")];
    putFile(id, url);
    return new Attachment({ id, name: file.name }, url);
  }

  thumbnail() {
    const element = h("span.thumbnail", { title: this.name });
    const lost = `${this.name} was not kept, so it is left out`;
    this.loaded.then((src) => element.prepend(src ? h("img", { src, alt: this.name }) : lost));
    return element;
  }

  toJSON() {
    return { id: this.id, name: this.name };
  }
}
