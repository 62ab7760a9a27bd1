"""Learns how many requests an account may have in flight, from nothing but its 429s."""

import time

# A probe that fails is a rejected request, so there are several answers for each.
_ANSWERS_BETWEEN_PROBES = 16
_ANSWERS_AFTER_QUIET = 3
_QUIET_SECONDS = 2.0
_TRUST_NAMED_LIMIT_SECONDS = 30.0


class LearnedLimit:
    """This process's share of a limit that other workers may be using too.

    Each 429 takes one off the share, so a burst ends at the number that got through. To grow, it
    sends one request too many, called a probe. Each probe that is accepted earns two more.
    """

    def __init__(self) -> None:
        self.share: int | None = None
        """None until a 429 has come."""
        self.named: int | None = None
        """The account's whole limit, if a 429 has named it."""
        self.probes_due = 0
        self._probes_out = 0
        self._answers = 0
        self._lowered_at = 0.0

    @property
    def value(self) -> int | None:
        return (
            self.share if self.named is None or self.share is None else min(self.share, self.named)
        )

    def lower(self, in_flight: int, named: int | None, *, was_limited: bool) -> None:
        """Take in a 429. `was_limited` says that its request had been admitted under a limit."""
        self.named = named or self.named
        share = (self.value if was_limited else self.share) or in_flight
        self.share = max(1, share - 1)
        self.probes_due, self._answers, self._lowered_at = 0, 0, time.monotonic()

    def note_answer(self, *, was_probe: bool, calls_are_waiting: bool) -> None:
        if self.share is None:
            return
        self._answers += 1
        if time.monotonic() - self._lowered_at > _TRUST_NAMED_LIMIT_SECONDS and self.named:
            self.share, self.named = self.value, None  # the balance may have been topped up
        is_quiet = time.monotonic() - self._lowered_at > _QUIET_SECONDS
        needed = _ANSWERS_AFTER_QUIET if is_quiet else _ANSWERS_BETWEEN_PROBES
        if not calls_are_waiting or self._answers < needed:
            return
        if was_probe:
            self._grow(2)
        elif not self._probes_out:
            self._grow(1)

    def take_probe(self) -> bool:
        """Say whether the request now being admitted is one that the share has grown for."""
        if not self.probes_due:
            return False
        self.probes_due -= 1
        self._probes_out += 1
        return True

    def end_probe(self) -> None:
        self._probes_out = max(0, self._probes_out - 1)

    def _grow(self, count: int) -> None:
        before = self.value or 0
        self.share = before + count
        self.probes_due += (self.value or 0) - before
