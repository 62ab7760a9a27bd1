"""Removes from a thread what its summary replaces."""

from collections.abc import Iterable
from dataclasses import replace

from langchain_core.messages import BaseMessage, MessageLikeRepresentation, RemoveMessage

from .._request.messages import to_message
from ._compacted.record import (
    RECORD_KEY,
    Id,
    position_of,
    with_ids,
    without_made_up_ids,
    without_record,
)
from ._compacted.stored import CopiesInThread, named, write_anchor
from ._compacted.view import View, split_opening
from ._rounds import is_system

_REMOVE_ALL_MESSAGES = "__remove_all__"  # LangGraph's, which we cannot import without the extra


def prune_summarized(messages: Iterable[MessageLikeRepresentation]) -> list[BaseMessage]:
    """Return the update that removes the messages which a thread's summary replaces.

    The model is shown the same as before. The summary is copied to the metadata of the user's
    first message, so it outlives any edit or removal of the newer ones. The text of every other
    summary is erased.

    Example:
        ```python
        messages = agent.get_state(config).values["messages"]
        agent.update_state(config, {"messages": prune_summarized(messages)})
        ```

    Args:
        messages: All of the thread's messages. They are not changed.

    Returns:
        What to pass as `"messages"` to `update_state`. It is empty if there is nothing to do.
    """
    given = [to_message(item, place) for place, item in enumerate(messages)]
    thread = with_ids(given)
    pruned = _pruned(thread)
    changed = [message.id for message in thread if pruned.get(message.id) != message]
    real_ids = {message.id for message in given}
    if real_ids.issuperset(changed):
        return [pruned.get(id) or RemoveMessage(str(id)) for id in changed]
    # An update cannot reach a message that has no id, so this one writes the whole thread anew.
    return [RemoveMessage(_REMOVE_ALL_MESSAGES), *without_made_up_ids(pruned.values(), given)]


def _pruned(thread: list[BaseMessage]) -> dict[Id, BaseMessage]:
    """Return the thread as it should be, by id."""
    reading = CopiesInThread(thread).read()
    # Any other copy might come to fit, and its summary knows less, or what was taken back.
    pruned = {
        message.id: message if message.id == reading.carrier else without_record(message)
        for message in thread
    }
    summary = reading.record.summary
    if summary is None:
        return pruned
    opening, later = split_opening(thread, summary.opening)
    replaced = later[: position_of(summary.kept_from, later) or 0]
    view = View.of(thread, pruned, replace(reading.record, cuts={}))
    shown = [message for message in view.head if message.id in pruned]
    # With no opening left, a replaced message stays to hold the anchor.
    holders = (named(opening) or named(shown) or named(replaced))[-1:]
    staying = {message.id for message in [*shown, *holders]}
    for message in replaced:
        if message.id not in staying:
            del pruned[message.id]
    for message in filter(is_system, shown):  # which may be down to its changes of tools
        pruned[message.id] = message
    for holder in holders:
        anchor = {RECORD_KEY: write_anchor(reading.record, summary, opening)}
        metadata = holder.response_metadata | anchor
        pruned[holder.id] = holder.model_copy(update={"response_metadata": metadata})
    return pruned
