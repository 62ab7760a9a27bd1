"""Warns of what a finished message leaves out, or holds in the wrong place."""

from collections.abc import Iterator, Sequence

from .._support.reporting import warn
from ..errors import ReplyWarning
from .inspection import holds_reasoning
from .parts import ThinkingPart
from .reply import ModelReply


def warn_of_gaps(replies: Sequence[ModelReply], *, tools_are_native: bool) -> None:
    for reply in replies:
        for gap in _left_out(reply):
            warn(gap, ReplyWarning)
    if reason := _call_not_made(replies[-1], tools_are_native=tools_are_native):
        warn(reason, ReplyWarning)


def _left_out(reply: ModelReply) -> Iterator[str]:
    for call in reply.calls:
        if call.error and not call.is_abandoned:
            name = call.name[:128]
            yield f"A call to {name!r} is in invalid_tool_calls and will not run. {call.error}"
    thoughts = (part for part in reply.parts if isinstance(part, ThinkingPart))
    if holds_reasoning(reply.text) and not any(part.text.strip() for part in thoughts):
        yield "The reply's text seems to begin with its reasoning, which ends at `</think>`."
    for kind in dict.fromkeys(reply.skipped_types):
        yield f"The reply had a block of the unknown type {kind!r}, which was left out."


def _call_not_made(reply: ModelReply, *, tools_are_native: bool) -> str | None:
    if reply.has_leaked_markup:
        advice = ' If this server does not parse tool calls, try tool_mode="prompt".'
        problem = "The reply has DSML tool-call markup as text, which is never run."
        return problem + advice if tools_are_native else problem
    if reply.has_written_call:
        return "The reply has a tool call, or its result, written as text, which is never run."
    if reply.has_lost_its_call:
        return "The model stopped to call a tool, but the reply has no call."
    return None
