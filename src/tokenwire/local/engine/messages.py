"""What the server and a worker say to each other: MessagePack, each message behind its length."""

from collections.abc import Callable

from msgspec import Struct, msgpack

from tokenwire.core.kinds import Kind
from tokenwire.core.request import Sampling
from tokenwire.local.grammar.turn import Grammar
from tokenwire.local.images.layout import Layout, PromptImage, Shape

HEADER_BYTES = 4


class _Message(Struct, tag=True):
    pass


class Neighbours(Struct, frozen=True):
    """The other models of the same server."""

    count: int = 0
    held: int = 0
    """The bytes that they hold now, and would give up."""
    budget: int | None = None
    """The most that all may hold together, this one included."""


class Settings(_Message):
    """The first message to a worker. None leaves a choice to the worker."""

    path: str
    threads: int | None = None
    context: int | None = None
    parallel: int | None = None
    gpu_layers: int | None = None
    neighbours: Neighbours = Neighbours()
    cache_type: str = "f16"
    mmap: bool | None = None
    cache_ram: int | None = None
    cache_disk: int = 0
    speculation: bool = True
    draft_path: str | None = None
    projector_path: str | None = None
    projector_optional: bool = False
    """It was found and not asked for, so the model serves text if it does not load."""


class Prepare(_Message):
    """Get ready for grammars. `markers` are the control tokens that they may spell."""

    markers: list[int]


class Boundaries(Struct, array_like=True):
    """The lengths at which a later prompt is likely to part from this one."""

    history_end: int
    system_end: int = 0
    turn_ends: list[int] = []
    question_end: int = 0
    """Where a loop of tool calls began. At the next question, a template may write the loop without its reasoning."""


class CallGate(Struct, frozen=True):
    """Decides, with no chance in it, whether an answer opens with a call or with text."""

    call: int
    """The token that opens a call."""
    margin: float
    """By how much its logit must lead that of every token that may open a text."""
    refusal: int
    """The token that opens a refusal."""
    refusal_margin: float
    """By how much the call's logit must lead that one's."""
    unmarked: list[int]
    """Tokens that would open a call without its marker, and so open neither."""


class Progress(Struct, array_like=True):
    """How far a choice came in an earlier worker."""

    tokens: list[int] = []
    draws: int = 0
    """How many random numbers it has used."""
    finished: bool = False


class Submit(_Message):
    """One request. Each prompt is continued for an equal share of the ids, in their order."""

    ids: list[int]
    prompts: list[list[int]]
    max_tokens: list[int]
    boundaries: list[Boundaries]
    """Like `max_tokens`, one for each prompt."""
    sampling: Sampling
    end_tokens: list[int]
    banned_tokens: list[int]
    top_logprobs: int | None = None
    score_prompt: bool = False
    grammar: Grammar | None = None
    prediction: list[int] = []
    images: list[tuple[int, PromptImage]] = []
    """Each behind the index of its first token. A request with images has one prompt."""
    call_gate: CallGate | None = None
    progress: list[Progress] = []
    """One for each id, if the request goes on from an earlier worker."""
    probation: int = 0
    """Until each choice has so many more tokens, no other request shares its steps."""

    @property
    def group(self) -> int:
        """What names the request as a whole."""
        return self.ids[0]


class Measure(_Message):
    """Ask what the model would read for an image of this shape."""

    id: int
    shape: Shape


class Embed(_Message):
    id: int
    inputs: list[list[int]]
    dimensions: int
    alone: bool = False
    """No other request shares its steps."""


class Cancel(_Message):
    ids: list[int]


class LimitCache(_Message):
    """Keep no more conversations in RAM than this. The rest of the memory budget is taken."""

    size: int


class Stop(_Message):
    """Write what the disk cache lacks, and exit."""


class Notice(_Message):
    """From a worker, for the server's log. It holds nobody's text."""

    message: str


class Running(_Message):
    """From a worker, before it turns to other requests. A crash is blamed on those that it named last."""

    groups: set[int]


Announce = Callable[[set[int]], None]
"""Told which requests the engine is about to work for."""


class Loaded(_Message):
    """The settings in force."""

    threads: int
    context: int
    parallel: int
    gpu_layers: int
    trained_context: int
    weight_bytes: int
    cache_bytes: int
    dimensions: int = 0
    """The length of an embedding model's vectors. A model that generates has none."""
    pooling: str | None = None
    engine: str = ""
    """Which build of llama.cpp runs it, in words."""
    mapped: bool = False
    """The weights are read from the file as they are needed."""
    cache_ram: int = 0
    """The most that conversations without a slot may hold."""
    needs_checkpoints: bool = False
    reads_images: bool = False

    @property
    def kind(self) -> Kind:
        return "reranker" if self.pooling == "rank" else "embedder" if self.dimensions else "generator"


class LoadFailed(_Message):
    message: str
    shortfall: int = 0
    """The bytes that other models must give up first. With 0, that would not help."""


class Score(Struct, array_like=True):
    logprob: float
    alternatives: list[tuple[int, float]]


class Output(Struct, array_like=True):
    """What one step did for one sequence."""

    id: int
    tokens: list[int] = []
    scores: list[Score] = []
    reused: int = 0
    """Prompt tokens that came from the cache."""
    prompt_scores: list[Score] = []
    finished: bool = False
    at_limit: bool = False
    error: str | None = None
    vectors: list[bytes] = []
    """The embeddings of a request's next inputs."""
    grammar_failed: bool = False
    """The `error` is the fault of the request's grammar."""
    drafted: int = 0
    accepted: int = 0
    """How many of the drafted tokens are among `tokens`."""
    layout: Layout = []
    """The answer to `Measure`."""
    draws: int = 0
    """How many random numbers the sequence has used so far."""


def frame(message: object) -> bytes:
    payload = msgpack.encode(message)
    return len(payload).to_bytes(HEADER_BYTES) + payload
