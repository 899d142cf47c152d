"""The routes that show a model's prompts and tokens."""

from collections.abc import Callable

from tokenwire.core.backend import Backend
from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.core.offload import offload
from tokenwire.core.response import Whole, json_response
from tokenwire.core.tokenizing import Tokenizing
from tokenwire.dialects.base import Options
from tokenwire.dialects.tokenizing import parse_detokenize, parse_template, parse_tokenize
from tokenwire.server.http.router import Call

# About what a token takes in an answer, with its piece.
_TOKEN_BYTES = 32


async def apply_template(options: Options, call: Call, fields: Json, backend: Backend) -> Whole:
    request, with_tokens = await call.body.offload(lambda: parse_template(fields, options))
    text, tokens = await _tokenizing(backend).apply_template(request, with_tokens=with_tokens)
    answer = {"prompt": text} if tokens is None else {"prompt": text, "tokens": tokens}
    return await _respond(call, lambda: answer, len(text) + _TOKEN_BYTES * len(tokens or ()))


async def tokenize(call: Call, fields: Json, backend: Backend) -> Whole:
    parsed = await call.body.offload(lambda: parse_tokenize(fields))
    tokens = await _tokenizing(backend).tokenize(parsed.request)
    return await _respond(call, lambda: parsed.answer(tokens), _TOKEN_BYTES * len(tokens.ids))


async def detokenize(call: Call, fields: Json, backend: Backend) -> Whole:
    text = await _tokenizing(backend).detokenize(await call.body.offload(lambda: parse_detokenize(fields)))
    return await _respond(call, lambda: {"content": text}, len(text))


async def _respond(call: Call, answer: Callable[[], Json], size: int) -> Whole:
    call.body.memory.grow(size)  # An answer can be far larger than its request, and waits for a slow reader.
    return await offload(lambda: json_response(answer()), size)


def _tokenizing(backend: Backend) -> Tokenizing:
    if not isinstance(backend, Tokenizing):
        message = f"The model {backend.name!r} does not show its prompts or tokens."
        raise ApiError(message, param="model", code="model_not_supported")
    return backend
