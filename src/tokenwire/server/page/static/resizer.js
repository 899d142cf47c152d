// A handle above an element, which a pointer or the arrow keys move to change the element's height.

import { recall, remember } from "./store.js";

const [LOWEST, KEY_STEP] = [44, 22];

/** The height is remembered as `name`. */
export function resizeBy(handle, element, name) {
  const apply = (height) => {
    const highest = Math.round(innerHeight * 0.8);
    const bounded = Math.round(Math.max(LOWEST, Math.min(height, highest)));
    element.style.height = `${bounded}px`;
    Object.assign(handle, { ariaValueMin: LOWEST, ariaValueMax: highest, ariaValueNow: bounded });
    return bounded;
  };
  handle.onpointerdown = (down) => {
    const start = element.offsetHeight;
    handle.setPointerCapture(down.pointerId);
    handle.onpointermove = (move) => remember(name, apply(start + down.clientY - move.clientY));
  };
  handle.onlostpointercapture = () => (handle.onpointermove = null);
  handle.onkeydown = (event) => {
    const step = { ArrowUp: KEY_STEP, ArrowDown: -KEY_STEP }[event.key];
    if (!step) return;
    event.preventDefault();
    remember(name, apply(element.offsetHeight + step));
  };
  recall(name, apply);
}
