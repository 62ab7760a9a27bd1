"""Finds the prefixes of a request, so that a fan-out can wait for the cache, or be told to."""

import re
from zlib import crc32

from .._account.prefixes import Prefix
from .._account.slot import Slot, slots_being_read
from .._flow.signals import IsBlocking, current_task
from .._flow.steps import Flow
from .._response.usage import usage_metadata
from .._support.forking import cached_property
from .._support.warn import warn
from .._wire.json import Json, encode
from ..errors import SettingsWarning
from .call import Call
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


class Warming:
    """One request's part in the cache of its account."""

    def __init__(self, call: Call, body: Body, slot: Slot) -> None:
        self._call, self._body, self._slot = call, body, slot
        self._account = call.api.account
        self._cold: list[Prefix] = []
        self._size = 0

    def wait(self) -> Flow[None]:
        """Wait for the leaders of a fan-out, unless this call may be what holds them up."""
        if self._call.config.settings.warm_prefix:
            blocks_a_loop = current_task() and (yield from IsBlocking())
            holds_others_up = blocks_a_loop or slots_being_read()
            seconds = 0.0 if holds_others_up else self._call.api.timeout
            self._cold = yield from self._account.prefixes.wait(self._slot, self._marks, seconds)

    def end(self, usage: Json | None) -> None:
        """Take in the usage of the request's reply, or None if it got no whole one."""
        if self._cold:
            missed = self._missed(usage) if usage else self._marks
            self._account.prefixes.end(
                self._slot, self._cold, was_answered=usage is not None, missed=len(missed)
            )

    def warn_of_misses(self, usage: Json) -> None:
        """Count a miss of a request that was sent beside others, and warn when many share one."""
        account = self._account
        reports_cache = "cache_read_input_tokens" in usage
        if (
            self._call.config.settings.warm_prefix
            or account.has_warned_of_misses
            or not reports_cache
        ):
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

    def _missed(self, usage: Json) -> list[tuple[int, int]]:
        total = usage_metadata(usage)["input_tokens"]
        hit_share = usage.get("cache_read_input_tokens", 0) / max(total, 1)
        return [mark for mark in self._marks if mark[0] > hit_share * self._size]

    @cached_property
    def _marks(self) -> list[tuple[int, int]]:
        """Return the length and checksum of ever longer prefixes, in the order of the prompt."""
        body = self._body
        head = encode([body.fields.get(name) for name in _AHEAD_OF_HISTORY])
        # A file stands for far more text than its id.
        prompt = head + _FILE_ID.sub(
            lambda id: id[0].ljust(2 * _LONG_BYTES), body.content[body.turns]
        )
        self._size = len(prompt)
        marks, checksum, start, end = [], 0, 0, _LONG_BYTES
        while end <= len(prompt):
            checksum = crc32(prompt[start:end], checksum)
            marks.append((end, checksum))
            start, end = end, end + end // _STEP_SHARE
        return marks
