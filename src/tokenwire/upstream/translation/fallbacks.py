"""Changes to a request, for upstreams that refuse it as it is, and those of chat. Each is a function of the body."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tokenwire.core.json import Json
from tokenwire.core.request import Conversation
from tokenwire.upstream.translation import history
from tokenwire.upstream.translation.writing import asks_of_media
from tokenwire.wire.chat.delta import REASONING_FIELDS

BAD_REQUEST = (400, 422)
_REFUSAL_OF_FIELD = (
    # "Unknown parameter: 'F'", "does not support parameters: ['a', 'F']", "extra_forbidden, loc: ['body', 'F']"
    r"(?:(?:unsupported|unknown|unrecogni[sz]ed|unexpected|extra\w*|additional|not support)[ _](?:\w+ )?"
    r"(?:param|argument|field|key|propert|name|option)\w*(?: supplied| provided)?|not support"
    r"|argument not supported[\w ]{0,20}|not permitted, field|extra_forbidden\W+loc)"
    r"\W{1,6}(?:[\w-]{1,64}+[\]'\"`\\]{0,3}+[,.\[][ '\"`\\]{0,3}+){0,16}(?:FIELD)\b"
    # "'F' is not supported", "F: Extra inputs are not permitted"
    r"|\b(?:FIELD)\W{1,8}(?:msg\W+|parameter |field )?(?:is |are |was )?(?:currently )?"
    r"(?:un(?:supported|known|expected|recogni)|deprecated|extra (?:input|field)|cannot find field"
    r"|(?:not|no longer) (?:currently |yet )?(?:supported|permitted|allowed|recogni|a valid (?:param|field|argument)))"
)
_COMPLAINT_OF_VALUE = re.compile(
    r"(?:unsupported|invalid)[ _]value|at (?:most|least)|too (?:large|high|big|small|low|long)|exceed|range|between"
    r"|(?:less|greater|more|larger|higher) than|above|below|over \d|[<>=] ?-?\d|(?:tokens|support)\W+-?\d",
    re.IGNORECASE,
)
_QUOTED_VALUE = re.compile(r"(?:input|, value)\W{0,2}:")


def refuses_field(fields: str) -> Callable[[str], object]:
    """Make a test for an error that refuses one of these fields itself, and not the value that it was given."""
    refusal = re.compile(_REFUSAL_OF_FIELD.replace("FIELD", fields), re.IGNORECASE)

    def test(text: str) -> bool:
        return any(
            not _COMPLAINT_OF_VALUE.search(
                text[max(found.start() - 30, 0) : found.end()] + _QUOTED_VALUE.split(text[found.end() :][:80])[0]
            )
            for found in refusal.finditer(text)
        )

    return test


def mentions(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.IGNORECASE).search


@dataclass(frozen=True)
class RequestFallback:
    name: str
    """What it does, for the log."""
    apply: Callable[[Json], Json]
    """Gives the changed body, and leaves its argument alone."""
    named_by: Callable[[str], object]
    """Whether an error's text asks for it."""
    lasting: bool = True
    """The refusal holds for any request, so later ones need not try the original."""
    statuses: tuple[int, ...] = BAD_REQUEST
    guessed_on: tuple[int, ...] = ()
    """The statuses on which it is tried even if the error gives no reason that we know."""


def omit(fields: Json, names: tuple[str, ...]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def leaving_out(*names: str) -> RequestFallback:
    return RequestFallback(f"leaves out {names[0]}", partial(omit, names=names), refuses_field("|".join(names)))


def _with_newer_limit(body: Json) -> Json:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}


def _with_null_limit(body: Json) -> Json:
    return body | {name: None for name in ("max_tokens", "max_completion_tokens") if body.get(name) == -1}


def _without_past_reasoning(body: Json) -> Json:
    return {**body, "messages": [omit(message, REASONING_FIELDS) for message in body["messages"]]}


def _without_strict(body: Json) -> Json:
    if not (schema := body.get("response_format", {}).get("json_schema")):
        return body
    return {**body, "response_format": {"type": "json_schema", "json_schema": omit(schema, ("strict",))}}


# Clients of LM Studio and llama.cpp ask for no limit with -1. Only a relayed request can still hold it.
NULL_FOR_NO_LIMIT = RequestFallback("sends null for a limit of -1", _with_null_limit, mentions(r"max\w*tokens"))
# These read only `messages`, and take any JSON there.
LATE_SYSTEM = RequestFallback(
    "sends a late system message as a user message",
    history.late_system_as_user,
    mentions(r"system\W{1,3}(?:message|prompt|role|turn|instruction)|role\W+system|roles (?:must|are)|jinja"),
    # A chat template that raises is a 500 from llama-server. An error inside a 200 counts as a 502.
    statuses=(*BAD_REQUEST, 500, 502),
    guessed_on=(*BAD_REQUEST, 500),
)
_ALTERNATING = RequestFallback(
    "makes the user's and the assistant's turns alternate",
    history.alternating_turns,
    mentions(
        r"(?:must|should) (?:be )?alternat(?:e|ing)\b|alternate between|(?:successive|consecutive) (?:user|assist)"
        r"|role\W+user\W+after role|(?:first message[^.]{0,80}must|must start with)[^.]{0,20}user"
    ),
    # Joined ahead of a refusal, an earlier turn's image would count as the question's, and get no note.
    lasting=False,
    statuses=(*BAD_REQUEST, 500, 502),
)
PAST_MEDIA = RequestFallback(
    "sends a note in place of the images and files of earlier turns and tool results",
    history.notes_for_past_media,
    mentions(r"image|\bvision|multi-?modal|modalit|mmproj"),
    # The complaint may be of one broken image, and the next conversation's may be fine.
    lasting=False,
    # OpenRouter finds no endpoint for a text-only model, and llama-server fails.
    statuses=(*BAD_REQUEST, 404, 415, 500, 501, 502),
    guessed_on=BAD_REQUEST,
)
HISTORY_FALLBACKS = (LATE_SYSTEM, _ALTERNATING, PAST_MEDIA)
FALLBACKS = (
    RequestFallback(
        "leaves out stream_options",
        partial(omit, names=("stream_options",)),
        mentions("stream_options|include_usage"),
        guessed_on=BAD_REQUEST,
    ),
    RequestFallback("sends max_tokens as max_completion_tokens", _with_newer_limit, refuses_field("max_tokens")),
    RequestFallback(
        "leaves out earlier turns' reasoning", _without_past_reasoning, refuses_field("|".join(REASONING_FIELDS))
    ),
    leaving_out("chat_template_kwargs"),
    leaving_out("parallel_tool_calls"),
    leaving_out("continue_final_message", "add_generation_prompt"),
    # These two are wishes that a model may not grant, so a refusal of the value counts too, for that request alone.
    RequestFallback(
        "leaves out reasoning_effort",
        partial(omit, names=("reasoning_effort",)),
        mentions("reasoning.?effort|support thinking"),
        lasting=False,
    ),
    RequestFallback(
        "leaves out a schema's strict",
        _without_strict,
        mentions(r"\bstrict\b|schema for response_format"),
        lasting=False,
    ),
    *HISTORY_FALLBACKS,
)
FALLBACKS_FOR_A_TEXT_QUESTION = tuple(
    replace(each, apply=history.notes_for_all_media) if each is PAST_MEDIA else each for each in FALLBACKS
)


def chat_fallbacks(conversation: Conversation) -> tuple[RequestFallback, ...]:
    return FALLBACKS if asks_of_media(conversation) else FALLBACKS_FOR_A_TEXT_QUESTION


class Negotiation:
    """One request's body, changed by one fallback after each refusal. None applies twice, so the tries are few."""

    def __init__(self, body: Json, fallbacks: tuple[RequestFallback, ...] = FALLBACKS) -> None:
        self.body = body
        self.applied: list[RequestFallback] = []
        self.learned: list[RequestFallback] = []
        """The lasting ones that a refusal named and no later refusal did. They hold once the request succeeds."""
        self._fallbacks = fallbacks

    def fall_back(self, status: int, text: str) -> bool:
        """Change the body after a refusal, whose `error_text` is given. False means that no change would help."""
        named = [each for each in self._fallbacks if status in each.statuses and each.named_by(text)]
        self.learned = [each for each in self.learned if each not in named]
        if fallback := self._apply_first(named):
            self.learned += [fallback] if fallback.lasting else []
            return True
        # Not every server says what it refuses. One that blames some other parameter has said it.
        if named or any(name in text for name in self.body if "_" in name or name == "temperature"):
            return False
        return bool(self._apply_first([each for each in self._fallbacks if status in each.guessed_on]))

    def _apply_first(self, candidates: list[RequestFallback]) -> RequestFallback | None:
        for fallback in candidates:
            if fallback not in self.applied and (changed := fallback.apply(self.body)) != self.body:
                self.body = changed
                self.applied.append(fallback)
                return fallback
        return None
