"""Questions from the Berkeley Function Calling Leaderboard, and whether an answer to one is right.

The data is by the Gorilla team at UC Berkeley (Apache-2.0), and is read from their `bfcl-eval` wheel. The scoring
follows their rules for Python questions. Their own checker is not imported, because it needs every vendor's SDK.
"""

import json
import random
import re
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

VERSION = "2026.3.23"
SETS = {"simple": "simple_python", "multiple": "multiple", "parallel": "parallel", "irrelevance": "irrelevance"}

_FOLDER = Path(".cache/bfcl")
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_OPTIONAL = ""
"""Among an argument's right values, this says that it may be left out."""


class Call(NamedTuple):
    name: str
    arguments: Any


class Question(NamedTuple):
    id: str
    set: str
    messages: list[dict[str, str]]
    tools: list[dict[str, Any]]
    right: list[Call]
    """The calls to make, in any order. Each argument has a list of its right values."""


def sample(each: int, *, tuning: bool = False) -> list[Question]:
    """`each` questions of every set. A seeded shuffle splits each set into a half to report and a half to tune on."""
    questions = []
    with zipfile.ZipFile(_wheel()) as wheel:
        for name in SETS:
            shuffled = _read(wheel, name)
            random.Random(name).shuffle(shuffled)
            questions += shuffled[tuning::2][:each]
    return questions


def _wheel() -> Path:
    path = _FOLDER / f"bfcl_eval-{VERSION}-py3-none-any.whl"
    if not path.exists():
        download = ("download", "--quiet", "--no-deps", f"--dest={_FOLDER}", f"bfcl-eval=={VERSION}")
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    return path


def _read(wheel: zipfile.ZipFile, name: str) -> list[Question]:
    def rows(folder: str) -> list[dict[str, Any]]:
        lines = wheel.read(f"bfcl_eval/data/{folder}BFCL_v4_{SETS[name]}.json").splitlines()
        return [json.loads(line) for line in lines]

    right = {} if name == "irrelevance" else {row["id"]: row["ground_truth"] for row in rows("possible_answer/")}
    return [
        Question(
            row["id"],
            name,
            row["question"][0],
            [_tool(function) for function in row["function"]],
            [Call(_tool_name(tool), values) for call in right.get(row["id"], ()) for tool, values in call.items()],
        )
        for row in rows("")
    ]


def _tool_name(name: str) -> str:
    return name.replace(".", "_")  # OpenAI's API allows no dot.


def _tool(function: dict[str, Any]) -> dict[str, Any]:
    changes = {"name": _tool_name(function["name"]), "parameters": _json_schema(function["parameters"])}
    return {"type": "function", "function": function | changes}


def _json_schema(node: Any) -> Any:
    """The data's schemas name their types as Python does."""
    if not isinstance(node, dict):
        return node
    return {
        key: _JSON_TYPES.get(value, value) if key == "type" and isinstance(value, str) else _json_schema(value)
        for key, value in node.items()
    }


def is_right(question: Question, calls: Sequence[Call]) -> bool:
    return len(calls) == len(question.right) and any(
        all(
            call.name == right.name and _matches(call.arguments, right.arguments)
            for call, right in zip(order, question.right, strict=True)
        )
        for order in permutations(calls)
    )


def _matches(value: Any, right: Any) -> bool:
    if isinstance(right, dict):
        return (
            isinstance(value, dict)
            and all(any(_matches(item, option) for option in right.get(key, ())) for key, item in value.items())
            and all(key in value or _OPTIONAL in options for key, options in right.items())
        )
    if isinstance(right, list):
        return isinstance(value, list) and len(value) == len(right) and all(map(_matches, value, right))
    if isinstance(right, str):
        return isinstance(value, str) and _loose(value) == _loose(right)
    # A whole number may stand for a float, and no other type for another.
    return (type(value) is type(right) or (type(value), type(right)) == (int, float)) and bool(value == right)


def _loose(text: str) -> str:
    return re.sub(r"[ ,./_*^-]", "", text).lower().replace("'", '"')
