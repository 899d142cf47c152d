"""The Lark grammar of a whole turn: free thinking, then free text, an answer under a schema, or calls.

llguidance's lexer takes the longest match and never backs up. So each fixed stretch is one terminal, and free text
ends in a lazy terminal whose last characters are the marker that ends it.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokenwire.local.grammar import schema as schemas
from tokenwire.markup import values
from tokenwire.markup.arguments import marker
from tokenwire.markup.family import Elements, Family, Literal, Tags

_EMPTY = '""'
_ANY = "/(?s:.*)/"
_SPACE = r"/\s*/"
# Enough for the line breaks that templates put after thinking, and too few to run on in.
_GAP = r"/[ \n]{0,3}/"
_PLACEHOLDERS = {"¶": r"/\n?/", "№": "/[0-9]{1,4}/", "§": "/[A-Za-z0-9]{9}/"}
_KEYED_KEYWORDS = {"type", "properties", "required", "additionalProperties", "$defs", "definitions"}


class GrammarTool(NamedTuple):
    """A tool that may be called."""

    name: str
    schema: Any
    """Narrowed. None lets any arguments through, as long as they parse."""


def _text(written: str) -> str:
    """The Lark expression for a text of the family table, with its placeholders."""
    parts = [_PLACEHOLDERS.get(part) or _exact(part) for part in re.split("([¶№§])", written) if part]
    return " ".join(parts) or _EMPTY


def _exact(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


def _element_text(syntax: Elements) -> str:
    return f"({_ANY} & ~({_ANY} {_exact(syntax.tag_open)} {_ANY}))"


class _Lark:
    """The definitions of a grammar. Each method defines a symbol once, and returns its name."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}

    def _define(self, prefix: str, body: str, options: str = "") -> str:
        return self._names.setdefault((options, body), f"{prefix}{len(self._names)}")

    def terminal(self, *parts: str) -> str:
        return self._define("T", " ".join(parts), " ")

    def lazy(self, *parts: str) -> str:
        return self._define("lazy", self.terminal(*parts), "[lazy]")

    def rule(self, body: str) -> str:
        return self._define("rule", body)

    def source(self, start: str, extra: str) -> str:
        lines = [f"{name}{options.strip()}: {body}" for (options, body), name in self._names.items()]
        return "\n".join([f"start: {start}", *lines, extra])


class TurnGrammar:
    def __init__(self, family: Family, tools: Sequence[GrammarTool], *, parallel: bool) -> None:
        self._family = family
        self._tools = tools
        self._parallel = parallel and family.again is not None
        self._lark = _Lark()
        self._recursive_rules = ""

    def source(self, *, must_call: bool, answer: Any, thinking_until: str | None, may_think: bool) -> str:
        """Write the grammar. `answer` is the schema of a text answer, or None for free text."""
        family, lark = self._family, self._lark
        free = answer is None and not must_call

        def body(gap: str, opened: bool) -> str:
            return self._free_body(gap) if free else self._constrained_body(gap, opened, must_call, answer)

        # After thinking, a header family's next message needs its opening, and any other may leave a gap.
        gap = _text(family.next_message) if family.next_message else _GAP
        if thinking_until:
            start = self._thought(thinking_until, body(gap, False))
        else:
            options = [body(_EMPTY, True)]
            for opening, close in family.thinking if may_think or free else ():
                opened = lark.lazy(_SPACE if free else _GAP, _text(opening))
                options.append(f"{opened} {self._thought(close, body(gap, False))}")
            start = _either(options)
        return lark.source(start, self._recursive_rules)

    def _thought(self, close: str, then: str) -> str:
        family = self._family
        # The parser would take these for the start of something else.
        barred = [f"{_SPACE} {_text(opening)}" for opening, other in family.thinking if other != close]
        barred += [f"{_ANY} {_text(opening)}" for opening in filter(None, (family.answer[0], family.next_message))]
        thought = f"({_ANY} & ~({_either(barred)} {_ANY}))" if barred else _ANY
        options = [f"{self._lark.lazy(thought, _text(close))} {then}"]
        if family.calls_end_thinking and self._tools:
            options += self._triggered_calls()
        return _either(options)

    def _free_body(self, gap: str) -> str:
        lark, family = self._lark, self._family
        no_call = f"~({_ANY} {_either(map(_text, family.call_markers))} {_ANY})"
        if not self._tools:
            # Tools exist and may not be used, so a call must not even open.
            return lark.terminal(_ANY, "&", no_call)
        options = [lark.terminal(_ANY), *self._triggered_calls()]
        if family.empty_list:
            # The model may still decline after it has opened the list. Then it owes the user some text.
            trigger = family.opens[0]
            rest = lark.terminal(_text(family.empty_list.removeprefix(trigger)))
            text = lark.terminal(f"({_GAP} /\\S/ {_ANY})", "&", no_call)
            options.append(f"{lark.lazy(_ANY, _text(trigger))} {rest} {text}")
        if family.bare:
            # With no marker, only an offered tool's name shows that a call has begun.
            leads = _either(_text(lead.strip()) for lead in family.leads if lead.startswith(family.bare))
            for tool in self._tools:
                opening = lark.lazy(_SPACE, leads, self._named(tool))
                options.append(f"{opening} {self._arguments(tool)} {self._after_first_call()}")
        return _either(options)

    def _triggered_calls(self) -> list[str]:
        family, options = self._family, []
        for trigger in family.call_markers:
            rests = [lead.partition(trigger)[2] for lead in family.leads if trigger in lead] or [""]
            options.append(f"{self._lark.lazy(_ANY, _text(trigger))} {self._calls(_either(map(_text, rests)))}")
        return options

    def _constrained_body(self, gap: str, opened: bool, must_call: bool, answer: Any) -> str:
        """Calls, or an answer under a schema. With `opened`, the prompt may have opened the answer's wrapper."""
        lark, (before, after) = self._lark, self._family.answer
        before = f"({_text(before)})?" if opened and after else _text(before)
        options = []
        if self._tools:
            empty_answer = f"{before} {_text(after)}" if self._family.answer_before_calls else ""
            options.append(self._calls(f"{gap} {empty_answer} {_either(map(_text, self._family.leads))}"))
        if not must_call:
            if gap == before == _EMPTY:
                opening = ""
            elif before == _EMPTY or (opened and after):
                opening = f"{lark.terminal(gap, before)}?"
            else:
                opening = lark.terminal(gap, before)
            options.append(f"{opening} {lark.rule(schemas.as_rule(answer))}")
        return _either(options)

    def _calls(self, lead: str) -> str:
        return f"{self._one_call(lead)} {self._after_first_call()}"

    def _named(self, tool: GrammarTool) -> str:
        after, syntax = _either(map(_text, self._family.after_name)), self._family.arguments
        return f"{_exact(tool.name)} {after}" if syntax or self._family.after_name != ("",) else _exact(tool.name)

    def _one_call(self, lead: str) -> str:
        lark = self._lark
        return lark.rule(
            " | ".join(f"{lark.terminal(lead, self._named(tool))} {self._arguments(tool)}" for tool in self._tools)
        )

    def _after_first_call(self) -> str:
        family, lark = self._family, self._lark
        close = lark.terminal(_text(family.close)) if family.close else ""
        more = f"({self._one_call(_text(family.again or ''))} {close})*" if self._parallel else ""
        return f"{close} {more} {lark.terminal(_text(family.end)) if family.end else ''}"

    def _arguments(self, tool: GrammarTool) -> str:
        syntax, lark = self._family.arguments, self._lark
        if syntax is None:
            return lark.rule(schemas.as_rule({"type": "object"} if tool.schema is None else tool.schema))
        close = lark.terminal(_text(syntax.close))
        if tool.schema is not None and self._declares_keys(tool.schema):
            return f"{self._declared(tool.schema, syntax)} {close}"
        if isinstance(syntax, Tags):
            return f"{self._any_tags(syntax)} {close}"
        if isinstance(syntax, Elements):
            return f"{self._any_elements(syntax)} {close}"
        return f"{self._any_members(syntax)} {close}"

    @staticmethod
    def _declares_keys(root: Any) -> bool:
        schema = values.resolved(root, root)
        declared = values.properties(root)
        extra = schema.get("additionalProperties", True)
        if others := [key for key in schema if key not in _KEYED_KEYWORDS and not key.startswith("x-")]:
            raise schemas.Unenforceable(f"this model's call format cannot hold {others[0]!r} at the top level")
        if not set(schema.get("required", ())) <= declared.keys():
            raise schemas.Unenforceable("'required' names a key that 'properties' lacks")
        return bool(declared) or extra not in (True, {})

    def _declared(self, root: Any, syntax: Tags | Elements | Literal) -> str:
        """The declared keys in order. `first` may start the arguments, and `rest` follows another member."""
        lark, required = self._lark, values.resolved(root, root).get("required", ())
        members = list(values.properties(root).items())
        if isinstance(syntax, Literal) and syntax.quote:
            members.sort()  # Such templates sort their keys, and the model has learnt to.
        first = rest = ""
        for key, schema in reversed(members):
            opening, following = (self._member(key, schema, root, syntax, comma) for comma in (False, True))
            if key in required:
                first, rest = lark.rule(f"{opening} {rest}"), lark.rule(f"{following} {rest}")
            else:
                first, rest = lark.rule(f"{opening} {rest} | {first}"), lark.rule(f"{following} {rest} | {rest}")
        return first

    def _member(self, key: str, schema: Any, root: Any, syntax: Tags | Elements | Literal, comma: bool) -> str:
        lark, choices = self._lark, values.raw_choices(schema, root)
        nullable = choices is not None and "null" in values.types(schema, root)
        value = schemas.as_rule({"type": "null"} if nullable else schemas.part_of(root, schema))
        options = []
        if isinstance(syntax, Literal):
            named = ("/, ?/" if comma else _EMPTY, _exact(key + syntax.assign))
            if choices is not None and syntax.quote:
                quote = _text(syntax.quote)
                text = lark.lazy(quote, _either(map(_exact, choices)) if choices else _ANY, quote)
                options = [text, lark.rule(value)] if nullable else [text]
            else:
                options = [lark.rule(schemas.as_rule(schemas.part_of(root, schema)))]
            return f"{lark.terminal(*named)} {_either(options)}"
        if isinstance(syntax, Elements):
            opening, close = (_exact(f"{tag}{key}>") for tag in (syntax.tag_open, syntax.end_tag_open))
            if choices is not None:
                text = _either(map(_exact, choices)) if choices else _element_text(syntax)
                options.append(lark.terminal(text, close))
            if choices is None or (nullable and choices):
                options.append(f"{lark.rule(value)} {lark.terminal(close)}")
            return f"{lark.terminal(opening)} {_either(options)}"
        pad = syntax.padding
        close = _text(pad + syntax.value_close)

        def head(attributes: Iterable[str]) -> str:
            opening = _text(syntax.value_open + pad)
            return lark.terminal(_text(syntax.key_open), _exact(key), _either(map(_text, attributes)), opening)

        if choices:
            options.append(f"{head([syntax.text_attributes])} {lark.terminal(_either(map(_exact, choices)), close)}")
        elif choices is not None:
            # Any tag ends the value. A model that is refused the one it wants would otherwise misspell it, as data.
            options.append(f"{head([syntax.text_attributes])} {self._tag_text(syntax, ['<'])}")
        if choices is None or (nullable and (choices or syntax.text_attributes not in syntax.json_attributes)):
            options.append(f"{head(syntax.json_attributes)} {lark.rule(value)} {lark.terminal(close)}")
        return _either(options)

    def _tag_text(self, tags: Tags, enders: Iterable[str]) -> str:
        """Raw text and its closing tag, which is data unless one of the `enders` follows it."""
        lark, close = self._lark, _text(tags.value_close)
        follows = _either(_text(marker(text)) for text in enders)
        more = lark.lazy(f"({_ANY} {close})", "&", f"~({_SPACE} {follows} {_ANY})")
        return f"{lark.lazy(_ANY, close)} {more}*"

    def _any_tags(self, tags: Tags) -> str:
        attributes = _either(map(_text, (tags.text_attributes, *tags.json_attributes)))
        head = self._lark.terminal(_text(tags.key_open), r'/[^<>"\n]{1,200}/', attributes, _text(tags.value_open))
        return f"({head} {self._tag_text(tags, (tags.key_open, tags.close))})*"

    def _any_elements(self, syntax: Elements) -> str:
        lark, name = self._lark, r'/[^<>\/\n][^<>\n]{0,200}/ ">"'
        opening, close = (f"{_exact(tag)} {name}" for tag in (syntax.tag_open, syntax.end_tag_open))
        content = f"{lark.terminal(_element_text(syntax), close)} | element+ {lark.terminal(close)}"
        self._recursive_rules = f"element: {lark.terminal(opening)} ({content})"
        return "element*"

    def _any_members(self, syntax: Literal) -> str:
        lark = self._lark
        if syntax.quote:
            string = lark.lazy(_text(syntax.quote), _ANY, _text(syntax.quote))
            key = lark.terminal(r"""/[^:,{}\[\]<"'\s][^:,{}\[\]<"\n]{0,200}/""")
        else:
            escape = r"""\\(["'\\bfnrt]|u[0-9a-fA-F]{4})"""
            string = key = lark.terminal(rf"""/"([^"\\\n]|{escape})*"/ | /'([^'\\\n]|{escape})*'/""")
        word = lark.terminal(r"/-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|[Tt]rue|[Ff]alse|null|None/")
        comma = lark.terminal("/, ?/")
        pair = f"{key} {lark.terminal('/: ?/')} value"
        self._recursive_rules = (
            f'value: {string} | {word} | "[" (value ({comma} value)*)? "]" | "{{" ({pair} ({comma} {pair})*)? "}}"'
        )
        member = pair if syntax.quote else f"{lark.terminal(r'/[A-Za-z_][A-Za-z0-9_]{0,200}=/')} value"
        return f"({member} ({comma} {member})*)?"
