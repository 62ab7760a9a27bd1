"""Brings an image file within the model's limits. Needs the `images` extra."""

import io
import math
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from .._support.forking import after_fork
from .._wire.file_types import type_by_signature
from ..errors import UnsupportedContentError
from .images import Encoded, ImageFile, Page
from .pixels import eight_bit, shrink
from .slices import count_slices, scale_to_fit, slice_boxes

T = TypeVar("T")

MAX_SLICES = 30  # of one page
MAX_PIECES = 100  # of one file: its pages, or their slices
_MAX_FRAMES = 10 * MAX_PIECES  # a page may come with previews
_MAX_PIXELS_OF_ALL_PAGES = 1_000_000_000  # a hundred pages at 300 dpi

_ENDINGS = {"png": b"IEND\xaeB`\x82", "jpeg": b"\xff\xd9", "gif": b"\x00;"}
_LOSSY = ("jpeg", "webp", "avif", "heif")
_TURNED = range(2, 9)  # EXIF's orientations, other than upright
_PREVIEW_OR_MASK = 0b101  # in TIFF's NewSubfileType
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


_limits: dict[str, _PixelLimit] = {}
after_fork(_limits.clear)


def _limit() -> _PixelLimit:
    """Return the process's limit. It is made on first use, since gevent may yet patch its locks."""
    return _limits.get("process") or _limits.setdefault("process", _PixelLimit())


class _PageHeader(NamedTuple):
    frame: int
    pixels: int
    slices: int


class PillowFile(ImageFile):
    """An upright image that the service reads, and that is within the limits, keeps its bytes."""

    _format: str | None = None  # once the file has been opened

    def pages(self) -> list[Page]:
        with self._opened_in_turn() as image:
            headers = self._headers(image)
            if self._format != "tiff":
                return [self._fit(image, 0)]
        # Converting a page frees the opened file, and other images get their turn in between.
        return [self.page(header.frame) for header in headers]

    def page(self, frame: int) -> Page:
        with self._opened_in_turn() as image:
            if frame:
                image.seek(frame)
            return self._fit(image, frame)

    def count_pieces(self) -> int:
        if not type_by_signature(self.data):  # some rare formats are decoded as they are opened
            return 1
        with self._opened() as image:
            return sum(header.slices for header in self._headers(image))

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        safe = [name for name in Image.ID if name not in _RUNS_GHOSTSCRIPT]
        formats = [self.kind] if self.kind else safe
        file = io.BytesIO(self.data)
        with self._explained(), closing(Image.open(file, formats=formats)) as image:
            self._format = self.kind or str(image.format).lower()
            self._check_pixels(image)
            yield image

    @contextmanager
    def _opened_in_turn(self) -> Iterator[Image.Image]:
        """Read the header, and wait until there is room to decode the image."""
        with ExitStack() as room:
            if self.kind is None:  # these go one at a time, in case opening decodes them
                room.enter_context(_limit().room_for(math.inf))
            with self._opened() as image:
                if self.kind:
                    room.enter_context(_limit().room_for(math.prod(image.size)))
                yield image

    def _headers(self, image: Image.Image) -> list[_PageHeader]:
        """List the pages, or refuse a file that is past a limit before any of it is decoded."""
        most_pixels = max(self.policy.max_source_pixels, _MAX_PIXELS_OF_ALL_PAGES)
        headers = []
        for frame in _page_frames(image):
            self._check_pixels(image)
            slices = count_slices(image.size, self.policy)
            headers.append(_PageHeader(frame, math.prod(image.size), slices))
            if slices > MAX_SLICES:
                raise self._refusal(f"is too long to read in {MAX_SLICES} slices. Send it in parts")
            if sum(header.slices for header in headers) > MAX_PIECES:
                raise self._refusal(f"has over {MAX_PIECES} pages or slices. Send it in parts")
            if sum(header.pixels for header in headers) > most_pixels:
                raise self._refusal(f"has over {most_pixels:,} pixels in all. Send it in parts")
        return headers

    def _check_pixels(self, image: Image.Image) -> None:
        if math.prod(image.size) > self.policy.max_source_pixels:
            raise self._refusal(_too_many_pixels(self.policy.max_source_pixels))

    def _fit(self, image: Image.Image, frame: int) -> Page:
        is_light = len(self.data) <= self.policy.max_image_bytes
        if self.kind and is_light and scale_to_fit(image.size, self.policy) == 1:
            if not self.data.endswith(_ENDINGS.get(self.kind, b"")):
                image.load()  # which fails if it is cut, and not if something was appended
            if not _is_turned(image):
                return Page([Encoded(self.data, self.kind)])
        return _limit().run(partial(self._convert, image, frame), math.prod(image.size))

    def _convert(self, image: Image.Image, frame: int) -> Page:
        # The further frames of a JPEG are previews and depth maps, and those of a TIFF are pages.
        is_animated = self._format not in ("jpeg", "tiff") and getattr(image, "is_animated", False)
        image.load()
        # These come from writing damaged EXIF back, once the image is turned.
        with suppress(struct.error, TypeError, ValueError):
            ImageOps.exif_transpose(image, in_place=True)
        image = eight_bit(image)
        count = count_slices(image.size, self.policy)
        parts = map(image.crop, slice_boxes(image.size, count)) if count > 1 else [image]
        slices = [shrink(part, self.policy, lossless=self._format not in _LOSSY) for part in parts]
        return Page(slices, frame, image.height > image.width, is_animated)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedContentError:
            raise
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as cause:
            raise self._refusal(self._blame_for_pixels(cause)) from None
        except MemoryError:
            problem = "cannot be decoded, because the process ran out of memory"
            raise self._refusal(problem) from None
        except Exception as cause:  # each decoder, and each plugin, fails in a way of its own
            known = self.kind or self._format
            problem = f"is a damaged {known.upper()} image" if known else _UNKNOWN_FORMAT
            raise self._refusal(problem) from cause

    def _blame_for_pixels(self, cause: Exception) -> str:
        """Name the lower limit. Pillow warns at its own, and refuses at twice that."""
        pillows = (Image.MAX_IMAGE_PIXELS or 0) * (1 if isinstance(cause, Warning) else 2)
        if self.policy.max_source_pixels <= pillows:
            return _too_many_pixels(self.policy.max_source_pixels)
        return (
            f"has too many pixels for Pillow, whose own limit of {pillows:,} is below "
            "max_source_pixels. Raise PIL.Image.MAX_IMAGE_PIXELS too"
        )


def _too_many_pixels(limit: int) -> str:
    return f"has too many pixels to decode safely. The limit is {limit:,}"


def _page_frames(image: Image.Image) -> Iterator[int]:
    """Move the image to each frame that is a page, and yield that frame's number."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        yield 0
        return
    has_page = False
    for frame in range(_MAX_FRAMES):
        try:
            image.seek(frame)
        except EOFError:
            break
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK:
            has_page = True
            yield frame
    else:
        raise ValueError("The frames do not end.")
    if not has_page:
        image.seek(0)
        yield 0


def _is_turned(image: Image.Image) -> bool:
    with suppress(Exception):  # EXIF that cannot be read says nothing, and spoils no picture
        return image.getexif().get(ExifTags.Base.Orientation) in _TURNED
    return False
