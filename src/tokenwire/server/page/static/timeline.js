// A bar for each token where it arrived, as tall as the wait for it. Stalls and bursts stand out.

import { $ } from "./dom.js";
import { TOKEN_KINDS } from "./events.js";

// The drawing is 1,000 by 100. Tokens that share a column share a bar, so its size does not grow with the stream.
const [WIDTH, HEIGHT, LOWEST] = [1000, 100, 10];
const shape = (name) => $("timeline").querySelector(`svg .${name}`);

export function drawTimeline(exchange, selected) {
  const { tokens = [], elapsed = 0, longestGap = 0 } = exchange ?? {};
  const x = (time) => Math.round((time / (elapsed || 1)) * WIDTH);
  const bars = Object.fromEntries(TOKEN_KINDS.map((kind) => [kind, new Float32Array(WIDTH + 1)]));
  for (const { kind, time, gap } of tokens) {
    const height = LOWEST + (gap / (longestGap || 1)) * (HEIGHT - 2 * LOWEST);
    bars[kind][x(time)] = Math.max(bars[kind][x(time)], height);
  }
  for (const kind of TOKEN_KINDS) {
    const path = bars[kind].reduce(
      (path, height, at) => (height ? `${path}M${at} ${HEIGHT}v-${height | 0}` : path),
      "",
    );
    shape(kind).setAttribute("d", path);
  }
  shape("waiting").setAttribute("width", x(tokens[0]?.time ?? elapsed));
  shape("cursor").setAttribute("d", selected ? `M${x(selected.time)} 0v${HEIGHT}` : "");
}

/** The token nearest to a place on the timeline, from 0 to 1. */
export function tokenAt({ tokens, elapsed }, place) {
  const distance = (token) => Math.abs(token.time - place * elapsed);
  return tokens.reduce((best, token) => (distance(token) < distance(best) ? token : best), tokens[0]);
}
