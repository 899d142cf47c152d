// An exchange as the server recorded it: `{manifest, bodies, asked}`. `bodies` has bytes by the name of their file.

import { inspect, json, success, withoutConversation } from "./api.js";
import { parsed } from "./json.js";

const GENERATES = /\/(completions|responses|messages)\/?$/;

/** The attempt that answered. A local model's exchange has none. */
export const upstreamOf = ({ manifest }) => manifest.attempts?.[manifest.upstream];
export const bytesOf = ({ bodies }, body) => (body ? bodies[body.file] : undefined);
export const textOf = (recording, body) => new TextDecoder().decode(bytesOf(recording, body));

export const loadManifest = (name, signal) => json(`traffic/${name}`, { signal });

export async function loadRecording(name, manifest, signal) {
  const recording = { manifest, bodies: {} };
  const sides = [manifest, upstreamOf(recording) ?? manifest];
  const bodies = [manifest.prompt, ...sides.flatMap(({ request, response }) => [request.body, response?.body])];
  const load = async (file) => {
    const response = await success(`traffic/${name}/${file}`, { signal });
    recording.bodies[file] = new Uint8Array(await response.arrayBuffer());
  };
  await Promise.all([...new Set(bodies.filter(Boolean).map((body) => body.file))].map(load));
  const request = parsed(textOf(recording, sides[1].request.body));
  recording.asked = JSON.stringify(request?.constructor === Object ? withoutConversation(request) : null);
  return recording;
}

/** Each request repeats the conversation with its images, so to keep them all would take quadratic room. */
export function withoutRequests(recording) {
  const bodies = { ...recording.bodies };
  for (const side of [recording.manifest, upstreamOf(recording)]) delete bodies[side?.request.body?.file];
  return { ...recording, bodies };
}

/** An answer as `{text, time}` for each of its reads, in milliseconds. */
export function readsOf(recording, body) {
  const [bytes, decoder] = [bytesOf(recording, body) ?? new Uint8Array(), new TextDecoder()];
  let end = 0;
  const reads = (body?.reads ?? []).map(([seconds, size]) => {
    return { time: seconds * 1000, text: decoder.decode(bytes.subarray(end, (end += size)), { stream: true }) };
  });
  return [...reads, { time: reads.at(-1)?.time, text: decoder.decode(bytes.subarray(end)) }];
}

/** The report on the upstream's stream, or else on a local model's. Another kind of answer gets only `findings`. */
export async function examine(recording, signal) {
  const { request, response, findings: relayed = [] } = upstreamOf(recording) ?? recording.manifest;
  const streamed = parsed(recording.asked)?.stream || response?.headers?.["content-type"]?.includes("event-stream");
  if (!(GENERATES.test(request.path) && streamed && response?.status === 200)) return { findings: relayed };
  if (request.headers?.["tokenwire-stream-after"]) throw new Error("It is the rest of an earlier exchange's stream.");
  // A resumable stream is read to its end even after its client has left.
  const left = recording.manifest.outcome === "disconnected" && response.ending === "abandoned";
  const stopped = left || Boolean(response.body?.truncated);
  const options = { request: parsed(recording.asked), live: true, stopped };
  const report = await inspect([bytesOf(recording, response.body) ?? ""], options, signal);
  // The relay may have run more rules, such as those for markup.
  const more = relayed.filter(({ rule, repaired }) => repaired && !report.findings.some((each) => each.rule === rule));
  return { ...report, findings: [...report.findings, ...more] };
}
