"""Chooses the attachments to leave out of a request that would be over a limit.

The oldest go first, in steps, so that the cached prompt changes only once a step. Those of the
newest user message go last, and only if they alone are over the limit.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate

from .._request.media import Attachment
from ..attachments._policy import AttachmentPolicy

MAX_DOCUMENTS = 20
_DOCUMENTS_STEP = 5


def images_over_budget(
    sizes: Mapping[Attachment, Sequence[int]], policy: AttachmentPolicy, *, inline: bool
) -> dict[Attachment, str]:
    """Return the images to leave out, each with the limit that it is past.

    Args:
        sizes: For each image, oldest first, the bytes of each of its slices or pages.
        policy: Has the limits.
        inline: Whether the images go as base64.
    """
    images = sorted(sizes, key=lambda image: image.is_newest)
    # A step spares the last image too, which a tool may have just returned.
    spare = sum(not image.is_newest for image in list(sizes)[:-1])
    if inline:
        weights = [sum(4 * math.ceil(size / 3) for size in sizes[image]) for image in images]
        by_size = _excess(weights, policy.max_inline_bytes, policy.inline_step, spare)
        size_limit = f"max_inline_bytes, {policy.max_inline_bytes:,}"
    else:
        weights = [sum(sizes[image]) for image in images]
        by_size = _excess(weights, policy.max_bytes, policy.bytes_step, spare)
        size_limit = f"max_bytes, {policy.max_bytes:,}"
    counts = [len(sizes[image]) for image in images]
    by_count = _excess(counts, policy.max_images, policy.images_step, spare)
    if by_count > by_size:
        return dict.fromkeys(images[:by_count], f"max_images, {policy.max_images:,}")
    return dict.fromkeys(images[:by_size], size_limit)


def documents_over_limit(documents: Sequence[Attachment]) -> list[Attachment]:
    """Return the documents to leave out. Those of tools go before those of users."""
    tools = [item for item in documents if item.sender == "tool"]
    older = [item for item in documents if item.sender == "user" and not item.is_newest]
    left_out: list[Attachment] = []
    for group in (tools, older):
        over = max(0, len(documents) - len(left_out) - MAX_DOCUMENTS)
        left_out += group[: math.ceil(over / _DOCUMENTS_STEP) * _DOCUMENTS_STEP]
    return left_out + [item for item in documents if item.is_newest][MAX_DOCUMENTS:]


def _excess(weights: Sequence[int], limit: int, step: int, spare: int) -> int:
    """Count the first items to drop. Rounding up to a step takes at most `spare` of them."""
    totals = list(accumulate(weights, initial=0))
    over = totals[-1] - limit
    if over <= 0:
        return 0
    needed = bisect_left(totals, over)
    in_steps = bisect_left(totals, math.ceil(over / step) * step)
    return max(needed, min(in_steps, spare))
