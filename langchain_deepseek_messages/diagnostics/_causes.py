"""Compares the fingerprints of two requests, to say why the later one missed the cache."""

from collections.abc import Callable

from .._request.fingerprint import MARK_LENGTH, Fingerprint

NOTHING_OF_OURS = "nothing of ours: the cache had expired, or was not built yet"
_COMPACTED = "compaction shortened the history"
_MAX_TOOLS_NAMED = 3


def causes(
    before: Fingerprint, now: Fingerprint, place: Callable[[int, int], str], *, compacted: bool
) -> list[str]:
    """Return what changed. `place` names a range of the later request's turns."""
    found = []
    if before["model"] != now["model"]:
        found.append(f"the model changed to {now['model']}")
    if before["user"] != now["user"]:
        found.append("user_id changed")
    if before["thinking"] != now["thinking"]:
        found.append(f"thinking was turned {'on' if now['thinking'] else 'off'}")
    elif before["effort"] != now["effort"]:
        found.append(f"effort changed to {now['effort']}")
    if before["system"] != now["system"]:
        found.append("the system prompt changed")
    if before["choice"] != now["choice"]:
        found.append(f"tool choice changed to {now['choice'].removeprefix('tool:')}")
    elif before["tools"] != now["tools"]:
        found.append(f"the tools changed: {_tool_changes(before['tools'], now['tools'])}")
    # Another model or thinking mode is sent the same history in other bytes.
    is_comparable = before["model"] == now["model"] and before["thinking"] == now["thinking"]
    edited = _edited_turns(before, now) if is_comparable else None
    if edited:
        found.append(_COMPACTED if compacted else f"the history was edited {place(*edited)}")
    return found


def _tool_changes(before: str, now: str) -> str:
    old, new = (
        {entry.rpartition(":")[0]: entry for entry in text.split()} for text in (before, now)
    )
    changes = [f"{name} removed" for name in old if name not in new]
    changes += [
        f"{name} {'edited' if name in old else 'added'}"
        for name in new
        if new[name] != old.get(name)
    ]
    more = f" and {len(changes) - _MAX_TOOLS_NAMED} more" if len(changes) > _MAX_TOOLS_NAMED else ""
    return ", ".join(changes[:_MAX_TOOLS_NAMED]) + more if changes else "their order"


def _edited_turns(before: Fingerprint, now: Fingerprint) -> tuple[int, int] | None:
    """Return the first and last turn, counted from 0, between which the earliest edit lies."""
    old, new = _marks(before), _marks(now)
    if now["previous"] == before["history"]:
        return None
    same_up_to = 0
    for turns in sorted(old.keys() & new.keys()):
        if old[turns] != new[turns]:
            return same_up_to, turns - 1
        same_up_to = turns
    last = min(before["turns"], now["turns"] + 1) - 1
    return (same_up_to, last) if same_up_to <= last else None


def _marks(fingerprint: Fingerprint) -> dict[int, str]:
    text, step = fingerprint["marks"], fingerprint["step"]
    starts = enumerate(range(0, len(text), MARK_LENGTH), start=1)
    return {number * step: text[start : start + MARK_LENGTH] for number, start in starts}
