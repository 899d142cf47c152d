// The checker's findings, as `tokenwire check` gives them.

import { count, h, whole } from "./dom.js";

export function showNote(container, text) {
  container.replaceChildren(h("p.verdict", {}, text));
}

/** `onEvent` gets the number of an event that the user wants to see. */
export function showFindings(container, findings, { clean = "No findings. The stream is exact.", onEvent }) {
  if (!findings.length) return container.replaceChildren(h("p.verdict.clean", {}, clean));
  const errors = findings.filter((finding) => finding.severity === "error").length;
  const repairable = findings.filter((finding) => finding.repaired).length;
  const tally = h("b", {}, `${count(errors, "error")}, ${count(findings.length - errors, "warning")}`);
  container.replaceChildren(
    h("p.verdict", {}, tally, repairable && `Repair fixes ${repairable} of ${findings.length}.`),
    ...findings.map((finding, index) => entry(finding, index === 0, onEvent)),
  );
}

function entry({ rule, severity, event, count: times, expected, actual, breaks, repair }, open, onEvent) {
  const where = event && h("button.link", { onclick: () => onEvent(event) }, `Event ${whole(event)}`);
  const facts = {
    Expected: withCode(expected),
    Actual: [h("code", {}, actual)],
    Breaks: [breaks.join(", ")],
    Repair: withCode(repair ?? "None is possible."),
    ...(where && { [times > 1 ? "First at" : "At"]: [where] }),
  };
  const head = [
    h(`span.severity.${severity}`, {}, severity),
    h("b", {}, rule),
    times > 1 && h("span", {}, `×${whole(times)}`),
  ];
  const rows = Object.entries(facts).flatMap(([name, parts]) => [h("dt", {}, name), h("dd", {}, ...parts)]);
  return h("details.finding", { open }, h("summary", {}, ...head), h("dl", {}, ...rows));
}

/** For the rules' own wording, which marks code with backticks. */
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
