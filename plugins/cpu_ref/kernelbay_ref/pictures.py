"""Decoding pictures, which is left to Pillow."""

from importlib.util import find_spec
from io import BytesIO

import numpy as np

from kernelbay import Array, Call, kernel

# The formats that ONNX names. Pillow knows others, and starts another program for some of them.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


def _needs_pillow(call: Call) -> str | None:
    return None if find_spec("PIL") else "needs Pillow: pip install pillow"


@kernel("ImageDecoder", name="pillow", priority=0, declines=_needs_pillow)
def image_decoder(stream: Array, *, pixel_format: str) -> Array:
    """Decodes the picture with Pillow."""
    from PIL import Image

    channels = 1 if pixel_format == "Grayscale" else 3
    try:
        picture: Image.Image = Image.open(BytesIO(stream.tobytes()), formats=_FORMATS)
        if picture.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip and not scale
            picture = Image.fromarray((np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8))
        pixels = np.asarray(picture.convert("L" if channels == 1 else "RGB"))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError):
        return np.empty((0, 0, channels), np.uint8)  # as the specification asks, whatever the cause
    pixels = pixels.reshape(picture.height, picture.width, channels)
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
