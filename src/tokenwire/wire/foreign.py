"""What an input seems to be, when it is no stream that can be read."""

import re
from collections.abc import Callable

from tokenwire.core.json import Json


def _has(*keys: str) -> Callable[[Json], bool]:
    return lambda value: all(key in value for key in keys)


def _has_any(*keys: str) -> Callable[[Json], bool]:
    return lambda value: any(key in value for key in keys)


def _field(key: str, pattern: str) -> Callable[[Json], bool]:
    return lambda value: isinstance(value.get(key), str) and bool(re.fullmatch(pattern, value[key]))


_BEDROCK_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockIndex", "messageStop")
_VALUES: tuple[tuple[str, Callable[[Json], bool]], ...] = (
    ("a stream of Gemini's own API", _has_any("candidates", "usageMetadata", "promptFeedback")),
    ("a stream of Ollama's own API, which has chat completions under /v1", _has("model", "done")),
    (
        "a stream of Cohere's own API",
        _field("type", r"(message|content|tool-plan|tool-call|citation)-(start|delta|end)"),
    ),
    ("a stream of Cohere's own API", _has("is_finished")),
    ("a stream of Bedrock's own API", _has_any(*_BEDROCK_EVENTS, "stopReason", "bytes", "outputText")),
    ("a JSON-RPC stream, such as an MCP server's", _has("jsonrpc")),
    ("a UI stream of the Vercel AI SDK", _field("type", r"(text|reasoning|tool-input)-(start|delta|end)|start-step")),
    ("a stream of Anthropic's legacy Text Completions API", _has("completion", "stop_reason")),
    ("a stream of OpenAI's Assistants API", _field("object", r"thread(\..*)?")),
    ("a stream of OpenAI's Realtime API", _field("type", r"(session|conversation|input_audio_buffer)\..*")),
    (
        "a stream of speech, images or a transcript",
        _field("type", r"(transcript|speech|image_generation|image_edit)\..*"),
    ),
    ("a stream of Text Generation Inference's own API", _has("token", "generated_text")),
    ("a stream of llama-server's own API, which has chat completions under /v1", _has("content", "stop")),
    ("a list, such as that of models or embeddings", _field("object", "list")),
    (
        "a request, and not its answer",
        lambda value: "model" in value and _has_any("messages", "input", "prompt")(value),
    ),
)
_TEXTS = (
    ("an HTML or XML page", re.compile(r"\A\s*<[!?a-z]", re.IGNORECASE)),
    ("a binary event stream of AWS, such as Bedrock's", re.compile(":(event|message|exception)-type")),
    ("a JSON-RPC stream, such as an MCP server's", re.compile(r"\Aevent: ?endpoint\Z")),
    ("a data stream of the Vercel AI SDK", re.compile(r'\A(0:"|f:\{"messageId")')),
)


def kind_of_value(value: Json) -> str | None:
    return next((kind for kind, fits in _VALUES if fits(value)), None)


def kind_of_text(line: bytes) -> str | None:
    """What an input is that starts with this line, which holds no JSON."""
    return next((kind for kind, pattern in _TEXTS if pattern.search(line.decode("latin-1"))), None)
