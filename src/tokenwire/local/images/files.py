"""From an image as a client sends it to the pixels that a projector reads."""

import binascii
import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote_to_bytes

from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 64_000_000
"""Enough for a phone's 50-megapixel photograph."""
LOW_DETAIL_SIDE = 512

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
# No projector reads more, and llama.cpp would copy every pixel several times before it scaled them down.
_MOST_KEPT_PIXELS = 4096 * 4096
# A projector may round the short side of a thinner image down to nothing.
_THINNEST = 64
_LIGHT = 230
_DATA_URL = re.compile(r"\s*data:([^,]{0,200}),", re.IGNORECASE)
_ADDRESS = re.compile(r"\s*(?:[a-z][a-z0-9+.-]{0,30}:|[^.]{0,500}\.)", re.IGNORECASE)
_STRETCH = re.compile(r".{1,65536}(?<!%)(?<!%.)|.{1,65536}", re.DOTALL)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_TOO_LARGE = f"a local model takes up to {MAX_PIXELS:,} pixels. Scale it down"

# Pillow warns of odd metadata, and of sizes that are refused here anyway. Neither belongs in the server's log.
warnings.filterwarnings("ignore", module=r"PIL\.")


class BadImage(Exception):
    """An image cannot be read. The message is a clause that says why, and holds nothing of the client's text."""


def file_of(url: str) -> bytes:
    """The bytes of a data URL or of bare base64. The declared type is not used, since it is often wrong."""
    header = _DATA_URL.match(url)
    if not header and _ADDRESS.match(url):
        raise BadImage("it is an address, and this server fetches none. Send a data URL (data:image/png;base64,...)")
    # A client may put a whole data URL where the API wants base64 alone.
    header = header and (_DATA_URL.match(url, header.end()) or header)
    start = header.end() if header else 0
    data = _unquoted(url, start) if "%" in url else url[start:].encode()
    if header and "base64" not in header[1].lower() and not data.isascii():
        return data
    try:
        return binascii.a2b_base64(data.translate(_URL_SAFE) + b"==")
    except binascii.Error:
        raise BadImage("its base64 is damaged or cut short") from None


def _unquoted(url: str, start: int) -> bytes:
    """Undo percent escapes a stretch at a time, since each takes far more memory than its byte meanwhile."""
    return b"".join(unquote_to_bytes(stretch[0]) for stretch in _STRETCH.finditer(url, start))


def open_image(file: bytes) -> Image.Image:
    """Read only the header, and check the size that it states."""
    with _reading():
        image = Image.open(io.BytesIO(file), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise BadImage(f"it has {image.width} x {image.height} pixels, and {_TOO_LARGE}")
    return image


def pixels_of(file: bytes, *, low_detail: bool) -> Image.Image:
    """The image, or an animation's first frame, upright and in RGB."""
    image = open_image(file)
    with _reading():
        image.load()
    with suppress(Exception):  # Cameras and editors write all kinds of broken EXIF, beside sound pixels.
        ImageOps.exif_transpose(image, in_place=True)
    image = _opaque(_eight_bit(image))
    longest = max(image.size)
    area = longest * max(min(image.size), longest / _THINNEST)
    scale = min(math.sqrt(_MOST_KEPT_PIXELS / area), LOW_DETAIL_SIDE / longest if low_detail else 1)
    if scale < 1:
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    return _thickened(image)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise BadImage("it is damaged, or is not a PNG, JPEG, WebP or GIF file") from None
    except Image.DecompressionBombError:
        raise BadImage(f"it is too large: {_TOO_LARGE}") from None
    except Exception:  # Pillow's decoders raise many kinds.
        raise BadImage("it is damaged or cut short") from None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion would clip to white."""
    if not image.mode.startswith("I"):
        return image
    wide = image.convert("I")
    grey = wide.point([value >> 8 for value in range(2**16)], "L")
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(wide.point([255 * (value != clear) for value in range(2**16)], "L"))
    return grey


def _opaque(image: Image.Image) -> Image.Image:
    """The image on white, or on black if all that it shows would vanish on white."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    shown = image.convert("L").histogram(image.getchannel("A"))
    backdrop = Image.new("RGB", image.size, "black" if any(shown) and not any(shown[:_LIGHT]) else "white")
    backdrop.paste(image, mask=image)
    return backdrop


def _thickened(image: Image.Image) -> Image.Image:
    least = math.ceil(max(image.size) / _THINNEST)
    if min(image.size) >= least:
        return image
    return image.resize((max(image.width, least), max(image.height, least)), Image.Resampling.NEAREST)
