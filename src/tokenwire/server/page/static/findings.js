// The checker's findings, as `tokenwire check` gives them.

import { count, h, whole } from "./dom.js";

export const note = (text) => h("p.verdict", {}, text);

/**
 * A verdict, and an entry for each finding. `onEvent` gets the number of an event that the user wants to see.
 * Findings `byUpstream` have been through the proxy, so repair is told in the past. `action` ends the verdict.
 */
export function findingsView(findings, { clean = "No findings. The stream is exact.", byUpstream, action, onEvent }) {
  if (!findings.length) return [h("p.verdict.clean", {}, clean, action)];
  const errors = findings.filter((finding) => finding.severity === "error").length;
  const repaired = findings.filter((finding) => finding.repaired).length;
  const tally = `${count(errors, "error")}, ${count(findings.length - errors, "warning")}`;
  const repairs = `${byUpstream ? "The proxy repaired" : "Repair fixes"} ${repaired} of ${findings.length}.`;
  return [
    h("p.verdict", {}, h("b", {}, byUpstream ? `From the upstream: ${tally}` : tally), repaired && repairs, action),
    ...findings.map((finding, index) => entry(finding, { open: index === 0 && !byUpstream, byUpstream, onEvent })),
  ];
}

function entry(finding, { open, byUpstream, onEvent }) {
  const { rule, severity, event, count: times, expected, actual, breaks, repair, repaired } = finding;
  const where = event && h("button.link", { onclick: () => onEvent(event) }, `Event ${whole(event)}`);
  const facts = {
    Expected: withCode(expected),
    Actual: [h("code", {}, actual)],
    // The findings in a recording have neither of these.
    ...(breaks && { Breaks: [breaks.join(", ")], Repair: withCode(repair ?? "None is possible.") }),
    ...(where && { [times > 1 ? "First at" : "At"]: [where] }),
  };
  const head = [
    h(`span.severity.${severity}`, {}, severity),
    h("b", {}, rule),
    times > 1 && h("span", {}, `×${whole(times)}`),
    byUpstream && h("span", {}, repaired ? "repaired" : "not repaired"),
  ];
  const rows = Object.entries(facts).flatMap(([name, parts]) => [h("dt", {}, name), h("dd", {}, ...parts)]);
  return h("details.finding", { open }, h("summary", {}, ...head), h("dl", {}, ...rows));
}

/** For the rules' own wording, which marks code with backticks. */
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
