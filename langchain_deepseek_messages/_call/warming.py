"""Finds the prefixes of a request, so that a fan-out can wait for the cache, or be told to."""

import re
from typing import NamedTuple
from zlib import crc32

from .._admission.fan_out import FanOut
from .._response.usage import usage_metadata
from .._support.forking import cached_property
from .._support.reporting import warn
from .._wire.json import Json, encode
from ..errors import SettingsWarning
from .call import CallContext
from .request import Body

_LONG_BYTES = 4096
_LONG_TOKENS = 1024
_STEP_SHARE = 8  # so that the number of marks grows only with the logarithm of the size
_MANY_MISSES = 8
_AHEAD_OF_HISTORY = (
    "model",
    "metadata",
    "thinking",
    "output_config",
    "tool_choice",
    "system",
    "tools",
)
_FILE_ID = re.compile(rb'"file_id":"[^"]*"')


class _Mark(NamedTuple):
    """Stands for a prefix of a prompt."""

    length: int
    checksum: int


class Warming:
    """One request's part in the cache of its account."""

    def __init__(self, call: CallContext, body: Body, *, may_wait: bool) -> None:
        self._call = call
        self._body = body
        self._account = call.api.account
        self._size = 0
        self.fan_out: FanOut | None = None
        if may_wait and call.config.settings.warm_prefix:
            self.fan_out = FanOut(self._account.prefixes, self._marks)

    def note_answer(self, usage: Json, *, was_concurrent: bool) -> None:
        """Record what a whole reply says about the cache."""
        if self.fan_out:
            self.fan_out.note_answer(missed=len(self._missed(usage)))
        elif was_concurrent and not self._call.config.settings.warm_prefix:
            self._warn_of_misses(usage)

    def _warn_of_misses(self, usage: Json) -> None:
        """Count a miss, and warn when many concurrent requests have missed the same prefix."""
        account = self._account
        if account.has_warned_of_misses or "cache_read_input_tokens" not in usage:
            return
        if usage.get("input_tokens", 0) < _LONG_TOKENS or not (missed := self._missed(usage)):
            return
        mark = missed[len(missed) // 2]  # so that a good part of what was missed is shared
        account.misses.put(mark, count := (account.misses.get(mark) or 0) + 1)
        if count == _MANY_MISSES:
            account.has_warned_of_misses = True
            warn(
                "Many concurrent calls share a long prefix, and all paid for it in full. With "
                "warm_prefix=True two go first, so that the rest hit DeepSeek's cache.",
                SettingsWarning,
            )

    def _missed(self, usage: Json) -> list[_Mark]:
        total = usage_metadata(usage)["input_tokens"]
        hit_share = usage.get("cache_read_input_tokens", 0) / max(total, 1)
        return [mark for mark in self._marks if mark.length > hit_share * self._size]

    @cached_property
    def _marks(self) -> list[_Mark]:
        """Return the marks of ever longer prefixes, in the order of the prompt."""
        body = self._body
        head = encode([body.fields.get(name) for name in _AHEAD_OF_HISTORY])
        # A file stands for far more text than its id.
        prompt = head + _FILE_ID.sub(
            lambda found: found.group().ljust(2 * _LONG_BYTES), body.content[body.turns]
        )
        self._size = len(prompt)
        marks, checksum, start, end = [], 0, 0, _LONG_BYTES
        while end <= len(prompt):
            checksum = crc32(prompt[start:end], checksum)
            marks.append(_Mark(end, checksum))
            start, end = end, end + end // _STEP_SHARE
        return marks
