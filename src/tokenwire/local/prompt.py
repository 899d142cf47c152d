"""From a request to the tokens that the model continues."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from tokenwire.core.errors import ApiError, ContextOverflow, unsupported
from tokenwire.core.offload import checkpoint
from tokenwire.core.record import current
from tokenwire.core.request import Conversation, Prompts, Request
from tokenwire.core.tokenizing import ShownPrompt
from tokenwire.local import boundaries
from tokenwire.local.chat.images import before_images, split_at_images, with_placeholders
from tokenwire.local.chat_format import ChatFormat, ChatSettings, chat_formats
from tokenwire.local.engine.messages import Boundaries, CallGate
from tokenwire.local.grammar.turn import Grammar, GrammarSpec, Turn
from tokenwire.local.images.layout import PromptImage
from tokenwire.local.images.tokens import image_tokens, locate
from tokenwire.local.llama import Vocabulary
from tokenwire.local.markers import GUARD
from tokenwire.local.tokenizer import within_limit

# Text this many times longer than the context, in characters, is refused without tokenizing all of it.
_SURELY_TOO_LONG = 16
# A prompt's logprobs are sent in one piece, which the event loop has to make.
MAX_ECHOED_LOGPROBS = 1_000_000

Images = Sequence[PromptImage]
"""What the numbered images of a conversation stand for."""


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    boundaries: Boundaries
    end_tokens: frozenset[int]
    end_markers: tuple[str, ...] = ()
    """Text that ends the turn, for a template whose marker is no token of this model."""
    text: str = ""
    """A raw prompt, as the client would see it."""
    turn: Turn | None = None
    markers: frozenset[int] = frozenset()
    """Control tokens that the parser must see."""
    grammar: Grammar | None = None
    """What was built from `grammar_spec`."""
    prediction: list[int] = field(default_factory=list)
    images: list[tuple[int, PromptImage]] = field(default_factory=list)
    """Each behind the index of its first token."""
    call_gate: CallGate | None = None

    @property
    def grammar_spec(self) -> GrammarSpec | None:
        return self.turn.grammar_spec if self.turn else None


def scores_prompts(request: Request) -> bool:
    """Whether a request asks for the logprobs of its prompts' own tokens."""
    return isinstance(request.input, Prompts) and request.input.echo and request.top_logprobs is not None


def _check_echo(request: Request, prompts: list[Prompt]) -> None:
    per_token = request.n * (1 + (request.top_logprobs or 0))
    if scores_prompts(request) and per_token * sum(len(prompt.tokens) for prompt in prompts) > MAX_ECHOED_LOGPROBS:
        message = f"With 'echo', a request may ask for {MAX_ECHOED_LOGPROBS:,} logprobs. Split it, or lower 'logprobs'."
        raise ApiError(message, param="logprobs", code="invalid_value")


class Prompter:
    def __init__(
        self, vocabulary: Vocabulary, settings: ChatSettings, context: int, needs_checkpoints: bool = False
    ) -> None:
        self.formats = chat_formats(vocabulary, settings)
        self.markers = frozenset(token for each in self.formats or () for token in each.markers)
        """The control tokens that the model's formats for calls and reasoning are written in."""
        self._vocabulary = vocabulary
        self._context = context
        self._needs_checkpoints = needs_checkpoints

    def build(self, request: Request, images: Images = ()) -> list[Prompt]:
        self._check_ids(list(request.sampling.logit_bias), "logit_bias")
        given = request.input
        if isinstance(given, Conversation):
            prompts = [self._fitting(self._chat(given, images), request, "messages")]
        else:
            prompts = [self._fitting(self._raw(item, given), request, "prompt") for item in given.items]
            _check_echo(request, prompts)
        # No answer is longer than the context, so the rest of a prediction is not even tokenized.
        predicted = (request.prediction or "")[: self._context * _SURELY_TOO_LONG]
        prediction = self._vocabulary.encode(predicted, True)[: self._context]
        return [replace(prompt, prediction=prediction) for prompt in prompts]

    def _fitting(self, prompt: Prompt, request: Request, param: str) -> Prompt:
        if not prompt.tokens:
            raise ApiError("The prompt is empty.", param=param, code="invalid_value")
        answer_room = 0 if request.max_tokens == 0 else 1
        if len(prompt.tokens) + answer_room > self._context:
            raise self._too_long(len(prompt.tokens), param)
        return prompt

    def check_images(self, length: int, share: float) -> None:
        """Refuse a conversation early, if this share of its images already takes far more than the context."""
        if length > 2 * self._context and share < 1:
            raise self._too_long(int(length / share), "messages", estimated=True)

    def count(self, conversation: Conversation, images: Images = ()) -> int:
        """Count a conversation's tokens, without holding them all."""
        text, _ = self._format(conversation).renderer.render(conversation)
        runs = filter(None, self._runs(text, images))
        return len(self._with_bos(next(runs, []))) + sum(map(len, runs))

    def show(self, conversation: Conversation, with_tokens: bool, images: Images = ()) -> ShownPrompt:
        """The characters that the model reads, BOS included, however many they are. An image's cells are -1."""
        chosen = self._format(conversation)
        text, _ = chosen.renderer.render(conversation)
        tokens = (max(token, -1) for run in self._runs(text, images) for token in run)
        first = list(islice(tokens, 1))
        counted = within_limit(chain(self._with_bos(first), tokens), "messages") if with_tokens else None
        return ShownPrompt(self._as_read(text, chosen, first), counted)

    def _as_read(self, text: str, chosen: ChatFormat, first_token: list[int]) -> str:
        bos = self._vocabulary.spelling(self._vocabulary.bos) if self._with_bos(first_token) != first_token else ""
        return bos + with_placeholders(text, chosen.renderer.capabilities.image_placeholder).replace(GUARD, "")

    def _format(self, conversation: Conversation) -> ChatFormat:
        if not self.formats:
            raise unsupported(
                "messages",
                "This model has no chat template. Use /v1/completions, or serve with --chat-template.",
            )
        return self.formats.for_conversation(conversation)

    def _chat(self, conversation: Conversation, images: Images) -> Prompt:
        chosen = self._format(conversation)
        text, turn = chosen.renderer.render(conversation)
        tokens = self._encode(text, "messages", images)
        if capture := current().capture:
            capture.keep_prompt(self._as_read(text, chosen, tokens[:1]))
        tokens = self._with_bos(tokens)
        if tokens and tokens[-1] < 0:
            tokens += self._vocabulary.encode_inside("\n")  # An answer is sampled behind a token, not behind a tile.
        # A grammar counts a marker as its text, so inside a JSON string it must come out as that text.
        markers = self.markers if turn.tools or turn.json_answer else chosen.thinking_markers
        placed = locate(tokens, [images[piece] for piece in split_at_images(text) if isinstance(piece, int)])
        parting = self._boundaries(tokens, text, conversation, chosen, images)
        gate = chosen.call_gate if turn.chooses_freely else None
        ends = chosen.end_tokens, chosen.end_markers
        return Prompt(tokens, parting, *ends, turn=turn, markers=markers, images=placed, call_gate=gate)

    def _boundaries(
        self, tokens: list[int], text: str, conversation: Conversation, chosen: ChatFormat, images: Images
    ) -> Boundaries:
        history_end = boundaries.history_end(tokens, chosen.end_tokens)
        if not self._needs_checkpoints or len(tokens) > self._context:
            return Boundaries(history_end)
        opening = self._vocabulary.encode(before_images(boundaries.before_first_question(text, conversation)), True)
        # Its last tokens may merge with the question's first.
        system_end = max(len(self._with_bos(opening)) - 2, 0)
        question_end = 0
        if asked := boundaries.before_tool_loop(conversation):
            question = self._with_bos(self._tokens(chosen.renderer.render(asked)[0], images))
            question_end = boundaries.history_end(question, chosen.end_tokens)
        return Boundaries(history_end, system_end, boundaries.turn_ends(tokens, self._vocabulary.control), question_end)

    def _raw(self, item: str | list[int], prompts: Prompts) -> Prompt:
        checkpoint()
        vocabulary = self._vocabulary
        if isinstance(item, str):
            tokens, text = self._encode(item, "prompt"), item
        else:
            self._check_ids(item, "prompt")
            spelt = b"".join(vocabulary.pieces[token] for token in item[: self._context])
            tokens, text = item, spelt.decode(errors="replace")
        if prompts.suffix:
            if not vocabulary.infill:
                raise unsupported("suffix", "This model has no infill tokens, so it cannot use 'suffix'.")
            before, after, middle = vocabulary.infill
            tokens = [before, *tokens, after, *self._encode(prompts.suffix, "suffix"), middle]
        if isinstance(item, str) or prompts.suffix:
            tokens = self._with_bos(tokens)
        turns = boundaries.turn_ends(tokens[: self._context], vocabulary.control) if self._needs_checkpoints else []
        parting = Boundaries(boundaries.history_end(tokens, vocabulary.end_tokens), turn_ends=turns)
        return Prompt(tokens, parting, vocabulary.end_tokens, text=text)

    def _with_bos(self, tokens: list[int]) -> list[int]:
        bos = self._vocabulary.bos
        if bos is not None and tokens[:1] != [bos] and (self._vocabulary.adds_bos or not tokens):
            return [bos, *tokens]
        return tokens

    def _encode(self, text: str, param: str, images: Images = ()) -> list[int]:
        length = max(self._context * _SURELY_TOO_LONG, 2**18)
        while length < len(text):
            # Twice the context leaves room for the cut to have split a token.
            if (count := len(self._tokens(text[:length], images))) > 2 * self._context:
                raise self._too_long(count * len(text) // length, param, estimated=True)
            length *= 2
        return self._tokens(text, images)

    def _tokens(self, text: str, images: Images) -> list[int]:
        return [token for run in self._runs(text, images) for token in run]

    def _runs(self, text: str, images: Images) -> Iterator[list[int]]:
        for piece in split_at_images(text):
            if isinstance(piece, int):
                yield image_tokens(images[piece])
            else:
                yield from self._vocabulary.encode_in_runs(piece)

    def _check_ids(self, tokens: list[int], param: str) -> None:
        if max(tokens, default=0) >= self._vocabulary.size:
            message = f"Invalid '{param}': this model's token ids are below {self._vocabulary.size}."
            raise ApiError(message, param=param, code="invalid_value")

    def _too_long(self, count: int, param: str, *, estimated: bool = False) -> ContextOverflow:
        stated = f"about {count}" if estimated else count
        # Frameworks recognise this error by OpenAI's wording.
        return ContextOverflow(
            f"This model's maximum context length is {self._context} tokens. However, your {param} resulted in "
            f"{stated} tokens, and the answer needs room too. Shorten the input, or serve with a larger --context.",
            limit=self._context,
            prompt_tokens=count,
            param=param,
        )
