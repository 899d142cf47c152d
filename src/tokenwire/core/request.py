"""What a client asks for, whichever API it spoke."""

from typing import Any, Literal

from msgspec import Struct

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


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Message(Struct, frozen=True):
    role: Role
    content: str
    name: str | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    reasoning: str | None = None
    attachments: list[dict[str, Any]] = []
    """Images and files, as chat completions' content parts. Only an upstream can read them."""


class Tool(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}
    strict: bool = False
    param: str = "tools"
    """Where the request holds `parameters`, for errors."""


class AnswerFormat(Struct, frozen=True):
    """An answer in JSON."""

    schema: dict[str, Any] | None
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
    template_variables: dict[str, Any] = {}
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

    @property
    def choices(self) -> int:
        return self.n * (len(self.input.items) if isinstance(self.input, Prompts) else 1)
