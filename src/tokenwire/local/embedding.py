"""An embedding request on the server's side: from its inputs to tokens, and from a worker's outputs to vectors."""

from collections.abc import Iterable, Sequence

from tokenwire.core.embedding import EmbeddingRequest, Truncation
from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.offload import checkpoint
from tokenwire.local.engine.messages import Embed, Output
from tokenwire.local.tokenizer import Excerpt, Tokenizer
from tokenwire.local.work import AwaitedWork
from tokenwire.local.worker import Worker

MAX_REQUEST_TOKENS = 300_000


class InputEncoder:
    def __init__(self, tokenizer: Tokenizer, context: int) -> None:
        self._tokenizer = tokenizer
        self._context = context

    def encode(self, request: EmbeddingRequest) -> list[list[int]]:
        items: Sequence[str | list[int]] = request.inputs
        named = ((request.param(index), item) for index, item in enumerate(items))
        inputs = ((param, self._fitting(item, param, request.truncation)) for param, item in named)
        return within_budget(inputs, MAX_REQUEST_TOKENS, "input")

    def _fitting(self, item: str | list[int], param: str, truncation: Truncation | None) -> list[int]:
        opening, closing = self._tokenizer.opening, self._tokenizer.closing
        if isinstance(item, str):
            from_end = bool(truncation and truncation.keep_end)
            text = self._tokenizer.excerpt(item, self._context, parse_control=True, from_end=from_end)
        else:
            self._tokenizer.check_ids(item, param, "If the client tokenizes for OpenAI's models, make it send text.")
            item = item[len(opening) :] if item[: len(opening)] == opening else item
            item = item[: -len(closing)] if closing and item[-len(closing) :] == closing else item
            text = Excerpt(item, len(item))
        tokens, own_tokens = text.tokens, len(opening) + len(closing)
        if truncation:
            room = truncation.room(self._context, own_tokens, at_least=1)
            tokens = truncation.cut(tokens, truncation.document_limit(room))
        elif own_tokens + text.total > self._context:
            raise too_long(param, own_tokens + text.total, self._context, estimated=text.estimated)
        if not (tokens or own_tokens):
            raise ApiError(f"Invalid '{param}': it has no tokens.", param=param, code="invalid_value")
        return opening + tokens + closing


def within_budget(inputs: Iterable[tuple[str, list[int]]], budget: int, field: str) -> list[list[int]]:
    """Collect named inputs as they are tokenized, and stop once they hold too many tokens in all."""
    collected, total = [], 0
    for param, tokens in inputs:
        checkpoint()
        collected.append(tokens)
        if (total := total + len(tokens)) > budget:
            message = f"A request may hold {budget} tokens in all, and this one passes that at '{param}'."
            raise ApiError(f"{message} Split the batch.", param=field, code="max_tokens_per_request")
    return collected


def too_long(param: str, count: int, context: int, *, estimated: bool, beside: str = "") -> ContextOverflow:
    stated = f"about {count}" if estimated else count
    # Frameworks recognise this error by OpenAI's wording.
    return ContextOverflow(
        f"This model's maximum context length is {context} tokens. However, '{param}' has {stated} tokens{beside}. "
        'Shorten it or split it, or send "truncate": true.',
        limit=context,
        prompt_tokens=count,
        param=param,
    )


class LocalEmbedding(AwaitedWork[list[bytes]]):
    """The vectors of one request's inputs."""

    def __init__(self, inputs: list[list[int]], dimensions: int) -> None:
        super().__init__()
        self._inputs = inputs
        self._dimensions = dimensions
        self._vectors: list[bytes] = []

    def _subject(self) -> object:
        return self._inputs

    def _message(self, ids: list[int], worker: Worker, probation: int) -> Embed:
        return Embed(ids[0], self._inputs[len(self._vectors) :], self._dimensions, alone=probation > 0)

    def _receive(self, index: int, output: Output) -> None:
        self._vectors += output.vectors
        if output.error is not None:
            self.fail(ApiError(f"The model failed: {output.error}.", status=500))
        elif output.finished:
            self._finish(self._vectors)
