// What survives a reload.
//
// Small values are in localStorage, each as `{version, value}`, because it can be written as the page closes. Images
// and streams would fill it, so they are in IndexedDB, under ids that the small values hold. Either may be full,
// blocked or damaged, and the page then works on without it. The API key is in neither.

import { $, say } from "./dom.js";
import { parseJson } from "./json.js";

const VERSION = 1;
// Two servers may share an origin under different prefixes.
const slot = (name) => `tokenwire ${name} ${location.pathname}`;
const warn = (text) => say($("store-note"), text);
const warnUnsaved = () => warn("The browser's storage is full or blocked, so a reload would lose some of this chat.");

export function remember(name, value) {
  try {
    localStorage.setItem(slot(name), JSON.stringify({ version: VERSION, value }));
  } catch {
    warnUnsaved();
  }
}

/** Calls `restore` with the value, if there is one. It may throw at a value that is not as it was written. */
export function recall(name, restore) {
  let text = null;
  try {
    text = localStorage.getItem(slot(name));
    if (text === null) return;
    const { version, value } = parseJson(text);
    if (version > VERSION) warn(`A newer tokenwire saved the ${name}, and this one cannot read it.`);
    else restore(value);
  } catch {
    if (text !== null) warn(`The saved ${name} could not be read.`);
  }
}

// Not `randomUUID`, which a page that came over plain HTTP does not have.
export const newId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

let database = null;

function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open(slot("files"), VERSION);
    request.onupgradeneeded = () => request.result.createObjectStore("files");
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** The result of the request that `ask` makes, once it is committed. */
async function withFiles(mode, ask) {
  const transaction = (await (database ??= openDatabase())).transaction("files", mode);
  const request = ask(transaction.objectStore("files"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

export const putFile = (id, value) => withFiles("readwrite", (files) => files.put(value, id)).catch(warnUnsaved);

/** Resolves to undefined if it was not kept. */
export const getFile = (id) => withFiles("readonly", (files) => files.get(id)).catch(() => undefined);

export function keepOnlyFiles(ids) {
  warn(null);
  const removeOthers = (files) => {
    const request = files.getAllKeys();
    request.onsuccess = () => request.result.forEach((id) => ids.includes(id) || files.delete(id));
    return request;
  };
  // A store that cannot be opened has nothing to remove.
  withFiles("readwrite", removeOthers).catch(() => {});
}
