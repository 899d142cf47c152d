// Elements and the text in them. Strings only ever become text nodes, and the page's policy forbids any other way.

export const $ = (id) => document.getElementById(id);

/** `h("p.note", {title}, "text", child)`. Children that are false or null are left out. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

/** An element that is there only while it has something to say. */
export function say(element, text) {
  element.hidden = !text;
  element.textContent = text || "";
}

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
export const whole = numbers.format;
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const duration = (ms) => (ms < 999.5 ? `${whole(ms)} ms` : `${(ms / 1000).toFixed(2)} s`);

/** Laying out megabytes of text would freeze the page. */
export function clip(text, length = 100_000) {
  return text.length <= length ? text : `${text.slice(0, length)}… (${count(text.length - length, "more character")})`;
}

/** A function that has `draw` run before the next frame, once however often it is called. */
export function perFrame(draw) {
  let waiting = false;
  return () => {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      draw();
    });
  };
}

/** Lets input and painting through, in the middle of long work. Unlike a timer, it is not slowed in a hidden tab. */
export function breathe() {
  const { port1, port2 } = new MessageChannel();
  return new Promise((resolve) => {
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}

export function onDroppedFiles(target, take) {
  target.ondragover = (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  };
  target.ondrop = (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  };
}

/** `how` is a `FileReader`'s method, such as "readAsText". */
export function readBlob(blob, how) {
  const reader = new FileReader();
  reader[how](blob);
  return new Promise((resolve, reject) => {
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
  });
}

export function save(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
