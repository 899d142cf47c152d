"""The keys of tokenwire.toml. Flags fill the same structures.

docs/options.md describes a key with its docstring. A key without one is described by the flag of the same name.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from tokenwire.config import values
from tokenwire.dialects.defaults import Defaults

VERSION = 1


@dataclass(frozen=True)
class Written:
    """Marks a key whose value people write in another form than the one that the code uses."""

    form: Any
    parse: Callable[[Any, str], Any]
    """Takes the written value, and the key or flag to blame."""


Text = Annotated[str, Meta(min_length=1)]
SECONDS = Written(values.Amount, values.seconds)
BYTES = Written(values.Amount, values.size)
BYTES_OR_ZERO = Written(values.Amount, values.size_or_zero)


class Server(Struct, frozen=True, kw_only=True):
    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    api_key_env: Annotated[list[str], Written(Text | list[Text], values.listed)] = []
    """The environment variable that holds a key for clients, or a list of such variables."""
    no_auth: bool = False
    cors: Annotated[list[str], Written(Text | list[Text], values.origins)] = []
    memory: Annotated[int | None, BYTES] = None
    cache_ram: Annotated[int | None, BYTES_OR_ZERO] = None
    cache_disk: Annotated[int, BYTES_OR_ZERO] = 0
    idle: Annotated[float, SECONDS] = 900
    drain: Annotated[float, SECONDS] = 30
    cooldown: Annotated[float, SECONDS] = 5
    """How long aliases skip a model that has just failed. It doubles with each failure in a row, up to 5 minutes.
    `0` never skips one."""
    log_prompts: bool = False
    record: Text | None = None
    record_only: Literal["faults"] | None = None
    record_limit: Annotated[int, BYTES] = 2**30
    usage_on_finish: bool = False
    reasoning_field: Literal["reasoning_content", "reasoning"] | None = None
    keep_responses: Annotated[int, Meta(ge=0, le=36500)] = 30
    resume_grace: Annotated[float, SECONDS] = 60


class LocalModel(Struct, frozen=True, kw_only=True):
    source: Text
    """The file, folder or repo, named like the MODEL of `tokenwire serve`."""
    threads: Annotated[int, Meta(ge=1, le=512)] | None = None
    context: Annotated[int, Meta(ge=16, le=2**24)] | None = None
    parallel: Annotated[int, Meta(ge=1)] | None = None
    gpu_layers: Annotated[int, Meta(ge=-1, le=2**20)] | None = None
    cache_type: Literal["f16", "q8_0"] = "f16"
    cache_ram: Annotated[int | None, BYTES_OR_ZERO] = None
    mmap: bool | None = None
    mmproj: Text | bool = True
    """The projector's file. `true` uses the one that comes with the model, and `false` loads none."""
    draft: Text | None = None
    speculation: bool = True
    queue: Annotated[int, Meta(ge=0)] = 64
    chat_template: Text | None = None
    tool_format: Text | None = None
    idle: Annotated[float | None, SECONDS] = None
    preload: bool = False
    """Load the model at start-up, and keep it while it is idle. The memory budget can still unload it."""
    defaults: Defaults = Defaults()
    """Values for what a request leaves out."""


class UpstreamModel(Struct, frozen=True, kw_only=True):
    url: Text
    """The base URL, as for `tokenwire proxy`."""
    model: Text | None = None
    """What the upstream calls the model, if that is not NAME."""
    api_key_env: Text | None = None
    """The environment variable that holds the upstream's key."""
    timeout: Annotated[float, Written(values.Amount, values.timeout)] = 600
    speaks: Annotated[list[str], Written(str | list[str], values.some_apis)] = []
    native: Annotated[list[str], Written(str | list[str], values.apis)] = []
    parse_markup: bool = False
    prefill: bool | None = None
    """Whether the upstream goes on from a last assistant message, so that an alias may have it continue a failed
    answer. The default is `true` for an upstream that speaks Messages, and `false` for any other."""
    defaults: Defaults = Defaults()
    """Values for what a request leaves out."""

    def apis(self, in_url: str | None) -> list[str]:
        """The APIs that the upstream has, given the one whose route its URL ends in. Translation takes the first."""
        return list(dict.fromkeys([*(self.speaks or [in_url or "chat"]), *self.native]))

    def prefill_api(self, in_url: str | None) -> str | None:
        """The API in which the upstream continues a prefill, if it is known to. Responses has no prefill."""
        able = ("messages",) if self.prefill is None else ("chat", "messages") if self.prefill else ()
        return next((api for api in self.apis(in_url) if api in able), None)

    @property
    def has_only_messages(self) -> bool:
        return self.apis(None) == ["messages"]


class Alias(Struct, frozen=True, kw_only=True):
    """An alias that is written as a table, which needs both keys."""

    models: Annotated[list[str], Written(Text | list[Text], values.listed)]
    """The models to try in turn."""
    continuation: bool
    """When a model fails in the middle of a streamed text, the next that takes a prefill continues it."""


class Config(Struct, frozen=True, kw_only=True):
    server: Server = field(default_factory=Server)
    models: dict[str, LocalModel | UpstreamModel] = {}
    aliases: dict[str, list[str]] = {}
    """Each with its models, in the order in which they are tried."""
    continuing: list[str] = []
    """The aliases that have `continuation`."""
