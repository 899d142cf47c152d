"""Write docs/rules.md from the rule tables: `.venv/bin/python scripts/rules_doc.py`."""

from collections.abc import Iterable
from pathlib import Path

from tokenwire.probe.rules import PROBE_RULES
from tokenwire.wire.apis import APIS
from tokenwire.wire.blocks.rules import BLOCK_RULES
from tokenwire.wire.rules import Rule

PAGE = Path(__file__).resolve().parents[1] / "docs" / "rules.md"
TEMPLATE = """\
# Rules

<!-- Generated from the rule tables by scripts/rules_doc.py. Edit those, then run it. -->

[`tokenwire check`](check.md) reports faults under these names, and `--ignore` takes them. A fault is an error when
it breaks the API's schema or an official SDK, or leaves the stream unterminated. The rest are warnings.

## Framing and chat completions

These apply to captures and to live endpoints, as do the next three tables. The rules of framing, `stream-failed`,
`surrogate-split` and `after-end` hold for every API.

{chat}

## Responses and Messages

{blocks}

{each}

## Live endpoints

These take a connection, a clock or a second request.

{live}
"""


def table(rules: Iterable[Rule]) -> str:
    rows = [
        (f"`{rule.name}`", rule.severity, rule.expected, ", ".join(rule.breaks), rule.repair or "None.")
        for rule in rules
    ]
    lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
    return "\n".join(["| Rule | Severity | Expected | Breaks | The proxy's repair |", "|---|---|---|---|---|", *lines])


def render() -> str:
    chat, *others = APIS.values()
    return TEMPLATE.format(
        chat=table(chat.rules.values()),
        blocks=table(BLOCK_RULES.values()),
        each="\n\n".join(f"## {api.title}\n\n{table(api.rules.values())}" for api in others),
        live=table(PROBE_RULES.values()),
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
