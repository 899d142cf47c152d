"""Images as people save and send them."""

import base64
import random
import struct
import zlib
from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.support.pictures import data_url, noise, plain, saved
from tokenwire.local.images.files import BadImage, file_of, pixels_of

RED, WHITE, BLACK = (255, 0, 0), (255, 255, 255), (0, 0, 0)
FILE = saved(noise(0))
ENCODED = base64.b64encode(FILE).decode()
FILES = {kind: saved(noise(0), kind) for kind in ("PNG", "JPEG", "WEBP", "GIF")}


def read(file, low_detail=False):
    return pixels_of(file, low_detail=low_detail)


def halves(mode, left, right):
    image = Image.new(mode, (32, 16), left)
    image.paste(Image.new(mode, (16, 16), right), (16, 0))
    return image


def paletted():
    image = halves("P", 0, 1)
    image.putpalette([*RED, 0, 255, 0])
    return image


def animated(kind):
    return saved(halves("RGB", RED, WHITE), kind, save_all=True, append_images=[plain("blue", (32, 16))], lossless=True)


SAVED = {
    "transparent PNG": (saved(halves("RGBA", (*RED, 255), (0, 0, 0, 0))), RED, WHITE),
    "transparent WebP": (saved(halves("RGBA", (*RED, 255), (0, 0, 0, 0)), "WEBP", lossless=True), RED, WHITE),
    "half-transparent": (saved(halves("RGBA", (*RED, 255), (0, 0, 0, 128))), RED, (127, 127, 127)),
    "white on nothing": (saved(halves("RGBA", (*WHITE, 255), (0, 0, 0, 0))), WHITE, BLACK),
    "nothing at all": (saved(Image.new("RGBA", (32, 16))), WHITE, WHITE),
    "grey with alpha": (saved(halves("LA", (0, 255), (0, 0))), BLACK, WHITE),
    "a transparent colour": (saved(halves("RGB", RED, (0, 255, 0)), transparency=(0, 255, 0)), RED, WHITE),
    "palette PNG": (saved(paletted(), transparency=1), RED, WHITE),
    "palette GIF": (saved(paletted(), "GIF", transparency=1), RED, WHITE),
    "one bit": (saved(halves("1", 0, 1)), BLACK, WHITE),
    "16 bits": (saved(halves("I;16", 0x4000, 0xC000)), (64,) * 3, (192,) * 3),
    "16 bits, transparent": (saved(halves("I;16", 0x4000, 7), transparency=7), (64,) * 3, WHITE),
    "CMYK": (saved(halves("CMYK", (0, 255, 255, 0), (0, 0, 0, 0)), "JPEG"), RED, WHITE),
    "progressive": (saved(halves("RGB", RED, WHITE), "JPEG", progressive=True), RED, WHITE),
    "broken EXIF": (saved(halves("RGB", RED, WHITE), "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\xff"), RED, WHITE),
    **{f"animated {kind}": (animated(kind), RED, WHITE) for kind in ("GIF", "PNG", "WEBP", "MPO")},
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_image_shows_what_a_viewer_shows(name):
    file, left, right = SAVED[name]
    image = read(file)
    assert (image.mode, image.size) == ("RGB", (32, 16))
    assert image.getpixel((4, 8)) + image.getpixel((28, 8)) == pytest.approx(left + right, abs=6)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_photograph_is_turned_upright(kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = read(saved(halves("RGB", RED, WHITE), kind, exif=exif, quality=95))
    assert image.size == (16, 32)
    assert image.getpixel((8, 4)) + image.getpixel((8, 28)) == pytest.approx(RED + WHITE, abs=6)


@pytest.mark.parametrize(
    "url",
    [
        data_url(FILE, "image/jpeg"),
        data_url(FILE, "application/octet-stream"),
        f" DATA:image/png;charset=utf-8;BASE64,{ENCODED}\n",
        "data:image/png;base64," + base64.encodebytes(FILE).decode().replace("\n", "\r\n"),
        "data:image/png;base64," + base64.urlsafe_b64encode(FILE).decode().rstrip("="),
        f"data:image/png;base64,{quote(ENCODED, safe='')}",
        f"data:image/png;base64,{data_url(FILE)}",
        f"data:image/png,{quote(FILE)}",
        f"data:image/png,{ENCODED}",
        ENCODED,
    ],
)
def test_any_spelling_gives_the_same_file(url):
    assert file_of(url) == FILE


def test_long_percent_escapes_are_undone_whole():
    file = random.Random(0).randbytes(200_000)
    assert file_of(f"data:image/png,{quote(file)}") == file


def test_bare_base64_of_a_jpeg_is_no_path():
    assert file_of(base64.b64encode(FILES["JPEG"]).decode()) == FILES["JPEG"]


@pytest.mark.parametrize(
    "url", ["https://example.invalid/cat", "file:///cat.png", "/home/me/my cat.png", "example.invalid/a", r"C:\cat.png"]
)
def test_an_address_is_refused(url):
    with pytest.raises(BadImage, match="Send a data URL"):
        file_of(url)


@pytest.mark.parametrize(
    "file", [*(each[: len(each) * 2 // 3] for each in FILES.values()), saved(noise(0), "TIFF"), b""]
)
def test_a_damaged_or_unknown_file_is_refused(file):
    with pytest.raises(BadImage, match="damaged"):
        read(file)


@pytest.mark.parametrize("side", [8001, 10_000, 2**31 - 1])
def test_a_size_past_the_limit_is_refused_from_the_header(side):
    header = b"IHDR" + struct.pack(">II", side, side) + FILE[24:29]
    with pytest.raises(BadImage, match="64,000,000 pixels"):
        read(FILE[:12] + header + zlib.crc32(header).to_bytes(4) + FILE[33:])


@pytest.mark.parametrize(
    ("size", "low_detail", "expected"),
    [((1024, 768), True, (512, 384)), ((100, 50), True, (100, 50)), ((1, 6400), False, (100, 6400))],
)
def test_low_detail_only_shrinks_and_a_line_is_widened(size, low_detail, expected):
    assert read(saved(plain("red", size)), low_detail).size == expected


@given(st.sampled_from(list(FILES.values())), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4))
def test_a_changed_file_is_read_or_refused(file, changes):
    changed = bytearray(file)
    for place, value in changes:
        changed[place % len(changed)] = value
    with suppress(BadImage):
        assert read(bytes(changed), low_detail=True).mode == "RGB"


@given(st.sampled_from(["", "data:", "data:image/png;base64,"]), st.text())
def test_any_text_is_a_file_or_is_refused(start, text):
    with suppress(BadImage):
        assert isinstance(file_of(start + text), bytes)
