"""An image file as the images to send. A file has pages, and a page has slices.

Nearly always there is one of each. Without Pillow, a file goes as it is, or not at all.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ..attachments._policy import AttachmentPolicy
from ..errors import UnsupportedContentError


class Encoded(NamedTuple):
    data: bytes
    kind: str


class Page(NamedTuple):
    slices: list[Encoded]
    frame: int = 0
    is_tall: bool = False
    is_first_of_animation: bool = False


@dataclass
class ImageFile:
    """Its methods raise `UnsupportedContentError` if the file cannot be sent."""

    data: bytes
    kind: str | None
    """The file's format, if the service reads that."""
    policy: AttachmentPolicy
    label: str

    def pages(self) -> list[Page]:
        return [self.page(0)]

    def page(self, frame: int) -> Page:
        if self.kind is None:
            raise self._refusal("is not JPEG, PNG, GIF or WebP. Others need the `images` extra")
        if _is_cut(self.data, self.kind):
            raise self._refusal(f"is a damaged {self.kind.upper()} image")
        return Page([Encoded(self.data, self.kind)])

    def count_pieces(self) -> int:
        """Count the slices of all pages, quickly, and without waiting for other images."""
        return 1

    def _refusal(self, problem: str) -> UnsupportedContentError:
        return UnsupportedContentError(f"{self.label} {problem}.")


def _is_cut(data: bytes, kind: str) -> bool:
    """Return True if an image plainly lacks its end."""
    if kind == "webp":
        return len(data) < 8 + int.from_bytes(data[4:8], "little")
    return {"png": b"IEND", "jpeg": b"\xff\xd9"}.get(kind, b"") not in data
