"""Checking that a projector lets a model see, without loading either."""

from pathlib import Path

from tokenwire.core.errors import SetupError
from tokenwire.local.header import Metadata, read_header

# The scripts that made these early kinds put another number in `projection_dim`, so only loading them can tell.
_WIDTH_UNSTATED = (None, "mlp", "mlp_norm", "ldp", "ldpv2", "resampler", "adapter")


def check_model(path: Path) -> None:
    """Raise `SetupError` if the file that should be the model is a projector."""
    if _is_projector(read_header(path)):
        raise SetupError(f"{path.name} is a projector, not a model. Name the model, and give this file with --mmproj.")


def projector_fault(model: Path, projector: Path) -> str | None:
    """Why the model cannot see through this file, if it cannot."""
    if projector.is_dir():
        return f"{projector} is a folder. Name the projector's GGUF file, whose name usually has 'mmproj' in it."
    try:
        projector.open("rb").close()
    except OSError as error:
        return f"Cannot read {projector}: {error.strerror}."
    if not (header := read_header(projector)):
        return f"{projector} is not a GGUF file, or it is damaged."
    if not _is_projector(header):
        return f"{projector.name} is not a projector: its architecture is {header.get('general.architecture')!r:.60}."
    if not header.get("clip.has_vision_encoder"):
        return f"{projector.name} has no image encoder, and tokenwire takes no audio."
    ours = read_header(model)
    needed, given = ours.get(f"{ours.get('general.architecture')}.embedding_length"), _width(header)
    if isinstance(needed, int) and given and given != needed:
        return (
            f"{projector.name} is the projector of another model: it gives vectors of width {given}, "
            f"and {model.name} takes {needed}."
        )
    return None


def _is_projector(header: Metadata) -> bool:
    return header.get("general.architecture") == "clip"


def _width(header: Metadata) -> int | None:
    kind = header.get("clip.projector_type") or header.get("clip.vision.projector_type")
    width = header.get("clip.vision.projection_dim")
    return width if isinstance(width, int) and kind not in _WIDTH_UNSTATED else None
