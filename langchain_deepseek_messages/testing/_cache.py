"""The emulator's two prompt caches. Each model and `user_id` has one of its own."""

import math
import time
from bisect import bisect_left, insort

from ._judge import CHARACTERS_PER_TOKEN

_BLOCK = 128 * CHARACTERS_PER_TOKEN
_REPLY_OPENING = (
    "<｜Assistant｜>"  # what follows it is rendered otherwise once the reply is history
)


class AnyPrefixCache:
    """Hits on all that a prompt shares with an earlier one."""

    def __init__(self) -> None:
        self._texts: list[str] = []  # in sorted order, the longest shared prefix is a neighbour's

    def cached_characters(self, prompt: str) -> int:
        place = bisect_left(self._texts, prompt)
        neighbours = self._texts[max(place - 1, 0) : place + 1]
        return max((_shared_length(other, prompt) for other in neighbours), default=0)

    def store(self, prompt: str, output: str) -> None:
        insort(self._texts, prompt + output)


class DocumentedCache:
    """Hits only on a whole stored prefix, as DeepSeek's guide describes.

    A request stores three: its input, its input and output, and what it shares with an earlier
    request. Each takes time to build, and a hit on it counts whole blocks of 128 tokens.
    """

    def __init__(self, build_seconds: float) -> None:
        self._build_seconds = build_seconds
        self._seen: set[int] = set()
        # A prefix is the hash of its whole blocks, and the rest of its text.
        self._ready_at: dict[tuple[int, str], float] = {}
        self._rest_lengths: dict[int, set[int]] = {}

    def cached_characters(self, prompt: str) -> int:
        now = time.monotonic()
        for end, blocks in reversed(_block_hashes(prompt).items()):
            rests = (prompt[end : end + length] for length in self._rest_lengths.get(blocks, ()))
            if any(self._ready_at.get((blocks, rest), math.inf) <= now for rest in rests):
                return end
        return 0

    def store(self, prompt: str, output: str) -> None:
        text = prompt + output
        hashes = _block_hashes(text)
        shared = max((end for end, blocks in hashes.items() if blocks in self._seen), default=0)
        self._seen.update(hashes.values())
        for end in (shared, prompt.rfind(_REPLY_OPENING), len(text)):
            if end >= _BLOCK:
                start = end - end % _BLOCK
                self._add(hashes[start], text[start:end])

    def _add(self, blocks: int, rest: str) -> None:
        self._ready_at.setdefault((blocks, rest), time.monotonic() + self._build_seconds)
        self._rest_lengths.setdefault(blocks, set()).add(len(rest))


def _block_hashes(text: str) -> dict[int, int]:
    """Return a hash of the text up to the end of each whole block, by that end."""
    hashes: dict[int, int] = {}
    for end in range(_BLOCK, len(text) + 1, _BLOCK):
        hashes[end] = hash((hashes.get(end - _BLOCK, 0), text[end - _BLOCK : end]))
    return hashes


def _shared_length(one: str, other: str) -> int:
    return bisect_left(range(len(one)), True, key=lambda end: not other.startswith(one[: end + 1]))
