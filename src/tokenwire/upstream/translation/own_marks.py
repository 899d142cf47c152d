"""Fitting a relayed history that began elsewhere to an upstream that refuses its reasoning, or the lack of it.

A conversation may move from a local model or a translation to an upstream with the caller's own API. The marks stay
until a refusal, because that upstream may be the tokenwire that wrote them.
"""

from typing import Any

from tokenwire.core.json import Json
from tokenwire.core.offload import checkpoint
from tokenwire.dialects.marks import ENCRYPTED_CONTENT, SIGNATURE
from tokenwire.upstream.translation.fallbacks import BAD_REQUEST, RequestFallback, mentions


def _is_marked(entry: Any) -> bool:
    checkpoint()
    match entry:
        case {"type": "thinking", "signature": str(signature)}:
            return signature.startswith(SIGNATURE)
        case {"type": "reasoning", "encrypted_content": str(content)}:
            return content.startswith(ENCRYPTED_CONTENT)
        case {"type": "reasoning", "content": [_, *_]}:
            return True  # Ours has only its text, unless the client asked for `encrypted_content`.
    return False


def _unmarked(entries: list[Any]) -> list[Any]:
    """The turns or items without marked reasoning. A turn that held nothing else goes too."""
    kept = []
    for entry in entries:
        if (
            isinstance(entry, dict)
            and isinstance(blocks := entry.get("content"), list)
            and any(map(_is_marked, blocks))
        ):
            others = [block for block in blocks if not _is_marked(block)]
            kept += [entry | {"content": others}] if others else []
        elif not _is_marked(entry):
            kept.append(entry)
    return kept


def _without_marks(body: Json) -> Json:
    return body | {name: _unmarked(body[name]) for name in ("messages", "input") if isinstance(body.get(name), list)}


def _without_thinking(body: Json) -> Json:
    return body | {"thinking": {"type": "disabled"}} if body.get("thinking") else body


WITHOUT_THINKING = RequestFallback(
    "turns thinking off in a tool loop that began without it",
    _without_thinking,
    mentions(r"expected\W+thinking\W+or\W+redacted_thinking"),
)
WITHOUT_OWN_MARKS = RequestFallback(
    "leaves out reasoning that tokenwire wrote",
    _without_marks,
    mentions(r"signature|encrypted.content|item with id|input\[\d+\]\.content"),
    statuses=(*BAD_REQUEST, 404),
)
