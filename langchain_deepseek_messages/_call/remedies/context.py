"""Makes a request fit the context, after the service has said that it does not.

LangChain cannot see `reasoning_content`, so summarization never shortens it. We drop it here, and
leave the caller only the overflow that it can do something about.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate

from ..._http.failures import blames_max_tokens
from ...errors import ContextWindowExceededError
from ..call import CallContext, Log, Rejected, rejections
from ..request import RequestPlan, thoughts_of

_MAX_TRIES = 8
_MIN_MAX_TOKENS = 8192
_MIN_MAX_TOKENS_AT_UNKNOWN_HOST = 1024
_MIN_TOKENS_PER_BYTE = 0.2  # inline images would otherwise make text look lighter than it is
_MIN_BYTES_TO_DROP = 1024


def make_room(call: CallContext, log: Log) -> RequestPlan | None:
    last = log[-1]
    if not (isinstance(last, Rejected) and isinstance(last.error, ContextWindowExceededError)):
        return None
    errors = [each.error for each in rejections(log)]
    overflows = [error for error in errors if isinstance(error, ContextWindowExceededError)]
    limit = min((error.limit for error in overflows if error.limit), default=None)
    fit = _Fit(call, last.request, limit)
    if len(overflows) >= _MAX_TRIES:
        return fit.smallest() if len(overflows) == _MAX_TRIES else None
    if limit and last.error.input_tokens and not _has_grown(overflows):
        return fit.by_count(limit, last.error.input_tokens, len(last.body.content))
    return fit.by_halves(
        lower_helps=_has_grown(overflows) or blames_max_tokens(last.error.detail or "")
    )


def _has_grown(overflows: list[ContextWindowExceededError]) -> bool:
    """Return True if the reported input rose as `max_tokens` fell, as vLLM's lower bound does."""
    counts = [error.input_tokens or 0 for error in overflows[-2:]]
    return 0 < counts[0] < counts[-1]


class _Fit:
    """The ways to shrink one request. Only a `max_tokens` that is our own default is lowered."""

    def __init__(self, call: CallContext, request: RequestPlan, limit: int | None) -> None:
        self._request = request
        self._limit = limit
        self._wanted = self._least = call.config.max_tokens
        if not call.config.settings.max_tokens:
            share = limit // 8 if limit else _MIN_MAX_TOKENS_AT_UNKNOWN_HOST
            self._wanted = max(1, min(self._wanted, share))
            self._least = min(self._wanted, _MIN_MAX_TOKENS)
        turns = [] if call.warnings.strict else request.conversation.turns
        self._sizes = [len("".join(thoughts_of(turn)).encode(errors="replace")) for turn in turns]
        self._droppable = sum(self._sizes[request.dropped_reasoning :])

    def by_count(self, limit: int, input_tokens: int, size: int) -> RequestPlan | None:
        """Make room for a reply of the usual size or, failing that, of the smallest useful size."""
        room = limit - input_tokens
        tokens_per_byte = max(input_tokens / size, _MIN_TOKENS_PER_BYTE)
        for wanted in (self._wanted, self._least):
            if wanted <= room < self._request.max_tokens:
                return replace(self._request, max_tokens=room)
            excess = math.ceil((wanted - room) / tokens_per_byte)
            if 0 < excess <= self._droppable:
                return self._drop(excess, step=limit)
        # Our count is rough, so the service gets the last word on the shortest request.
        return self._drop_share(1)

    def by_halves(self, *, lower_helps: bool) -> RequestPlan | None:
        asked = self._request.max_tokens
        if lower_helps and asked > self._least:
            lower = min(asked, self._limit) // 2 if self._limit else asked // 4
            return replace(self._request, max_tokens=max(lower, self._least))
        is_hopeless = self._limit is not None and asked >= self._limit
        return None if is_hopeless else self._drop_share(0.5)

    def smallest(self) -> RequestPlan | None:
        shortest = self._drop_share(1) or self._request
        smallest = replace(shortest, max_tokens=min(shortest.max_tokens, self._least))
        return None if smallest == self._request else smallest

    def _drop_share(self, share: float) -> RequestPlan | None:
        if self._droppable < _MIN_BYTES_TO_DROP:
            return None
        return self._drop(int(self._droppable * share), step=1)

    def _drop(self, excess: int, *, step: int) -> RequestPlan:
        """Drop `excess` more bytes, rounded up to a step so that later turns cut at the same place.

        A step of one byte for each token of the context is about a quarter of it.
        """
        totals = list(accumulate(self._sizes))
        target = math.ceil((totals[-1] - self._droppable + excess) / step) * step
        turns = bisect_left(totals, min(target, totals[-1])) + 1
        return replace(self._request, dropped_reasoning=turns)
