"""How many tool questions a model gets right: through tokenwire, through llama-server, and with its card's prompt."""

import asyncio
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from bench import bfcl
from bench.bfcl import Call, Question
from bench.client import Client, drive
from bench.errors import BenchError
from bench.rounds import Fact
from bench.servers import OURS, PEER, Settings, running

CARD_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CARD = f"The model card's prompt, on {PEER}"
_GREEDY = {"temperature": 0, "max_tokens": 320}

Ask = Callable[[Client, Question], Any]
"""Gives the calls of the answer. A `ValueError` says that they do not parse."""


async def _with_tools(client: Client, question: Question) -> list[Call]:
    stream = await client.stream({"messages": question.messages, "tools": question.tools, **_GREEDY})
    return [Call(name, json.loads(arguments)) for name, arguments in stream.answer.calls]


async def _with_card_prompt(prompt: str, client: Client, question: Question) -> list[Call]:
    system = {"role": "system", "content": prompt.replace("{{ tools }}", json.dumps(question.tools))}
    stream = await client.stream({"messages": [system, *question.messages], **_GREEDY})
    _, opening, listed = stream.answer.text.partition("<tool_call>")
    calls = json.loads(listed.partition("</tool_call>")[0]) if opening else []
    if not (isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
        raise ValueError("no list of calls")
    return [Call(call.get("name", ""), call.get("arguments")) for call in calls]


def _card_prompt() -> str:
    card = Path(hf_hub_download(CARD_MODEL, "README.md")).read_text(encoding="utf-8")
    if not (found := re.search(r'system_prompt = Template\("""(.*?)"""\)', card, re.DOTALL)):
        raise BenchError(f"the card of {CARD_MODEL} no longer has its prompt for tools")
    return found[1]


async def _score(side: str, ask: Ask, questions: Sequence[Question], slots: int, client: Client) -> Counter[str]:
    """The number of right answers in each set."""
    free_slot, right = asyncio.Semaphore(slots), Counter[str]()

    async def one(question: Question) -> None:
        async with free_slot:
            try:
                is_right = bfcl.is_right(question, await ask(client, question))
            except ValueError:
                is_right = False
        right[question.set] += is_right
        print(f"Tool calls, {side}, {question.id}: {'right' if is_right else 'wrong'}", file=sys.stderr)

    await asyncio.gather(*map(one, questions))
    return right


def run(model: str, settings: Settings, each: int, *, tuning: bool) -> Iterator[Fact]:
    questions = bfcl.sample(each, tuning=tuning)
    sides: dict[str, tuple[str, Ask]] = {OURS: (OURS, _with_tools)}
    if model == CARD_MODEL:
        sides[CARD] = PEER, partial(_with_card_prompt, _card_prompt())
    sides[PEER] = PEER, _with_tools
    scores = {}
    for side, (program, ask) in sides.items():
        with running(program, settings) as server:
            right = scores[side] = drive(server, partial(_score, side, ask, questions, settings.slots))
        by_set = ", ".join(f"{name} {right[name]}" for name in bfcl.SETS)
        yield Fact(f"Right tool calls, of {len(questions)}: {side}", f"{right.total()} ({by_set})")
    if card := scores.get(CARD):
        ours = scores[OURS]
        met = ours.total() >= card.total() and ours["irrelevance"] >= card["irrelevance"]
        yield Fact("As many as the card's prompt, overall and on irrelevance", "met" if met else "**missed**")
