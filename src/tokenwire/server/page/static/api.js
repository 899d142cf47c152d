// Requests to the server that the page came from. Paths are relative, so it works under any prefix.

import { clip } from "./dom.js";
import { parsed, parseJson } from "./json.js";
import { askForKey, authorization } from "./key.js";

const MAX_INSPECTED_MIB = 16;
const refusedByUpstream = new WeakSet();

/** The server's answer was not a success. */
export class Refusal extends Error {
  constructor(response, body) {
    // One from a gateway in front may not be JSON.
    const message = parsed(body)?.error?.message;
    const words = typeof message === "string" ? message : response.statusText || body;
    const said = `${response.status}: ${clip(words, 1000)}`;
    super(refusedByUpstream.has(response) ? `The upstream refused this server's request. ${said}` : said);
    [this.status, this.body] = [response.status, body];
  }
}

export class Unreachable extends Error {
  message = "The server cannot be reached.";
}

function reach(path, options) {
  return fetch(path, options).catch(() => {
    throw options.signal?.reason ?? new Unreachable();
  });
}

const admits = async (headers, signal) => (await reach("page/access", { headers, signal })).status !== 401;

/** `fetch`, tried again with a key after each 401 for as long as the user gives one. `onKey` is told of each. */
export async function call(path, options = {}, onKey = () => {}) {
  for (;;) {
    const credentials = authorization();
    const response = await reach(path, { ...options, headers: { ...options.headers, ...credentials } });
    if (response.status !== 401) return response;
    const { message } = new Refusal(response, await response.clone().text());
    let reason = credentials.authorization ? `That key was refused. ${message}` : "This server needs an API key.";
    // A proxy passes on its upstream's 401, which may look just like its own.
    if (await admits(credentials, options.signal)) {
      refusedByUpstream.add(response);
      // A server that has a key never forwards it, so another would not help.
      if (credentials.authorization && !(await admits({}, options.signal))) return response;
      reason = `The upstream wants a key. Yours goes to it, unless this server has one for it. ${message}`;
    }
    if (!(await askForKey(reason, { refused: true }))) return response;
    onKey();
  }
}

/** Throws a `Refusal` unless the answer is a success. */
export async function success(path, options) {
  const response = await call(path, options);
  if (!response.ok) throw new Refusal(response, await response.text());
  return response;
}

export const json = async (path, options) => parseJson(await (await success(path, options)).text());

/** The checker's findings, the repaired stream and the answer, for the bytes in `parts`. */
export async function inspect(parts, options, signal) {
  const body = new Blob([JSON.stringify(options), "\n", ...parts]);
  if (body.size > MAX_INSPECTED_MIB * 2 ** 20) {
    throw new Error(`The page inspects up to ${MAX_INSPECTED_MIB} MiB. For more, run “tokenwire check FILE”.`);
  }
  return json("inspect", { method: "POST", body, signal });
}

/** A request without its conversation, which may be large and tells the checker nothing. */
export const withoutConversation = (request) => request && { ...request, messages: undefined, input: undefined };
