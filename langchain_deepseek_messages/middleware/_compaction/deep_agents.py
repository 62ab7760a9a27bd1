"""Works with the parts of deepagents that read or write a summary of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import BaseMessage, ToolCall
from langgraph.types import Command

from ..._flow.steps import Flow, Invoke
from ...history._compacted.record import RECORD_KEY, Record, Summary, position_of, without_record
from ...history._compacted.view import View, opening_ids
from ...history._rounds import has_user_request, is_system

EVENT_KEY = "_summarization_event"

_FORKING_TOOLS = ("task", "start_async_task")


def adopt_summary(record: Record, event: object, thread: Sequence[BaseMessage]) -> Record:
    """Take over a summary that deepagents wrote, unless the record's own replaces more."""
    match event:
        case {"cutoff_index": int(cutoff), "summary_message": BaseMessage() as message}:
            ids = [each.id for each in thread]
            own = record.summary
            replaced = position_of(own.kept_from, thread) if own else None
            if (replaced or 0) <= cutoff < len(ids):
                opening = own.opening if own else opening_ids(thread, set(ids))
                kept_from = next((each.id for each in thread[cutoff:] if not is_system(each)), None)
                pins_request = not has_user_request(thread[cutoff:])
                summary = Summary(message.text, opening, kept_from, pins_request)
                return record.with_view(summary=summary)
    return record


def reads_thread(call: ToolCall) -> bool:
    """Return True for the tools of deepagents that may give the thread to a model."""
    may_fork = call["name"] in _FORKING_TOOLS and "subagent_type" in call["args"]
    return may_fork or call["name"] == "compact_conversation"


def call_with_view(
    request: ToolCallRequest, handler: Callable[..., Any], thread: list[BaseMessage], record: Record
) -> Flow[Any]:
    """Show such a tool the compacted thread."""
    view = View.of(thread, {message.id for message in thread}, record).messages
    # A fork starts a thread of its own, to which these records would not apply.
    state = {**request.runtime.state, "messages": [*map(without_record, view)]}
    state.pop(EVENT_KEY, None)
    state.pop(RECORD_KEY, None)
    request = replace(request, state=state, runtime=replace(request.runtime, state=state))
    result = yield from Invoke(handler, request, async_twin=handler)
    match result:
        case Command(update={"_summarization_event": {"cutoff_index": int(cutoff)} as event}):
            event["cutoff_index"] = _start_in_thread(view[cutoff:], thread)
    return result


def _start_in_thread(kept: list[BaseMessage], thread: list[BaseMessage]) -> int:
    """Find the end of a view in the thread. If it has our summary, it goes back to the start."""
    first = next((message for message in kept if not is_system(message)), None)
    return (position_of(first.id, thread) or 0) if first else len(thread)
