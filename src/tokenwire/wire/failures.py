"""Recognising a failure, however it is spelt."""

from typing import Any

from tokenwire.wire.values import Json, dumps, excerpt

_MESSAGE_KEYS = ("message", "error", "detail", "msg", "error_message", "errors")
_CHUNK_KEYS = ("choices", "usage", "object")


def is_failure(chunk: Json) -> bool:
    if chunk.get("error") or chunk.get("object") == "error" or chunk.get("type") == "error":
        return True
    if chunk.get("choices") or chunk.get("usage") or chunk.get("object"):
        return False
    return isinstance(chunk.get("message"), str) or any(chunk.get(key) for key in _MESSAGE_KEYS[2:])


def own_error(message: str, code: str) -> Json:
    return {"message": message, "type": "server_error", "param": None, "code": code}


def error_object(value: Any) -> Json:
    """OpenAI's error object for any JSON value or text. A vendor's fields stay in it."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, dict):
        value = {"message": value}
    elif isinstance(value.get("error"), dict):
        value = value["error"]
    error = {key: item for key, item in value.items() if key not in _CHUNK_KEYS}
    source = next((key for key in _MESSAGE_KEYS if error.get(key)), None)
    message = error.pop(source) if source else "The server reported an error and gave no reason."
    kind = error.get("type") or error.get("error_type")
    return {
        **error,
        "message": message if isinstance(message, str) else excerpt(message, 2000),
        "type": kind if isinstance(kind, str) and kind != "error" else "server_error",
        "param": _text(error.get("param")),
        "code": _text(error.get("code")),
    }


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else dumps(value).decode()
