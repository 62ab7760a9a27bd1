"""Turns decoded pixels of any kind into a PNG or JPEG within the policy. Needs Pillow."""

import io
from array import array
from contextlib import closing
from typing import cast

from PIL import Image

from ..attachments._policy import AttachmentPolicy
from .images import Encoded
from .slices import scale_to_fit

_JPEG_QUALITY = 85
_SHRINK = 0.8
_USUAL_WHITES = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1)
_MIN_CONTRAST = 1 / 8
_NO_DATA = 1e30  # instruments and maps mark a gap with NaN, infinity or the largest float
_SHADES = 256
_SAMPLE_SIZE = (512, 512)


def eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # a plain conversion would leave it all white or black
        find_extremes = _extremes_of_data if image.mode == "F" else _extremes
        image = _in_mode(image, "F")
        black, white = _black_and_white(*find_extremes(image))
        with closing(image):
            image = image.point(lambda value: (value - black) * (255 / (white - black)))
    return _in_mode(image, "RGBA" if image.has_transparency_data else "RGB")


def _black_and_white(darkest: float, brightest: float) -> tuple[float, float]:
    """Return the usual range for these values or, if little would show in that, their own."""
    white = next((top for top in _USUAL_WHITES if brightest <= top), brightest)
    is_visible = darkest >= 0 and brightest - darkest >= white * _MIN_CONTRAST
    return (0, white) if is_visible or darkest == brightest else (darkest, brightest)


def _extremes(image: Image.Image) -> tuple[float, float]:
    return cast(tuple[float, float], image.getextrema())


def _extremes_of_data(image: Image.Image) -> tuple[float, float]:
    """Leave out what marks a gap: a value that is no measure, or one that would hide all others."""
    darkest, brightest = _extremes(image)
    sample = set(array("f", image.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST).tobytes()))
    values = sorted(value for value in sample if abs(value) < _NO_DATA)
    if len(values) > 3 and (values[-2] - values[1]) * _SHADES < values[-1] - values[0]:
        return values[1], values[-2]
    if len(values) == 1 < len(sample):  # a mask, whose gaps come out black
        return min(0, values[0]), values[0]
    if abs(darkest) < _NO_DATA and abs(brightest) < _NO_DATA:
        return darkest, brightest
    return min(values, default=0), max(values, default=0)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Convert an image if need be, and free the original, so that at most two copies exist."""
    if image.mode == mode:
        return image
    with closing(image):
        return image.convert(mode)


def shrink(image: Image.Image, policy: AttachmentPolicy, *, lossless: bool) -> Encoded:
    scale = scale_to_fit(image.size, policy)
    while True:
        size = (max(1, int(image.width * scale)), max(1, int(image.height * scale)))
        scaled = image.resize(size, Image.Resampling.LANCZOS)
        scaled.info = {}  # a colour profile or comment can outweigh the picture
        for kind in ("png", "jpeg") if lossless else ("jpeg",):  # PNG keeps small print sharp
            data = _encode(scaled, kind)
            if len(data) <= policy.max_image_bytes:
                return Encoded(data, kind)
        scale, lossless = scale * _SHRINK, False


def _encode(image: Image.Image, kind: str) -> bytes:
    if kind == "jpeg" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=_JPEG_QUALITY)
    return buffer.getvalue()
