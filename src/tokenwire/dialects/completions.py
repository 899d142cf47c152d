"""`/v1/completions`, the legacy API."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from tokenwire.core import events
from tokenwire.core.answer import Choice
from tokenwire.core.errors import unsupported
from tokenwire.core.json import Json
from tokenwire.core.request import Prompts, Request
from tokenwire.dialects.base import Options, ParsedRequest
from tokenwire.dialects.body import convert, invalid
from tokenwire.dialects.chunks import ChunkEncoder
from tokenwire.dialects.parameters import (
    MAX_CHOICES,
    Parameters,
    TopLogprobs,
    read_parameters,
    stated_sampling,
    token_limit,
)

_Tokens = Annotated[list[Annotated[int, Meta(ge=0)]], Meta(min_length=1)]


class _Body(Parameters, kw_only=True):
    prompt: str | Annotated[list[Any], Meta(min_length=1)]
    max_tokens: int = 16
    max_completion_tokens: int | None = None
    logprobs: TopLogprobs | bool = False
    echo: bool = False
    suffix: str | None = None
    best_of: int | None = None


def parse(body: Json, options: Options) -> ParsedRequest:
    given = read_parameters(body, _Body)
    if given.best_of not in (None, 1, given.n):
        raise unsupported("best_of", "'best_of' is not supported here. Use 'n' with 'logprobs'.")
    if given.echo and given.suffix:
        raise invalid("suffix", "it cannot be used with 'echo'")
    if given.max_completion_tokens is None:
        max_tokens = token_limit(given.max_tokens, "max_tokens", least=0)
    else:
        max_tokens = token_limit(given.max_completion_tokens, "max_completion_tokens")
    request = Request(
        model=given.model,
        input=Prompts(_prompts(given.prompt), given.echo, given.suffix or None),
        sampling=given.sampling,
        stated=stated_sampling(body),
        n=given.n,
        max_tokens=max_tokens,
        stop=given.stops,
        prediction=given.predicted_text,
        top_logprobs=None if given.logprobs is False else int(given.logprobs),
    )
    if request.choices > MAX_CHOICES:
        raise invalid("prompt", f"it asks for {request.choices} choices, and the limit is {MAX_CHOICES}")
    return ParsedRequest(request, given.stream, partial(_Encoder, request, options, given.include_usage))


def _prompts(prompt: str | list[Any]) -> list[str] | list[list[int]]:
    if isinstance(prompt, str):
        return [prompt]
    if isinstance(prompt[0], str):
        return convert(prompt, list[str], "prompt")
    if isinstance(prompt[0], list):
        return convert(prompt, list[_Tokens], "prompt")
    return [convert(prompt, list[Annotated[int, Meta(ge=0)]], "prompt")]


def _token_text(token: bytes) -> str:
    try:
        return token.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token)


def _top_logprobs(entry: events.TokenLogprob) -> dict[str, float] | None:
    if entry.logprob is None:
        return None
    # As at OpenAI, the chosen token is listed even when it is not among the likeliest.
    return {_token_text(token): value for token, value in [*entry.alternatives, (entry.token, entry.logprob)]}


class _Encoder(ChunkEncoder):
    id_prefix = "cmpl-"
    chunk_object = whole_object = "text_completion"

    def _streamed_choices(self, batch: list[events.Event]) -> list[Json]:
        entries: list[Json] = []
        for event in batch:
            match event:
                case events.PartDelta():
                    entries.append(self._entry(event.choice, event.text, event.logprobs))
                case events.ChoiceFinished():
                    # `length` rides on the last token; `stop` has a chunk of its own.
                    if not (event.reason == "length" and entries and entries[-1]["index"] == event.choice):
                        entries.append(self._entry(event.choice, "", ()))
                    entries[-1]["finish_reason"] = event.reason
        return entries

    def _entry(self, index: int, text: str, tokens: Sequence[events.TokenLogprob]) -> Json:
        return {"text": text, "index": index, "logprobs": self._logprobs(tokens), "finish_reason": None}

    def _whole_choice(self, choice: Choice) -> Json:
        reason = choice.finish and choice.finish.reason
        return {"text": choice.text(), "logprobs": self._logprobs(choice.logprobs), "finish_reason": reason}

    def _logprobs(self, tokens: Sequence[events.TokenLogprob]) -> Json | None:
        if self._request.top_logprobs is None:
            return None
        return {
            "tokens": [_token_text(entry.token) for entry in tokens],
            "token_logprobs": [entry.logprob for entry in tokens],
            "top_logprobs": [_top_logprobs(entry) for entry in tokens],
            "text_offset": [entry.offset for entry in tokens],
        }
