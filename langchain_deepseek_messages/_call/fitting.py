"""Makes a request fit the context, after the service has said that it does not.

LangChain cannot see `reasoning_content`, so summarization never shortens it. We shed it here, and
leave the caller only the overflow that it can do something about.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate

from .._config.call_config import CallConfig
from .._request.history import Conversation
from .._request.turns import WireTurn
from .._request.warnings import Warnings
from .._wire.blocks import thinking_block
from ..errors import ContextWindowExceededError, HistoryWarning

MIN_MAX_TOKENS = 8192
_MIN_TOKENS_PER_BYTE = 0.2  # inline images would otherwise make text look lighter than it is
_MIN_BYTES_TO_SHED = 1024


class ContextFit:
    """The `max_tokens` of a call's requests, and how much old reasoning they leave out."""

    def __init__(self, config: CallConfig, conversation: Conversation, warnings: Warnings) -> None:
        self.max_tokens = config.max_tokens
        self.shed_turns = 0 if warnings.strict else conversation.shed_turns
        self._config = config
        self._warnings = warnings

    def apply(self, conversation: Conversation) -> Conversation:
        if not self.shed_turns:
            return conversation
        note = "The thread does not fit the context, so its oldest reasoning is left out."
        self._warnings.note(HistoryWarning, note)
        old, recent = conversation.turns[: self.shed_turns], conversation.turns[self.shed_turns :]
        return replace(conversation, turns=[*map(_without_reasoning, old), *recent])

    def tighten(self, error: ContextWindowExceededError, turns: list[WireTurn], size: int) -> bool:
        """Give up something for the next try. Return False if nothing would help.

        Args:
            error: The service's refusal.
            turns: The history, with all of its reasoning.
            size: The bytes of the refused request.
        """
        sizes = [0] * len(turns) if self._warnings.strict else list(map(_reasoning_bytes, turns))
        left = sum(sizes[self.shed_turns :])
        if not (error.limit and error.input_tokens):
            return left >= _MIN_BYTES_TO_SHED and self._shed(sizes, left // 2, step=1)
        room = error.limit - error.input_tokens
        tokens_per_byte = max(error.input_tokens / size, _MIN_TOKENS_PER_BYTE)
        for wanted in self._rooms_wanted(error.limit):
            if wanted <= room < self.max_tokens:
                self.max_tokens = room
                return True
            excess = math.ceil((wanted - room) / tokens_per_byte)
            if 0 < excess <= left:
                return self._shed(sizes, excess, step=error.limit)
        # Our count is rough, so the service gets the last word on the shortest request.
        return left >= _MIN_BYTES_TO_SHED and self._shed(sizes, left, step=1)

    def _rooms_wanted(self, limit: int) -> list[int]:
        """Return the room for the reply that is worth shedding for, and the least that will do."""
        default = self._config.max_tokens
        if self._config.settings.max_tokens:
            return [default]
        least = min(default, MIN_MAX_TOKENS)
        return [max(least, min(default, limit // 8)), least]

    def _shed(self, sizes: list[int], excess: int, *, step: int) -> bool:
        """Shed `excess` more bytes, rounded up to a step so that later turns cut at the same place.

        A step of one byte for each token of the context is about a quarter of it.
        """
        totals = list(accumulate(sizes))
        target = math.ceil((sum(sizes[: self.shed_turns]) + excess) / step) * step
        self.shed_turns = bisect_left(totals, min(target, totals[-1])) + 1
        return True


def _reasoning_bytes(turn: WireTurn) -> int:
    if turn["role"] != "assistant":
        return 0
    thoughts = [block["thinking"] for block in turn["content"] if block["type"] == "thinking"]
    return sum(len(thought.encode(errors="replace")) for thought in thoughts)


def _without_reasoning(turn: WireTurn) -> WireTurn:
    if turn["role"] != "assistant" or not _reasoning_bytes(turn):
        return turn
    rest = [block for block in turn["content"] if block["type"] != "thinking"]
    return {"role": "assistant", "content": [thinking_block(""), *rest]}
