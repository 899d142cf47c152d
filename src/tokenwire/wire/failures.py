"""Recognising a failure, however it is spelt."""

import re
from typing import Any

from tokenwire.core.json import Json
from tokenwire.wire.values import dumps, excerpt, integer, whole_characters

_MESSAGE_KEYS = ("message", "error", "detail", "msg", "error_message", "errors")
_CHUNK_KEYS = ("choices", "usage", "object")
_STATUS_KEYS = ("status", "code", "status_code", "statusCode")
_NAMES_A_FAILURE = re.compile("error|exception|^err(_|msg|code)", re.IGNORECASE)
_NAMES_A_MESSAGE = re.compile("(message|msg|title|description|reason)$", re.IGNORECASE)
_LABEL_KEYS = ("type", "event", "object", "kind", "status", "message", "msg", "detail", "comment", "data")
_STILL_THERE = re.compile(
    r"\W*(?:\w+[.:])?(?:p[io]ng|keep[-_ ]?alive|heart[-_ ]?beat|(?:still )?(?:alive|working|waiting)"
    r"|(?!error|fail)(?:\w+ )?processing)[\W\d]*(?:T[\W\d]*Z?)?",
    re.IGNORECASE,
)


def is_sign_of_life(value: Json) -> bool:
    """Whether an object calls itself a keep-alive, and holds neither an answer nor any mark of a failure."""
    if value.get("choices") or value.get("usage") or value.get("moderation"):
        return False
    labels = [label for key in _LABEL_KEYS if isinstance(label := value.get(key), str)]
    if not any(_STILL_THERE.fullmatch(text[:200]) for text in (*labels, *value)):
        return False
    verdicts = (value.get(key) for key in ("type", "event", "object", "status"))
    return not (_marks_failure(value) or any(re.search("error|fail", str(each), re.IGNORECASE) for each in verdicts))


def _marks_failure(chunk: Json) -> bool:
    return any(value and _NAMES_A_FAILURE.search(key) for key, value in chunk.items()) or any(
        400 <= (integer(chunk.get(key)) or 0) < 600 for key in _STATUS_KEYS
    )


def is_failure(chunk: Json) -> bool:
    if chunk.get("error") or chunk.get("object") == "error" or chunk.get("type") == "error":
        return True
    if chunk.get("choices") or chunk.get("usage") or chunk.get("object") or is_sign_of_life(chunk):
        return False
    return (
        isinstance(chunk.get("message"), str)
        or chunk.get("error") in ({}, "")
        or any(chunk.get(key) for key in _MESSAGE_KEYS[2:])
        or _marks_failure(chunk)
    )


def inner_failure(chunk: Json, choices: list[Json]) -> Any:
    """A failure that a chunk reports in a choice, a delta or a vendor's object."""
    for choice in choices:
        for holder in (choice, choice.get("delta")):
            if isinstance(holder, dict) and _says_something(holder.get("error")):
                return holder.pop("error")
    for key, holder in chunk.items():
        if type(holder) is dict:
            if key.startswith("x_") and _says_something(holder.get("error")):
                return holder["error"]
            if not choices and (integer(holder.get("status_code")) or 0) >= 400:
                return holder
    return None


def _says_something(error: Any) -> bool:
    """Whether an error has any content. Some servers send `{"code": 0, "message": ""}` when all is well."""
    return any(error.values()) if isinstance(error, dict) else bool(error)


def has_hollow_error(chunk: Json) -> bool:
    """Whether a chunk that is no failure has an `error` object that says nothing."""
    if not isinstance(error := chunk.get("error"), dict) or _says_something(error):
        return False
    return bool(chunk.get("choices") or chunk.get("usage")) or not is_failure(chunk)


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
    elif len(value) == 1 and isinstance(inner := next(iter(value.values())), dict):
        value = {"type": next(iter(value)), **inner}
    error = {key: item for key, item in value.items() if key not in _CHUNK_KEYS}
    others = (key for key in error if _NAMES_A_MESSAGE.search(key) or key.lower() == "error")
    source = next((key for key in (*_MESSAGE_KEYS, *others) if error.get(key)), None)
    message = error.pop(source) if source else "The server reported an error and gave no reason."
    kind = error.get("type") or error.get("error_type")
    return {
        **error,
        "message": whole_characters(message) if isinstance(message, str) else excerpt(message, 2000),
        "type": kind if isinstance(kind, str) and kind != "error" else "server_error",
        "param": _text(error.get("param")),
        "code": _text(error.get("code")),
    }


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else dumps(value).decode()
