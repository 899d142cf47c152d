"""An embedding request on the server's side: from its inputs to tokens, and from a worker's outputs to vectors."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from tokenwire.core.embedding import EmbeddingRequest
from tokenwire.core.errors import ApiError, ContextOverflow
from tokenwire.core.offload import checkpoint
from tokenwire.local.engine.messages import Embed, Output
from tokenwire.local.llama import Vocabulary
from tokenwire.local.wordpiece import WordPiece
from tokenwire.local.worker import Worker

MAX_REQUEST_TOKENS = 300_000
# A text of more characters is first tokenized in part, to refuse it early.
_LONG_TEXT = 2**16


class InputEncoder:
    def __init__(self, vocabulary: Vocabulary, context: int) -> None:
        self._tokenize: Callable[[str], list[int]] = (
            WordPiece(vocabulary).encode if vocabulary.is_wordpiece else partial(vocabulary.encode, parse_control=True)
        )
        self._opening, self._closing = vocabulary.frame()
        self._vocabulary_size = vocabulary.size
        self._context = context

    def encode(self, request: EmbeddingRequest) -> list[list[int]]:
        items: Sequence[str | list[int]] = request.inputs
        inputs, total = [], 0
        for index, item in enumerate(items):
            checkpoint()
            inputs.append(self._fitting(item, request.param(index)))
            if (total := total + len(inputs[-1])) > MAX_REQUEST_TOKENS:
                raise ApiError(
                    f"A request may hold {MAX_REQUEST_TOKENS} tokens in all, and this one passes that at "
                    f"'{request.param(index)}'. Split the batch.",
                    param="input",
                    code="max_tokens_per_request",
                )
        return inputs

    def _fitting(self, item: str | list[int], param: str) -> list[int]:
        opening, closing = self._opening, self._closing
        if isinstance(item, str):
            tokens = opening + self._text(item, param) + closing
        elif max(item) >= self._vocabulary_size:
            raise ApiError(
                f"Invalid '{param}': this model's token ids are below {self._vocabulary_size}. "
                "If the client tokenizes for OpenAI's models, make it send text.",
                param=param,
                code="invalid_value",
            )
        else:
            tokens = item if item[: len(opening)] == opening else opening + item
            tokens = tokens if tokens[len(tokens) - len(closing) :] == closing else tokens + closing
        if not tokens:
            raise ApiError(f"Invalid '{param}': it has no tokens.", param=param, code="invalid_value")
        if len(tokens) > self._context:
            raise self._too_long(len(tokens), param)
        return tokens

    def _text(self, text: str, param: str) -> list[int]:
        length = _LONG_TEXT
        while length < len(text):
            # Twice the context leaves room for the cut to have split a word.
            if (count := len(self._tokenize(text[:length]))) > 2 * self._context + 100:
                raise self._too_long(count * len(text) // length, param, estimated=True)
            length *= 2
        return self._tokenize(text)

    def _too_long(self, count: int, param: str, *, estimated: bool = False) -> ContextOverflow:
        stated = f"about {count}" if estimated else count
        # Frameworks recognise this error by OpenAI's wording.
        return ContextOverflow(
            f"This model's maximum context length is {self._context} tokens. However, '{param}' has {stated} tokens. "
            "Shorten it or split it.",
            limit=self._context,
            prompt_tokens=count,
            param=param,
        )


class LocalEmbedding:
    """One request on a worker."""

    def __init__(self, inputs: list[list[int]], dimensions: int, worker: Worker) -> None:
        self._worker = worker
        self._received: list[bytes] = []
        self.vectors: asyncio.Future[list[bytes]] = asyncio.get_running_loop().create_future()
        self._id = worker.listen(self._receive)
        worker.submit(Embed(self._id, inputs, dimensions))

    def cancel(self) -> None:
        self._worker.cancel([self._id])

    def fail(self, error: ApiError) -> None:
        self.cancel()
        if not self.vectors.done():
            self.vectors.set_exception(error)

    def _receive(self, output: Output) -> None:
        self._received += output.vectors
        if output.error is not None:
            self.fail(ApiError(f"Embedding failed: {output.error}.", status=500))
        elif output.finished and not self.vectors.done():
            self.vectors.set_result(self._received)
