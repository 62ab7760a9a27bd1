"""The sizes at which a thread is compacted. The defaults are those of DeepSeek's own agent."""

from dataclasses import dataclass

from .._config.call_config import CallConfig

_TRIGGER_SHARE = 0.8
_KEEP_SHARE = 0.16
_HEADROOM = 65_536
_MIN_OUTPUT = 8192  # the least to which the model shrinks its default `max_tokens`


@dataclass(frozen=True)
class Limits:
    """All in tokens."""

    trigger: int
    keep: int
    room: int
    """The most of the thread that a summary request can hold."""
    min_saving: int
    """A summary that cannot save this much is not worth the cache miss."""


def limits_for(
    context: int, config: CallConfig | None, trigger: int | None, keep: int | None
) -> Limits:
    usable = max(context - _output(context, config), context // 8)
    room = usable * 9 // 10
    default = min(int(context * _TRIGGER_SHARE), usable - min(_HEADROOM, usable // 4))
    keep = int(min(trigger or usable, usable) * _KEEP_SHARE) if keep is None else keep
    trigger = min(trigger or default, room)
    return Limits(trigger, keep if keep < trigger else trigger // 2, room, trigger // 10)


def _output(context: int, config: CallConfig | None) -> int:
    """Return the room to leave for the reply."""
    share = max(context // 4, _MIN_OUTPUT)
    return share if config is None else config.settings.max_tokens or min(config.max_tokens, share)
