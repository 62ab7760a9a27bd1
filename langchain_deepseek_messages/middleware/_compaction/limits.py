"""How large a request may be, in tokens, by the model's context and by what the service refused."""

from dataclasses import dataclass, replace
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
        limits = self._limits_for(getattr(error, "limit", None) or size)
        counted = getattr(error, "input_tokens", None) or size
        scale = min(1, size / counted)  # from the service's tokens to those of our estimate
        room = min(int(limits.room * scale), before.room)
        if is_summary:  # some hosts report no count, or too low a one
            room = min(room, size * 3 // 4)
        return replace(
            limits,
            trigger=min(int(limits.trigger * scale), room, size - 1),
            keep=int(limits.keep * scale),
            room=room,
            overflows=before.overflows + 1,
        )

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
