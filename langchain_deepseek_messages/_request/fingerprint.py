"""A small record of what shapes the start of a request's prompt, with none of its content.

Replies keep it in users' checkpoints, so every version must stay readable.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NotRequired
from zlib import crc32

from typing_extensions import TypedDict

from .._wire.json import Json, encode, option_of

FINGERPRINT_KEY = "fingerprint"
MARK_LENGTH = 4
_MAX_MARKS = 32


class Fingerprint(TypedDict):
    version: Literal[1]
    model: str
    user: str
    thinking: bool
    effort: str
    choice: str  # "auto", "none" or "tool:NAME"
    system: str
    tools: str  # "NAME:MARK" for each, in order, with spaces between
    turns: int
    step: int
    marks: str  # a checksum of the history up to every `step`th turn
    history: str  # a checksum of the whole history
    previous: str  # a checksum of as many turns as the thread's last request had, or empty
    # About the request's outcome:
    input_tokens: NotRequired[int]
    cached_tokens: NotRequired[int]
    context_window: NotRequired[int | None]
    miss_price: NotRequired[float | None]


def mark(data: bytes) -> str:
    return _hex(crc32(data))


def _hex(checksum: int) -> str:
    return f"{checksum & 0xFFFF:04x}"


def step_for(turns: int) -> int:
    """Return the turns between checksums: a power of two, so that any two requests line up."""
    return 1 << max(0, (turns - 1) // _MAX_MARKS).bit_length()


def cut_points(messages: Sequence[Json], previous_turns: int) -> dict[int, int]:
    """Map each count of turns that gets a checksum to the count of messages up to there."""
    starts = [index for index, turn in enumerate(messages) if turn["role"] != "system"]
    ends, count = [*starts[1:], len(messages)], len(starts)
    step = step_for(count)
    points = {*range(step, count, step), count, min(previous_turns, count)} - {0}
    return {turns: ends[turns - 1] for turns in sorted(points)}


def build_fingerprint(
    body: Json, segments: dict[int, bytes], tools: Iterable[bytes], previous_turns: int
) -> Fingerprint:
    """Describe a request.

    Args:
        body: The request.
        segments: Its messages as JSON, in pieces, by the number of turns at the end of each.
        tools: Each of its tools as JSON.
        previous_turns: How many turns the thread's last request had.
    """
    marks, checksum = {}, 0
    for turns, segment in segments.items():
        checksum = crc32(b",", crc32(segment, checksum))  # the same, wherever the pieces are cut
        marks[turns] = _hex(checksum)
    count, choice = max(marks), body.get("tool_choice", {})
    step, named = step_for(count), zip(body.get("tools", ()), tools, strict=True)
    return {
        "version": 1,
        "model": body["model"],
        "user": mark(encode(option_of(body, "metadata", "user_id"))),
        "thinking": option_of(body, "thinking", "type") != "disabled",
        "effort": str(option_of(body, "output_config", "effort") or "high"),
        "choice": {"none": "none", "tool": f"tool:{choice.get('name')}"}.get(
            choice.get("type"), "auto"
        ),
        "system": mark(encode(body.get("system"))),
        # A deferred tool enters the prompt further on, as part of the history.
        "tools": " ".join(
            f"{tool['name']}:{mark(text)}" for tool, text in named if "defer_loading" not in tool
        ),
        "turns": count,
        "step": step,
        "marks": "".join(marks[turns] for turns in range(step, count + 1, step)),
        "history": marks[count],
        "previous": marks.get(previous_turns, ""),
    }


def read_fingerprint(metadata: Json) -> Fingerprint | None:
    """Return a reply's fingerprint, unless it has none, or one that is damaged or newer."""
    stored: Any = metadata.get(FINGERPRINT_KEY)
    if not isinstance(stored, dict) or stored.get("version") != 1:
        return None
    texts = ("model", "user", "effort", "choice", "system", "tools", "marks", "history", "previous")
    is_sound = (
        all(type(stored.get(name)) is str for name in texts)
        and all(type(stored.get(name)) is int and stored[name] > 0 for name in ("turns", "step"))
        and "thinking" in stored
    )
    return stored if is_sound else None  # type: ignore[return-value]
