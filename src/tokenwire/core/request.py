"""What a client asks for, whichever API it spoke."""

from typing import Literal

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


class Message(Struct, frozen=True):
    role: Role
    content: str
    name: str | None = None


class Conversation(Struct, frozen=True):
    messages: list[Message]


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

    @property
    def choices(self) -> int:
        return self.n * (len(self.input.items) if isinstance(self.input, Prompts) else 1)
