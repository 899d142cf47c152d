"""Chat templates. One that comes with a model is untrusted code, so all run in Jinja's sandbox."""

import json
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenwire.core.errors import SetupError
from tokenwire.local.markers import GUARD

_MAX_PROMPT_CHARACTERS = 64 * 2**20


class TemplateRefusal(Exception):
    """The template rejected, or failed on, what it was given."""


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and changes nothing in a prompt."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateRefusal(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes for HTML and sorts keys, which is not what models were trained on.
    text = json.dumps(value, ensure_ascii=ensure_ascii, **options)
    return text.replace("\\udfff", GUARD) if ensure_ascii else text


class ChatTemplate:
    def __init__(self, source: str, *, bos_token: str, eos_token: str) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            raise_exception=_refuse,
            strftime_now=lambda pattern: datetime.now().strftime(pattern),
            bos_token=bos_token,
            eos_token=eos_token,
        )
        self.source = source
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(
                f"The chat template is broken at line {error.lineno}: {error.message} "
                "Give a working one with --chat-template."
            ) from None

    def render(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        pieces, size = [], 0
        try:
            for piece in self._template.generate(variables, messages=messages):
                pieces.append(piece)
                if (size := size + len(piece)) > _MAX_PROMPT_CHARACTERS:
                    _refuse("the prompt grows without end")
        except Exception as error:  # A template can raise anything.
            raise TemplateRefusal(str(error).replace(GUARD, "")[:500]) from None
        return "".join(pieces)
