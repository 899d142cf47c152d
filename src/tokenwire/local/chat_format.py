"""A model's chat templates, each with the tokens that end a turn and that mark up an answer under it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tokenwire.core.request import Conversation
from tokenwire.local.chat.capabilities import TemplateCapabilities
from tokenwire.local.chat.render import ChatRenderer
from tokenwire.local.chat.template import ChatTemplate
from tokenwire.local.engine.messages import CallGate
from tokenwire.local.llama import Vocabulary
from tokenwire.markup.families import BUILT_IN, FAMILIES
from tokenwire.markup.family import Family
from tokenwire.markup.signs import recognise


@dataclass(frozen=True)
class ChatSettings:
    template: str | None = None
    """The source of a template to use in place of the model's."""
    tool_format: str | None = None


def _call_gate(family: Family, vocabulary: Vocabulary) -> CallGate | None:
    if (margin := family.tool_prompt.call_margin) is None:
        return None
    json_starts = [token for token, piece in enumerate(vocabulary.pieces) if piece.lstrip().startswith((b"[", b"{"))]
    call, refusal = (vocabulary.encode_inside(opening)[0] for opening in (family.opens[0], "No"))
    return CallGate(call, margin, refusal, family.tool_prompt.refusal_margin, json_starts)


class ChatFormat:
    """One template, in one vocabulary."""

    def __init__(self, vocabulary: Vocabulary, source: str, chosen: Family | None, fallback: Family = BUILT_IN) -> None:
        """The family is `chosen`, or else the template's own, or else `fallback`."""
        bos, eos = vocabulary.spelling(vocabulary.bos), vocabulary.spelling(vocabulary.eos)
        template = ChatTemplate(source, bos_token=bos, eos_token=eos)
        capabilities = TemplateCapabilities.of(template)
        width = vocabulary.metadata(f"{vocabulary.metadata('general.architecture')}.embedding_length")
        recognised = recognise(source, capabilities.written_call, int(width or 0))
        family = chosen or (fallback if recognised is BUILT_IN else recognised)
        self.renderer = ChatRenderer(template, family, vocabulary.markers.escape)
        self.unknown_calls = not chosen and family is BUILT_IN and bool(capabilities.written_call or capabilities.tools)
        """The template knows tools, in a format that is no family's."""
        self._vocabulary = vocabulary
        self.end_tokens = vocabulary.end_tokens
        self.end_markers: tuple[str, ...] = ()
        self._learn_end_of_turn(capabilities.after_answer)
        self.end_tokens |= self._spelt_in(family.turn_ends)
        self.markers = self._spelt_in(family.markup) - self.end_tokens
        """The control tokens that calls and reasoning are written in."""
        self.thinking_markers = self.markers if any(family.answer) else self._spelt_in(sum(family.thinking, ()))
        self.call_gate = _call_gate(family, vocabulary)

    def _spelt_in(self, texts: Iterable[str]) -> frozenset[int]:
        return frozenset(token for _, _, token in self._vocabulary.markers.split("".join(texts)) if token is not None)

    def _learn_end_of_turn(self, after_answer: str) -> None:
        """See what the template puts after an answer: a model's metadata often names another token."""
        if self.end_tokens & self._spelt_in([after_answer]):
            return  # What comes before that token may only close a part, and closes the reasoning too.
        if (token := self._vocabulary.markers.leading(after_answer)) is not None:
            self.end_tokens |= {token}
        elif marker := re.match(r"<[^<>\s]+>", after_answer):
            self.end_markers = (marker[0],)


class ChatFormats(NamedTuple):
    """A model's formats. They are one and the same unless it has a `tool_use` template beside its default."""

    plain: ChatFormat
    with_tools: ChatFormat

    def for_conversation(self, conversation: Conversation) -> ChatFormat:
        # A `tool_use` template tells the model to call tools even when it is given none.
        return self.with_tools if conversation.callable_tools else self.plain


def chat_formats(vocabulary: Vocabulary, settings: ChatSettings) -> ChatFormats | None:
    """The formats of a model, or None if it has no template."""
    default = settings.template or vocabulary.chat_template() or ""
    if not (tool_use := settings.template or vocabulary.chat_template("tool_use") or default):
        return None
    chosen = FAMILIES.get(settings.tool_format or "")
    with_tools = ChatFormat(vocabulary, tool_use, chosen)
    # In place of a default, a file may have only the name of one of llama.cpp's own, such as "chatml".
    if default == tool_use or "messages" not in default:
        return ChatFormats(with_tools, with_tools)
    # Past calls keep the model's own format, also where the default template knows none.
    return ChatFormats(ChatFormat(vocabulary, default, chosen, with_tools.renderer.family), with_tools)
