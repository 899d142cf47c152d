// The API key: asked for when the server wants one, and kept for this tab alone.

import { $ } from "./dom.js";

// Two servers may share an origin under different prefixes.
const SLOT = `tokenwire key ${location.pathname}`;
const dialog = $("key-dialog");
let key = stored((storage) => storage.getItem(SLOT)) ?? "";
let asking = null;
const listeners = [];

function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // Storage is blocked, so the key lasts until a reload.
  }
}

export const currentKey = () => key;
export const authorization = () => (key ? { authorization: `Bearer ${key}` } : {});

/** `listener` gets each key that is submitted, even an empty one, and whether refused requests go again with it. */
export const onNewKey = (listener) => listeners.push(listener);

/** Resolves to whether a key was given. Requests that are refused together share one prompt. */
export function askForKey(reason, { refused = false } = {}) {
  asking ??= new Promise((resolve) => {
    $("key-reason").textContent = reason;
    $("key-button").hidden = false;
    dialog.returnValue = "";
    dialog.onclose = () => {
      const submitted = dialog.returnValue === "use";
      if (submitted) {
        key = $("key").value.trim();
        stored((storage) => (key ? storage.setItem(SLOT, key) : storage.removeItem(SLOT)));
      }
      $("key").value = "";
      asking = null;
      resolve(submitted && key !== "");
      if (submitted) for (const listener of listeners) listener(key, refused && key !== "");
    };
    dialog.showModal();
  });
  return asking;
}

$("key-button").hidden = !key;
$("key-button").onclick = () => askForKey("The key to send to this server.");
$("key-cancel").onclick = () => dialog.close();
