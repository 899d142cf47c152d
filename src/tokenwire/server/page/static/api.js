// Requests to the server that the page came from. Paths are relative, so it works under any prefix.

import { clip } from "./dom.js";
import { parsed } from "./events.js";
import { askForKey, authorization } from "./key.js";

const MAX_INSPECTED_MIB = 16;

/** `fetch`, tried again with a key after each 401 for as long as the user gives one. */
export async function call(path, options = {}, onAttempt = () => {}) {
  for (;;) {
    const credentials = authorization();
    onAttempt();
    const response = await fetch(path, { ...options, headers: { ...options.headers, ...credentials } }).catch(() => {
      throw options.signal?.reason ?? new Error("The server cannot be reached.");
    });
    if (response.status !== 401) return response;
    const refusal = complaint(response, await response.clone().text());
    const reason = credentials.authorization ? `That key was refused. ${refusal}` : "This server needs an API key.";
    if (!(await askForKey(reason))) return response;
  }
}

/** What a refusal says. One from a gateway in front may not be JSON. */
export function complaint(response, body) {
  const message = parsed(body)?.error?.message;
  return `${response.status}: ${clip(typeof message === "string" ? message : response.statusText || body, 1000)}`;
}

export async function json(path, options) {
  const response = await call(path, options);
  if (!response.ok) throw new Error(complaint(response, await response.text()));
  return response.json();
}

/** The checker's findings, the repaired stream and the answer, for the bytes in `parts`. */
export async function inspect(parts, options, signal) {
  const body = new Blob([JSON.stringify(options), "\n", ...parts]);
  if (body.size > MAX_INSPECTED_MIB * 2 ** 20) {
    throw new Error(`The page inspects up to ${MAX_INSPECTED_MIB} MiB. For more, run “tokenwire check FILE”.`);
  }
  return json("inspect", { method: "POST", body, signal });
}
