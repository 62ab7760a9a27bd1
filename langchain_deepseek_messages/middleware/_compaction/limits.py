"""How large a request may be, in tokens, by the model's context and by what the service refused."""

from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any

from langchain_core.exceptions import ContextOverflowError

from ..._config.call_config import CallConfig

# These three defaults are those of DeepSeek's own agent.
_TRIGGER_SHARE = 0.8
_KEEP_SHARE = 0.16
_HEADROOM = 65_536

_UNKNOWN_CONTEXT = 131_072
_MIN_OUTPUT = 8192  # the least to which the model shrinks its default `max_tokens`
_SUMMARY_OUTPUT = 16_384  # for a summary and its thinking, if `max_tokens` is set lower
_MAX_OVERFLOWS = 6


@dataclass(frozen=True)
class Limits:
    context: int
    trigger: int
    keep: int
    room: int
    """The largest request that leaves space for a summary."""
    summary_output: int
    overflows: int = 0
    """How many requests of this call have proved too large."""

    def scaled(self, share: float) -> "Limits":
        trigger, keep, room = (int(size * share) for size in (self.trigger, self.keep, self.room))
        return replace(self, trigger=trigger, keep=keep, room=room)


@dataclass(frozen=True)
class LimitSettings:
    """All that the limits follow from: the middleware's arguments, and the model's settings."""

    trigger: int | None
    keep: int | None
    config: CallConfig | None
    profile: dict[str, Any]

    def first_limits(self) -> Limits:
        known = self.config.model.context_window if self.config else None
        return self._limits_for(self.profile.get("max_input_tokens") or known or _UNKNOWN_CONTEXT)

    def lowered(
        self, before: Limits, error: ContextOverflowError, size: int, *, is_summary: bool
    ) -> Limits:
        """Return limits by which a request of this size is too large, as it has proved to be.

        Raises the error once there have been too many.
        """
        if before.overflows >= _MAX_OVERFLOWS:
            raise error
        context = getattr(error, "limit", None)
        if context:
            counted = getattr(error, "input_tokens", None) or size
            scale = min(1, size / counted)  # from the service's tokens to those of our estimate
            limits = self._limits_for(context).scaled(scale)
        else:
            limits = _below(size, before, error)
        room = min(limits.room, before.room)
        if is_summary:  # some hosts report too low a count
            room = min(room, size * 3 // 4)
        trigger = min(limits.trigger, room, size - 1)
        return replace(limits, trigger=trigger, room=room, overflows=before.overflows + 1)

    def _limits_for(self, context: int) -> Limits:
        output = max(context // 4, _MIN_OUTPUT)
        if self.config:
            output = self.config.settings.max_tokens or min(self.config.max_tokens, output)
        most = self.profile.get("max_output_tokens") or _MIN_OUTPUT
        summary_output = min(_SUMMARY_OUTPUT, most, context // 6)
        usable = max(context - output, context // 8)
        room = min(usable, context - summary_output) * 9 // 10
        default = min(int(context * _TRIGGER_SHARE), usable - min(_HEADROOM, usable // 4))
        trigger = min(self.trigger or default, room)
        keep = self.keep
        if keep is None:
            keep = int(min(self.trigger or usable, usable) * _KEEP_SHARE)
        return Limits(
            context, trigger, keep if keep < trigger else trigger // 2, room, summary_output
        )


def _below(size: int, before: Limits, error: ContextOverflowError) -> Limits:
    """Guess at a limit that the host did not name: a little below this size, and then by halves."""
    room = size // 2 if before.overflows else size * 3 // 4
    trigger = min(before.trigger, int(room * _TRIGGER_SHARE))
    summary_output = before.summary_output
    # A 413 is about the request's bytes. Any other limit is one that the reply shares.
    if getattr(error, "status_code", None) != HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        summary_output = min(summary_output, size // 6)
    return Limits(size, trigger, min(before.keep, int(room * _KEEP_SHARE)), room, summary_output)
