"""One request for text: what a worker is asked, and its outputs as a stream of event batches."""

import asyncio
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from tokenwire.core import events
from tokenwire.core.errors import ApiError
from tokenwire.core.request import Request
from tokenwire.local.choice import ChoiceWriter
from tokenwire.local.engine.messages import Output, Submit
from tokenwire.local.grammar.turn import schema_error
from tokenwire.local.llama import Vocabulary
from tokenwire.local.prompt import Prompt, scores_prompts
from tokenwire.local.work import Work
from tokenwire.local.worker import Worker

# The engine never waits for a reader. One that falls this many events behind loses its stream.
MAX_BACKLOG = 32768


@dataclass
class DraftCounts:
    drafted: int = 0
    accepted: int = 0


class LocalGeneration(Work):
    def __init__(
        self, request: Request, prompts: list[Prompt], vocabulary: Vocabulary, drafts: DraftCounts | None = None
    ) -> None:
        super().__init__(request.choices)
        self._drafts = drafts or DraftCounts()
        self._request = request
        self._prompts = prompts
        self._vocabulary = vocabulary
        self._backlog: list[events.Event] = []
        self._ready = asyncio.Event()
        self._started = False
        self._choices = [
            ChoiceWriter(index, request, prompts[index // request.n], vocabulary) for index in range(request.choices)
        ]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[events.Event]:
        if self.ended and not self._backlog:
            raise StopAsyncIteration
        await self._ready.wait()
        self._ready.clear()
        batch, self._backlog = self._backlog, []
        return batch

    @property
    def slots(self) -> int:
        """One for each choice that has not finished."""
        return 0 if self.ended else sum(not choice.finished for choice in self._choices)

    def _subject(self) -> object:
        request, first = self._request, self._prompts[0]
        asked = [prompt.tokens for prompt in self._prompts], first.grammar and first.grammar.source, first.prediction
        scored = request.top_logprobs, scores_prompts(request)
        return asked, scored, request.sampling, request.n, request.max_tokens, request.stop

    def _message(self, ids: list[int], worker: Worker, probation: int) -> Submit:
        submit = _submission(ids, self._request, self._prompts, self._vocabulary, worker.loaded.context)
        progress = [choice.progress for choice in self._choices] if self._started else []
        return replace(submit, progress=progress, probation=probation)

    def _report(self, error: ApiError) -> None:
        self._emit([events.Failed(error)])

    def _receive(self, index: int, output: Output) -> None:
        if output.grammar_failed and (spec := self._prompts[0].grammar_spec):
            self.fail(schema_error(spec.param, output.error))
        elif output.error is not None:
            self.fail(ApiError(f"Generation failed: {output.error}.", status=500))
        elif len(self._backlog) > MAX_BACKLOG:
            self.fail(ApiError("The stream was read too slowly.", status=500, code="slow_reader"))
        else:
            self._advance(self._choices[index], output)

    def _advance(self, choice: ChoiceWriter, output: Output) -> None:
        if not self._started:
            self._started = True
            self._emit([events.Started(self._prompt_tokens)])
        self._drafts.drafted += output.drafted
        self._drafts.accepted += output.accepted
        self._emit(choice.add(output))
        if choice.finished and self.worker:
            self.worker.cancel([output.id])  # The worker knows nothing of stop strings.
            if all(choice.finished for choice in self._choices):
                self._complete()
                self._emit([self._usage()])

    def _emit(self, batch: list[events.Event]) -> None:
        if batch:
            self._backlog += batch
            self._ready.set()

    @property
    def _prompt_tokens(self) -> int:
        return sum(len(prompt.tokens) for prompt in self._prompts)

    def _usage(self) -> events.Usage:
        # A prompt counts once. Its later choices copy from the first, which is no cache hit for the client.
        cached = sum(choice.reused for choice in self._choices[:: self._request.n])
        generated = sum(choice.generated for choice in self._choices)
        reasoning, prediction = sum(choice.reasoning_tokens for choice in self._choices), None
        if self._request.prediction is not None:
            accepted = sum(len(choice.predicted) for choice in self._choices)
            prediction = events.PredictionUsage(
                accepted, len(self._prompts[0].prediction) * len(self._choices) - accepted
            )
        return events.Usage(self._prompt_tokens, generated, cached, reasoning, prediction)


def _submission(
    ids: list[int], request: Request, prompts: list[Prompt], vocabulary: Vocabulary, context: int
) -> Submit:
    first = prompts[0]  # A request's prompts differ only in their text and tokens.
    wanted = context if request.max_tokens is None else request.max_tokens
    end_tokens, spelt = list(first.end_tokens), vocabulary.markers.tokens
    # Control tokens give no text, so a stop string that spells one is matched as the token. Markup is never a stop.
    stops = [spelt[stop] for stop in request.stop if stop in spelt and spelt[stop] not in first.markers]
    return Submit(
        ids,
        [prompt.tokens for prompt in prompts],
        max_tokens=[min(wanted, context - len(prompt.tokens)) for prompt in prompts],
        boundaries=[prompt.boundaries for prompt in prompts],
        sampling=request.sampling,
        end_tokens=end_tokens + [token for token in stops if token in vocabulary.control],
        banned_tokens=vocabulary.suppressed + (end_tokens if request.sampling.ignore_eos else []),
        top_logprobs=request.top_logprobs,
        grammar=first.grammar,
        prediction=first.prediction,
        call_gate=first.call_gate,
        images=first.images,
        score_prompt=scores_prompts(request),
    )
