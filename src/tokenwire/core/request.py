"""What a client asks for, whichever API it spoke."""

from typing import ClassVar, Literal

from msgspec import Struct

from tokenwire.core.json import Json

Role = Literal["system", "user", "assistant", "tool"]


class Sampling(Struct, frozen=True):
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: dict[int, float] = {}
    seed: int | None = None
    ignore_eos: bool = False


class TextPart(Struct, frozen=True):
    text: str
    extra: Json = {}
    """A vendor's fields, such as `cache_control`. A chat upstream is not sent them, since strict ones refuse them."""


class MediaPart(Struct, frozen=True, kw_only=True):
    """A part that not every model can read."""

    kind: ClassVar[str]
    param: str | None = None
    """Where the request holds it, if it belongs to the question being asked. Only such a part is worth a refusal."""
    extra: Json = {}
    """As on `TextPart`."""


class ImagePart(MediaPart, frozen=True):
    kind = "image"
    url: str
    """A `data:` URL, or an address that an upstream may fetch."""
    detail: str | None = None
    result_param: str | None = None
    """Where the request holds it, if it is in a tool result that ends the conversation."""


class FilePart(MediaPart, frozen=True):
    kind = "file"
    data: str | None = None
    name: str | None = None
    id: str | None = None
    """Of a file that an upstream holds, in place of `data`."""


class AudioPart(MediaPart, frozen=True):
    kind = "audio"
    data: str
    """In base64."""
    format: str


ContentPart = TextPart | ImagePart | FilePart | AudioPart


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    extra: Json = {}
    """A vendor's fields, as chat completions spell them on a call. Those under `function` go inside that."""


class SignedReasoning(Struct, frozen=True):
    """Reasoning in the form in which its upstream wants it back, with any signature or encrypted content."""

    issuer: str
    """Stands for that upstream and its API. No other is sent it."""
    block: Json
    """A thinking block or a reasoning item."""
    position: int = 0
    """0 before the answer's text, 1 after it, and one more for each call that came before."""


class Message(Struct, frozen=True):
    role: Role
    content: str | list[ContentPart]
    """The parts in their order. A string is short for one plain text, so read it through `parts` or `text`."""
    name: str | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    reasoning: str | None = None
    extra: Json = {}
    """A vendor's fields, as chat completions spell them on a message."""
    signed: list[SignedReasoning] = []

    @property
    def parts(self) -> list[ContentPart]:
        if isinstance(self.content, str):
            return [TextPart(self.content)] if self.content else []
        return self.content

    @property
    def text(self) -> str:
        """The text parts alone, a blank line apart."""
        if isinstance(self.content, str):
            return self.content
        return "\n\n".join(part.text for part in self.content if isinstance(part, TextPart))

    @property
    def has_media(self) -> bool:
        return not isinstance(self.content, str) and any(isinstance(part, MediaPart) for part in self.content)


class Tool(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: Json = {}
    strict: bool = False
    param: str = "tools"
    """Where the request holds `parameters`, for errors."""


class AnswerFormat(Struct, frozen=True):
    """An answer in JSON."""

    schema: Json | None
    """None for any object."""
    param: str
    strict: bool = True
    """Whether an upstream is asked to enforce it. A local model always does."""


class Conversation(Struct, frozen=True):
    messages: list[Message]
    tools: list[Tool] = []
    tool_choice: Literal["none", "auto", "required"] = "auto"
    named_tool: str | None = None
    """With `required`: the one tool to call."""
    parallel_calls: bool = True
    answer_format: AnswerFormat | None = None
    reasoning_effort: str | None = None
    template_variables: Json = {}
    continue_last: bool | None = None
    """Whether to go on with a last assistant message. None does so where it can."""

    @property
    def callable_tools(self) -> list[Tool]:
        return [tool for tool in self.tools if self.tool_choice != "none" and self.named_tool in (None, tool.name)]


class Prompts(Struct, frozen=True):
    """Raw prompts, as text or token ids. Each gets `n` choices."""

    items: list[str] | list[list[int]]
    echo: bool = False
    suffix: str | None = None


class Request(Struct, frozen=True):
    model: str | None
    input: Conversation | Prompts
    sampling: Sampling = Sampling()
    n: int = 1
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    top_logprobs: int | None = None
    """How many alternatives to give beside each token's logprob. None asks for no logprobs."""
    stated: frozenset[str] = frozenset()
    """The fields of `sampling` that the client set. The others are left to a model's own defaults."""
    prediction: str | None = None
    """Text that the answer is expected to repeat much of. It changes only the speed."""

    @property
    def choices(self) -> int:
        return self.n * (len(self.input.items) if isinstance(self.input, Prompts) else 1)
