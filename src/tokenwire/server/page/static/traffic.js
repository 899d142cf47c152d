// The list of recorded exchanges, kept current while it is in view.

import { json } from "./api.js";
import { $, count, duration, h, say } from "./dom.js";
import { openRecorded } from "./inspector.js";
import { askForKey, currentKey, onNewKey } from "./key.js";

const POLL_MS = 1000;
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const calendar = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short" });
/** The rows by their exchange's name, newest first. */
let rows = new Map();
/** For each older page that was turned to, the name that it comes before. */
let cursors = [];
let polling = null;

export function watchTraffic() {
  polling?.abort();
  if (!$("traffic-view").hidden && !document.hidden) poll((polling = new AbortController()).signal);
}

async function poll(signal) {
  const query = new URLSearchParams();
  if ($("only-faults").checked) query.set("faults", 1);
  if (cursors.length) query.set("before", cursors.at(-1));
  while (!signal.aborted) {
    try {
      show(await json(query.size ? `traffic?${query}` : "traffic", { signal }));
      say($("traffic-problem"), null);
    } catch (error) {
      if (signal.aborted) return;
      say($("traffic-problem"), error.message);
      // The user has declined to give a key, and is not asked again each second.
      if (error.status === 401) return;
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

function show({ recording, only_faults: onlyFaults, more, others, exchanges }) {
  $("recording-off").hidden = recording;
  $("only-faults").disabled = !recording;
  $("traffic-state").textContent = !recording ? "Not recording" : onlyFaults ? "Recording faults" : "Recording";
  $("traffic-empty").hidden = !recording || exchanges.length > 0;
  const what = onlyFaults || $("only-faults").checked ? "faults" : "traffic";
  const whose = currentKey() ? "with this key" : "without a key";
  $("traffic-empty").firstElementChild.textContent = `No ${what} ${others ? whose : "yet"}.`;
  $("other-keys").hidden = !others;
  $("traffic-pager").hidden = !more && !cursors.length;
  $("newer").ariaDisabled = !cursors.length;
  $("older").ariaDisabled = !more;

  // Rows that stay are not touched, so they keep the focus.
  const next = new Map(exchanges.map((exchange) => [exchange.name, rows.get(exchange.name) ?? row(exchange)]));
  for (const [name, element] of rows) if (!next.has(name)) element.remove();
  [...next.values()].reduceRight((below, element) => {
    return element.isConnected ? element : $("exchanges").insertBefore(element, below);
  }, null);
  rows = next;
}

function row(exchange) {
  const { name, started, seconds, method, path, model, status } = exchange;
  const date = new Date(started);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${calendar.format(date)} `;
  const element = h(
    "button.exchange",
    {},
    h("b", {}, `${method} ${path}`),
    badge(exchange),
    h("span", {}, [day + clock.format(date), model].filter(Boolean).join(" · ")),
    h("span", {}, [status, duration(seconds * 1000)].filter(Boolean).join(" · ")),
  );
  element.onclick = () => openRecorded(name, element);
  return element;
}

function badge({ outcome, fault, errors, warnings }) {
  if (outcome === "error") return h("span.severity.error", {}, "failed");
  if (errors) return h("span.severity.error", {}, count(errors, "error"));
  if (warnings) return h("span.severity.warning", {}, count(warnings, "warning"));
  if (fault) return h("span.severity.warning", {}, "fault");
  return outcome === "disconnected" ? h("span.severity", {}, "client left") : h("span");
}

function startOver() {
  cursors = [];
  watchTraffic();
}

function turnTo(next) {
  cursors = next;
  watchTraffic();
  $("exchanges").scrollIntoView();
}

$("only-faults").onchange = startOver;
$("newer").onclick = () => turnTo(cursors.slice(0, -1));
$("older").onclick = () => $("older").ariaDisabled === "true" || turnTo([...cursors, [...rows.keys()].at(-1)]);
$("client-key").onclick = () => askForKey("The key that your client sends. A key sees only its own traffic.");
document.addEventListener("visibilitychange", watchTraffic);
onNewKey(() => {
  // A key that is refused gets no list to replace the last key's.
  $("exchanges").replaceChildren();
  rows.clear();
  startOver();
});
