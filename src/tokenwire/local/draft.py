"""Checking that one model can draft for another, without loading either."""

from pathlib import Path

from tokenwire.core.errors import SetupError
from tokenwire.local.header import read_header, read_tokens
from tokenwire.local.preview import preview

# The models of a family pad one vocabulary to different sizes.
_MOST_PADDING = 256


def generates(path: Path) -> bool | None:
    """Whether a model writes text, or None if its file cannot be read."""
    return preview(read_header(path), None, template_given=True).chats


def check_draft(model: Path, draft: Path) -> None:
    """Raise `SetupError` unless the draft model's ids stand for the same tokens as the model's."""
    if not generates(draft):
        raise SetupError(f"{draft.name} is not a model that generates text by itself, so it cannot be a draft model.")
    ours, theirs = read_tokens(model), read_tokens(draft)
    differing = next((token for token, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), None)
    if abs(len(ours) - len(theirs)) > _MOST_PADDING:
        cause = f"it has {len(theirs):,} tokens, and the model has {len(ours):,}"
    elif differing is not None:
        cause = f"they differ at token {differing:,}"
    else:
        return
    raise SetupError(
        f"The vocabulary of the draft model {draft.name} does not match that of {model.name}: {cause}. "
        "Choose a draft model of the same family."
    )
