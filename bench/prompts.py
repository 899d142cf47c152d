"""What the models are asked. Each number gives another prompt, and every server gets the same for it.

The files and texts to edit are taken from Python's standard library as the benchmark runs.
"""

import ast
import random
import re
import sysconfig
import textwrap
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics
from typing import TypeVar

T = TypeVar("T")

_MODULES = ("calendar", "difflib", "fractions", "mailbox", "pathlib", "shutil", "smtplib", "tarfile", "zipapp")
_SUBJECTS = (
    *("a lighthouse", "a desert", "a violin", "a glacier", "a library", "a comet", "a harbor", "a forest"),
    *("a bakery", "a night train", "a beehive", "a flood", "an orchard", "a border town", "a chess club", "a mine"),
)
_FORMS = ("a long story", "a travel essay", "a newspaper report", "a long letter to a friend", "a history lesson")
_PROGRAMS = (
    *("merges overlapping intervals", "parses an INI file", "finds the shortest path in a maze", "evaluates postfix"),
    *("keeps a cache with an expiry time", "counts words in a folder of files", "checks a sudoku", "wraps a text"),
    *("retries an HTTP request", "converts Roman numerals", "multiplies two matrices", "sorts tasks by dependency"),
)
_LANGUAGES = ("Python", "JavaScript", "Go")
_WORDS = "river stone market window garden paper engine winter bridge letter forest table light house field road"
_FIRST_NAMES = ("Ada", "Tomas", "Mei", "Kofi", "Ingrid", "Rahul", "Lucia", "Omar")
_LAST_NAMES = ("Byron", "Novak", "Chen", "Mensah", "Larsen", "Patel", "Romero", "Haddad")
_JOBS = ("writer", "nurse", "bus driver", "teacher", "carpenter", "pilot")
CITIES = ("Paris", "Rome", "Oslo", "Lima", "Cairo", "Delhi", "Tokyo", "Quito", "Perth", "Accra")


def _pick(choices: Sequence[T], number: int) -> T:
    """Numbers that are fewer than the choices apart never get the same."""
    return random.Random(0).sample(choices, len(choices))[number % len(choices)]


@cache
def _functions() -> list[tuple[str, str]]:
    """Functions of about 150 tokens, each with the local name that it uses most."""
    found = []
    for module in _MODULES:
        path = Path(sysconfig.get_path("stdlib"), f"{module}.py")
        source = path.read_text(encoding="utf-8") if path.exists() else ""
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef):
                text = textwrap.dedent("\n".join(source.splitlines()[node.lineno - 1 : node.end_lineno]))
                names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
                assigned = {each.id for each in names if isinstance(each.ctx, ast.Store)}
                used = Counter(each.id for each in names if each.id in assigned)
                if used and 480 < len(text) < 640:
                    found.append((text, used.most_common(1)[0][0]))
    return found


@cache
def _paragraphs() -> list[str]:
    joined = {" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")}
    return sorted(text for text in joined if 420 < len(text) < 700 and re.fullmatch(r"[A-Z][^_|=>\[]*\.", text))


def edit(number: int) -> str:
    code, name = _pick(_functions(), number)
    return f"Rename the variable `{name}` to `my_{name}`. Reply with the whole function.\n\n```python\n{code}\n```"


def proofread(number: int) -> str:
    words = _pick(_paragraphs(), number).split()
    long_ones = [place for place, word in enumerate(words) if len(word) > 5 and word.isalpha()]
    for place in random.Random(number).sample(long_ones, 4):
        word = words[place]
        words[place] = word[:2] + word[3] + word[2] + word[4:]
    return f"Correct the spelling mistakes, and change nothing else. Reply with the whole text.\n\n{' '.join(words)}"


def prose(number: int) -> str:
    return "Write {} about {}.".format(*_pick(list(product(_FORMS, _SUBJECTS)), number))


def new_code(number: int) -> str:
    return "Write a {} program that {}.".format(*_pick(list(product(_LANGUAGES, _PROGRAMS)), number))


def person(number: int) -> str:
    first, last = _pick(list(product(_FIRST_NAMES, _LAST_NAMES)), number)
    pick = random.Random(number).choice
    facts = f"{pick(range(25, 60))}, a {pick(('married', 'single'))} {pick(_JOBS)} in {pick(CITIES)}"
    return f"As JSON: {first} {last}, {facts}, {pick(range(2, 5))} children."


def cold_text(words: int, seed: str) -> str:
    """About a token a word. No cache has seen it."""
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=words))
