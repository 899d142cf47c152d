"""The least that any server must do: llama.cpp's decode and an argmax, in a loop."""

import time

import numpy as np

from bench.servers import Settings
from bench.workloads import ANSWER_TOKENS
from tokenwire.local.batch import Feed
from tokenwire.local.llama import Context, Model

BARE = "bare loop"
_PROMPT = list(range(100, 138))


class BareLoop:
    def __init__(self, settings: Settings) -> None:
        self._model = Model(settings.model_file, gpu_layers=0)
        self._context = Context(self._model, context=settings.context, slots=1, threads=settings.threads)
        self._context.decode([Feed(0, 0, _PROMPT, 0)])

    def tokens_per_second(self, _: int) -> list[float]:
        self._context.trim(0, len(_PROMPT))
        token, start = _PROMPT[0], time.perf_counter()
        for position in range(len(_PROMPT), len(_PROMPT) + ANSWER_TOKENS):
            token = int(np.argmax(self._context.decode([Feed(0, position, [token], 1)])[0]))
        return [ANSWER_TOKENS / (time.perf_counter() - start)]
