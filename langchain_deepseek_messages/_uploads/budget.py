"""Which images no longer fit in a request."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from ..attachments._policy import AttachmentPolicy


def count_over_budget(sizes: Sequence[int], policy: AttachmentPolicy, *, inline: bool) -> int:
    """Return how many of the oldest images to leave out, given every image's size in bytes."""
    if inline:
        base64_sizes = [-(-size // 3) * 4 for size in sizes]
        by_size = _excess(base64_sizes, policy.max_inline_bytes, policy.inline_step)
    else:
        by_size = _excess(sizes, policy.max_bytes, policy.bytes_step)
    return max(by_size, _excess([1] * len(sizes), policy.max_images, policy.images_step))


def _excess(weights: Sequence[int], limit: int, step: int) -> int:
    """Count the oldest to drop, in whole steps, so that the prompt changes only once a step."""
    over = sum(weights) - limit
    if over <= 0:
        return 0
    count = bisect_left(list(accumulate(weights)), -(-over // step) * step) + 1
    # Rounding up must not take the newest image, which is the one being asked about.
    newest_fits = weights[-1] <= limit
    keep = 1 if newest_fits else 0
    return min(count, len(weights) - keep)
