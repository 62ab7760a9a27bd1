"""Brings an image within the model's limits. Needs the `images` extra."""

import io
import math
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TypeVar, cast

from PIL import Image, ImageOps

from .._support.forking import after_fork
from ..attachments._policy import AttachmentPolicy
from ..errors import UnsupportedContentError

T = TypeVar("T")

_JPEG_QUALITY = 85
_ENDINGS = {"png": b"IEND\xaeB`\x82", "jpeg": b"\xff\xd9", "gif": b"\x00;"}
_SHRINK = 0.8
_USUAL_WHITES = (1, 2**8 - 1, 2**12 - 1, 2**16 - 1)
_BOMB = (Image.DecompressionBombError, Image.DecompressionBombWarning)
_LOSSY = ("jpeg", "webp", "avif", "heif")
_RUNS_GHOSTSCRIPT = ("EPS", "IPTC")  # an upload must not be run as a program; IPTC can hold EPS
_UNKNOWN_FORMAT = (
    "is not JPEG, PNG, GIF or WebP, and Pillow cannot convert it. HEIC needs a plugin, such as "
    "pillow-heif, to be registered"
)

_SLOTS = 16
_PIXELS_PER_SLOT = 4_000_000
_LARGE_PIXELS = 16_000_000

Image.init()  # imports the decoders now, and not in the middle of some later call


class _PixelLimit:
    """Bounds the pixels that the process decodes at once, and with them its memory."""

    def __init__(self) -> None:
        self.reset()
        after_fork(self.reset)

    def reset(self) -> None:
        self._slots = threading.Semaphore(_SLOTS)
        self._next_in_line = threading.Lock()  # or two images could each hold half of the slots
        self._for_small = ThreadPoolExecutor(4, "deepseek-images")
        self._for_large = ThreadPoolExecutor(1, "deepseek-images")

    def run(self, work: Callable[[], T], pixels: int) -> T:
        """glibc keeps freed memory for each thread, so only a few threads convert images."""
        threads = self._for_large if pixels > _LARGE_PIXELS else self._for_small
        try:
            outcome = threads.submit(work)
        except RuntimeError:  # pools close when the main thread ends, while others may run on
            return work()
        return outcome.result()

    @contextmanager
    def room_for(self, pixels: float) -> Iterator[None]:
        """Wait until these pixels fit. An image that is over the limit is decoded alone."""
        with ExitStack() as held:
            with self._next_in_line:
                for _ in range(math.ceil(min(pixels / _PIXELS_PER_SLOT, _SLOTS))):
                    held.enter_context(self._slots)
            yield


_limit = _PixelLimit()


def fit(
    data: bytes, kind: str | None, policy: AttachmentPolicy, label: str
) -> tuple[bytes, str, bool]:
    """Return the bytes, their format, and whether frames were lost.

    `kind` is the image's format, if the service reads that. Within the limits, such an image keeps
    its own bytes.
    """
    try:
        with _opened(data, kind, policy) as image:
            if kind and _scale(image, policy) == 1 and len(data) <= policy.max_image_bytes:
                if not data.endswith(_ENDINGS.get(kind, b"")):
                    image.load()  # which fails if it is cut, and not if something was appended
                return data, kind, False
            kind = kind or str(image.format).lower()
            return _limit.run(partial(_convert, image, kind, policy), image.width * image.height)
    except _BOMB:
        problem = f"has too many pixels to decode safely. The limit is {policy.max_source_pixels:,}"
        raise UnsupportedContentError(f"{label} {problem}.") from None
    except MemoryError:
        problem = "cannot be decoded, because the process ran out of memory"
        raise UnsupportedContentError(f"{label} {problem}.") from None
    except Exception as cause:  # each decoder, and each plugin, fails in a way of its own
        problem = f"is a damaged {kind.upper()} image" if kind else _UNKNOWN_FORMAT
        raise UnsupportedContentError(f"{label} {problem}.") from cause


@contextmanager
def _opened(data: bytes, kind: str | None, policy: AttachmentPolicy) -> Iterator[Image.Image]:
    """Read an image's header, and wait until there is room to decode it."""
    formats = [kind] if kind else [name for name in Image.ID if name not in _RUNS_GHOSTSCRIPT]
    with ExitStack() as room:
        if kind is None:  # these go one at a time, since some are decoded as they are opened
            room.enter_context(_limit.room_for(math.inf))
        with closing(Image.open(io.BytesIO(data), formats=formats)) as image:
            if image.width * image.height > policy.max_source_pixels:
                raise Image.DecompressionBombError
            if kind:
                room.enter_context(_limit.room_for(image.width * image.height))
            yield image


def _convert(image: Image.Image, kind: str, policy: AttachmentPolicy) -> tuple[bytes, str, bool]:
    # The further frames of a JPEG are previews and depth maps.
    has_frames = kind != "jpeg" and getattr(image, "is_animated", False)
    image.load()
    # These come from writing damaged EXIF back, once the image is turned.
    with suppress(struct.error, TypeError, ValueError):
        ImageOps.exif_transpose(image, in_place=True)
    return *_shrink(_eight_bit(image), policy, lossless=kind not in _LOSSY), has_frames


def _scale(image: Image.Image, policy: AttachmentPolicy) -> float:
    by_area = math.sqrt(policy.max_pixels / (image.width * image.height))
    return min(1, by_area, policy.max_side / max(image.size))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # a plain conversion would leave it all white or black
        image = _in_mode(image, "F")
        brightest = cast(float, image.getextrema()[1])
        white = next((top for top in _USUAL_WHITES if brightest <= top), brightest)
        with closing(image):
            image = image.point(lambda value: value * (255 / white))
    return _in_mode(image, "RGBA" if image.has_transparency_data else "RGB")


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Convert an image if need be, and free the original, so that at most two copies exist."""
    if image.mode == mode:
        return image
    with closing(image):
        return image.convert(mode)


def _shrink(image: Image.Image, policy: AttachmentPolicy, *, lossless: bool) -> tuple[bytes, str]:
    scale = _scale(image, policy)
    while True:
        size = (max(1, int(image.width * scale)), max(1, int(image.height * scale)))
        scaled = image.resize(size, Image.Resampling.LANCZOS)
        scaled.info = {}  # a colour profile or comment can outweigh the picture
        for kind in ("png", "jpeg") if lossless else ("jpeg",):  # PNG keeps small print sharp
            data = _encode(scaled, kind)
            if len(data) <= policy.max_image_bytes:
                return data, kind
        scale, lossless = scale * _SHRINK, False


def _encode(image: Image.Image, kind: str) -> bytes:
    if kind == "jpeg" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=_JPEG_QUALITY)
    return buffer.getvalue()
