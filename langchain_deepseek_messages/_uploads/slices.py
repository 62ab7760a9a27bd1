"""Where to cut a long image, such as a scrolling screenshot, so that its text stays readable."""

import math
from typing import NamedTuple

from ..attachments._policy import AttachmentPolicy

_MAX_ASPECT = 2.5  # more than any phone's screen has
_MIN_SCALE = 0.8
_OVERLAP = 0.06  # of a slice's length: a few lines of text


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def scale_to_fit(size: tuple[int, int], policy: AttachmentPolicy) -> float:
    by_area = math.sqrt(policy.max_pixels / math.prod(size))
    return min(1, by_area, policy.max_side / max(size))


def count_slices(size: tuple[int, int], policy: AttachmentPolicy) -> int:
    """Return how many slices an image needs, which is the same however it is turned."""
    breadth, length = sorted(size)
    if length <= _MAX_ASPECT * breadth or scale_to_fit(size, policy) >= _MIN_SCALE:
        return 1
    # A slice is scaled no further than a square of the image's breadth would be.
    scale = scale_to_fit((breadth, breadth), policy)
    longest = min(policy.max_pixels / (breadth * scale), policy.max_side) / scale
    return math.ceil((length / longest - _OVERLAP) / (1 - _OVERLAP))


def slice_boxes(size: tuple[int, int], count: int) -> list[Box]:
    """Return equal, overlapping slices, from the top or from the left."""
    width, height = size
    length = max(size)
    each = length / (count - (count - 1) * _OVERLAP)
    boxes = []
    for number in range(count):
        start = number * each * (1 - _OVERLAP)
        first, last = round(start), round(start + each)
        boxes.append(Box(0, first, width, last) if height > width else Box(first, 0, last, height))
    return boxes
