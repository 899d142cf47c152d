"""Chat templates. One that comes with a model is untrusted code, so all run in Jinja's sandbox."""

import json
import re
import time
from contextvars import ContextVar
from datetime import datetime
from itertools import count
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenwire.core.errors import ContextOverflow, SetupError
from tokenwire.core.offload import checkpoint
from tokenwire.local.markers import GUARD

MAX_RENDER_SECONDS = 20.0
"""Of processor time. Some templates search the whole conversation again for each message."""

_STEPS_PER_CHECK = 256
_deadline: ContextVar[float] = ContextVar("render_deadline", default=float("inf"))
_steps = count()
_MAX_PROMPT_CHARACTERS = 64 * 2**20
# Lone surrogates are our own marks, and must come through a filter as they are.
_BEYOND_ASCII = re.compile("[^\x00-\x7e\ud800-\udfff]+")


class TemplateRefusal(Exception):
    """The template rejected, or failed on, what it was given."""


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and changes nothing in a prompt."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _step() -> None:
    """Count a step of a render, and stop it once its caller has left or its time is spent."""
    if next(_steps) % _STEPS_PER_CHECK:
        return
    checkpoint()
    if time.thread_time() > _deadline.get():
        problem = f"The model's chat template needs over {MAX_RENDER_SECONDS:g} seconds for this conversation."
        raise ContextOverflow(f"{problem} Shorten it.", limit=0, prompt_tokens=0, param="messages")


def _refuse(message: str) -> NoReturn:
    raise TemplateRefusal(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes for HTML and sorts keys, which is not what models were trained on.
    text = json.dumps(value, ensure_ascii=False, default=list, **options)
    return _BEYOND_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text) if ensure_ascii else text


class _GivenList(list[Any]):
    """A list that the template did not make, and may not change."""


class _GuardedText(str):
    def __repr__(self) -> str:
        """Keep the guard whole. Some templates print a value as Python does, which would spell it out."""
        return re.sub(r"\\(\\|udfff)", lambda escape: GUARD if escape[1] == "udfff" else escape[0], super().__repr__())


class _Message(dict[str, Any]):
    def __eq__(self, other: object) -> bool:
        """Compare by identity. Templates find the last question this way, and a user may ask the same thing twice."""
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other


def _given(value: Any) -> Any:
    """A copy of a value for a template to read."""
    _step()
    if isinstance(value, dict):
        return {_given(key): _given(item) for key, item in value.items()}
    if isinstance(value, list):
        return _GivenList(map(_given, value))
    return _GuardedText(value) if isinstance(value, str) and GUARD in value else value


class _Sandbox(ImmutableSandboxedEnvironment):
    """Counts each lookup and call as a step, since a template's loops may run long and write nothing."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        _step()
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        _step()
        return super().getitem(obj, argument)

    def call(self, /, *arguments: Any, **keywords: Any) -> Any:
        _step()
        return super().call(*arguments, **keywords)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        # Kimi's templates keep a queue of call ids.
        return (type(obj) is list and attr in ("append", "pop")) or super().is_safe_attribute(obj, attr, value)


class ChatTemplate:
    def __init__(self, source: str, *, bos_token: str, eos_token: str) -> None:
        environment = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            raise_exception=_refuse,
            strftime_now=lambda pattern: datetime.now().strftime(pattern),
            bos_token=bos_token,
            eos_token=eos_token,
            functions="",  # FireFunction's template fails without these two.
            datetime="",
        )
        self.source = source
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(
                f"The chat template is broken at line {error.lineno}: {error.message} "
                "Give a working one with --chat-template."
            ) from None

    def render(self, messages: list[dict[str, Any]], /, **variables: Any) -> str:
        pieces, size = [], 0
        deadline = _deadline.set(time.thread_time() + MAX_RENDER_SECONDS)
        try:
            turns = _GivenList(_Message(_given(message)) for message in messages)
            for piece in self._template.generate(_given(variables), messages=turns):
                _step()
                pieces.append(piece)
                if (size := size + len(piece)) > _MAX_PROMPT_CHARACTERS:
                    _refuse("the prompt grows without end")
        except ContextOverflow:
            raise
        except Exception as error:  # A template can raise anything.
            raise TemplateRefusal(str(error)[:500].encode(errors="ignore").decode()) from None
        finally:
            _deadline.reset(deadline)
        return "".join(pieces)

    def attempt(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        """The prompt, or nothing if the template refuses."""
        try:
            return self.render(messages, **{"add_generation_prompt": True, **variables})
        except TemplateRefusal:
            return ""
