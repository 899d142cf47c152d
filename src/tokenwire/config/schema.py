"""The keys of tokenwire.toml. Flags fill the same structures."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from tokenwire.dialects.defaults import Defaults

VERSION = 1

Text = Annotated[str, Meta(min_length=1)]
Amount = int | float | str
"""A number of seconds or bytes, or text with a unit."""


class Server(Struct, frozen=True, kw_only=True):
    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    api_key_env: Text | list[Text] = []
    no_auth: bool = False
    cors: Text | list[Text] = []
    memory: Amount | None = None
    idle: Amount = 900
    drain: Amount = 30
    log_prompts: bool = False
    usage_on_finish: bool = False
    reasoning_field: Literal["reasoning_content", "reasoning"] = "reasoning_content"
    keep_responses: Annotated[int, Meta(ge=0, le=36500)] = 30


class LocalModel(Struct, frozen=True, kw_only=True):
    source: Text
    threads: Annotated[int, Meta(ge=1, le=512)] | None = None
    context: Annotated[int, Meta(ge=16, le=2**24)] | None = None
    parallel: Annotated[int, Meta(ge=1)] | None = None
    gpu_layers: Annotated[int, Meta(ge=-1, le=2**20)] | None = None
    queue: Annotated[int, Meta(ge=0)] = 64
    chat_template: Text | None = None
    tool_format: Text | None = None
    idle: Amount | None = None
    preload: bool = False
    defaults: Defaults = Defaults()


class UpstreamModel(Struct, frozen=True, kw_only=True):
    url: Text
    model: Text | None = None
    api_key_env: Text | None = None
    timeout: Amount = 600
    defaults: Defaults = Defaults()


class Config(Struct, frozen=True, kw_only=True):
    server: Server = field(default_factory=Server)
    models: dict[str, LocalModel | UpstreamModel] = {}
    aliases: dict[str, list[str]] = {}
    """Each with its models, in the order in which they are tried."""
