"""The fields that every chunk repeats, and ids for what came without one."""

import hashlib
import secrets
import time

from tokenwire.core.json import Json
from tokenwire.wire import rules
from tokenwire.wire.chat.asked import Asked
from tokenwire.wire.findings import Findings
from tokenwire.wire.values import dumps, integer

# Every repaired chunk repeats the id and the model, so a huge one would be multiplied.
_MAX_NAME = 4096
_OWN_KEYS = ("id", "object", "created", "model", "choices", "usage")
_SERVICE_TIERS = (None, "auto", "default", "flex", "scale", "priority", "fast")
# Reading a capture twice gives one result, so its missing `created` cannot be the moment of each reading.
_LOADED_AT = int(time.time())


def vendor_fields(chunk: Json) -> Json:
    return {key: value for key, value in chunk.items() if key not in _OWN_KEYS}


def listed_choices(chunk: Json) -> list[Json]:
    choices = chunk.get("choices")
    return [choice for choice in (choices if isinstance(choices, list) else [choices]) if isinstance(choice, dict)]


def repair_optional_fields(chunk: Json, findings: Findings) -> None:
    if chunk.get("service_tier") not in _SERVICE_TIERS:
        findings.move_aside(rules.FIELD_TYPE, chunk, "service_tier")
    if not isinstance(chunk.get("system_fingerprint"), str | None):
        findings.move_aside(rules.FIELD_TYPE, chunk, "system_fingerprint")


def _is_legacy(chunk: Json) -> bool:
    choices = chunk.get("choices")
    choice = choices[0] if choices and isinstance(choices, list) else {}
    if "delta" in choice or "message" in choice:
        return False
    return chunk.get("object") == "text_completion" or "text" in choice


def _text(value: object) -> str:
    text = value if isinstance(value, str) else str(value) if type(value) is int else ""
    return text if len(text) <= _MAX_NAME else ""


class Envelope:
    """Takes `id`, `object`, `created` and `model` from the first chunk, and holds later chunks to them."""

    def __init__(self, first: Json, asked: Asked, findings: Findings, live: bool) -> None:
        self.legacy = _is_legacy(first) if asked.legacy is None else asked.legacy
        self._findings = findings
        self._salt = secrets.token_bytes(16) if live else hashlib.sha256(dumps(first)).digest()
        created = integer(first.get("created")) or 0
        now = int(time.time()) if live else _LOADED_AT
        self.fields: Json = {
            "id": _text(first.get("id")) or self._fresh("cmpl-" if self.legacy else "chatcmpl-", ""),
            "object": "text_completion" if self.legacy else "chat.completion.chunk",
            "created": created if created > 0 else now,
            "model": _text(first.get("model")) or asked.model or "unknown",
        }

    def call_id(self, seed: str) -> str:
        return self._fresh("call_", seed)

    def _fresh(self, prefix: str, seed: str) -> str:
        return prefix + hashlib.sha256(self._salt + dumps(seed)).hexdigest()[:24]

    def repair(self, chunk: Json) -> None:
        for key, value in self.fields.items():
            given = chunk.get(key)
            if given != value or type(given) is not type(value):
                if_missing, if_changed = _RULES[key]
                rule = if_changed if given and type(given) is type(value) else if_missing
                self._findings.edit(rule, {key: given} if key in chunk else f"no `{key}`")
                chunk[key] = value


# For each field: the rule when it is missing, and when it has changed.
_RULES = {
    "id": (rules.ID_MISSING, rules.ID_CHANGED),
    "object": (rules.OBJECT_WRONG, rules.OBJECT_WRONG),
    "created": (rules.CREATED_MISSING, rules.ENVELOPE_CHANGED),
    "model": (rules.MODEL_MISSING, rules.ENVELOPE_CHANGED),
}
