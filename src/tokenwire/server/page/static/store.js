// What survives a reload.
//
// Small values are in localStorage, each as `{version, value}`, because it can be written as the page closes. Images
// and streams would fill it, so they are in IndexedDB, under ids that the small values hold. Either may be full,
// blocked or damaged, and the page then works on without it. The API key is in neither.
//
// What a user wrote is kept apart for each API key, so that the page does not show it to the browser's next user.

import { $, say } from "./dom.js";
import { parseJson } from "./json.js";
import { currentKey } from "./key.js";

const VERSION = 1;
/** The values that each key has for itself, as they are at first. */
const PERSONAL = { conversation: [], draft: {}, settings: {} };
const restorers = {};
let owner = fingerprint(currentKey());
// Two servers may share an origin under different prefixes.
const slot = (name, whose = owner) => `tokenwire ${name} ${location.pathname}${name in PERSONAL ? whose : ""}`;
const warn = (text) => say($("store-note"), text);
const warnUnsaved = () => warn("The browser's storage is full or blocked, so a reload would lose some of this chat.");

/** FNV-1a: enough to tell keys apart, and too short to give one away. A page from plain HTTP has no `crypto.subtle`. */
function fingerprint(key) {
  const hash = [...key].reduce((sum, each) => Math.imul(sum ^ each.charCodeAt(0), 0x01000193), 0x811c9dc5);
  return key && ` ${hash >>> 0}`;
}

export function remember(name, value) {
  try {
    localStorage.setItem(slot(name), JSON.stringify({ version: VERSION, value }));
  } catch {
    warnUnsaved();
  }
}

/** Calls `restore` with the value, if there is one, and again for each new owner. It may throw at a damaged value. */
export function recall(name, restore) {
  restorers[name] = restore;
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

export const isOwner = (key) => fingerprint(key) === owner;

/** Puts the personal values away, and restores those of `key`. */
export function changeOwner(key) {
  owner = fingerprint(key);
  warn(null);
  for (const [name, empty] of Object.entries(PERSONAL)) {
    restorers[name](empty);
    recall(name, restorers[name]);
  }
}

/** Makes the personal values those of `key`. */
export function handOver(key) {
  const previous = owner;
  owner = fingerprint(key);
  try {
    for (const name in PERSONAL) {
      const text = localStorage.getItem(slot(name, previous));
      localStorage.removeItem(slot(name, previous));
      if (text !== null) localStorage.setItem(slot(name), text);
    }
  } catch {
    warnUnsaved();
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

/** Keeps the files that any key's values name, and `ids`, which a full store may lack. */
export function removeUnusedFiles(ids) {
  warn(null);
  const removeOthers = (files) => {
    const used = [...ids, ...Object.values(localStorage)].join();
    const request = files.getAllKeys();
    request.onsuccess = () => request.result.forEach((id) => used.includes(id) || files.delete(id));
    return request;
  };
  // A store that cannot be opened has nothing to remove.
  withFiles("readwrite", removeOthers).catch(() => {});
}
