"""Warns of what a call's message lacks."""

from collections.abc import Iterator, Sequence

from .._support.warn import warn
from ..errors import ReplyWarning
from .leaks import holds_reasoning
from .parts import ThinkingPart
from .reply import ModelReply


def warn_of_gaps(
    replies: Sequence[ModelReply], *, tools_are_native: bool, may_hide_calls: bool
) -> None:
    for reply in replies:
        for gap in _left_out(reply):
            warn(gap, ReplyWarning)
    if reason := _no_answer(
        replies[-1], tools_are_native=tools_are_native, may_hide_calls=may_hide_calls
    ):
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


def _no_answer(reply: ModelReply, *, tools_are_native: bool, may_hide_calls: bool) -> str | None:
    if reply.has_leaked_markup:
        advice = ' If this server does not parse tool calls, try tool_mode="prompt".'
        problem = "The reply has DSML tool-call markup as text, which is never run."
        return problem + advice if tools_are_native else problem
    if reply.has_written_call:
        return "The reply has a tool call, or its result, written as text, which is never run."
    if reply.has_lost_its_call:
        return "The model stopped to call a tool, but the reply has no call."
    if not reply.is_only_thinking:
        return None
    has_thought = any(part.text.strip() for part in reply.parts)
    if reply.stop_reason == "max_tokens" and (may_hide_calls or not has_thought):
        return (
            "The reply reached max_tokens before any answer or whole tool call came. Some hosts "
            "withhold a call that is cut. Raise max_tokens."
        )
    if reply.stop_reason == "max_tokens":
        return (
            "Thinking used up max_tokens, so the reply has no answer. Raise max_tokens, lower "
            "reasoning_effort, or set thinking=False."
        )
    return "The model ended its turn with no answer." if reply.has_ended_turn else None
