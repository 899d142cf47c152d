"""Drawn images, as files and as data URLs."""

import base64
import io
import random

from PIL import Image, ImageDraw, ImageFont


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def data_url(image, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(image if isinstance(image, bytes) else saved(image)).decode()}"


def noise(seed, size=(96, 64)):
    """Coarse random blocks, which still differ once a projector has scaled them."""
    blocks = Image.frombytes("RGB", (8, 8), random.Random(seed).randbytes(192))
    return blocks.resize(size, Image.Resampling.NEAREST)


def plain(colour, size=(256, 256)):
    return Image.new("RGB", size, colour)


def word(text, size=(512, 256)):
    image = plain("white", size)
    font = ImageFont.load_default(size[1] // 2)
    ImageDraw.Draw(image).text((size[0] // 2, size[1] // 2), text, "black", font, anchor="mm")
    return image
