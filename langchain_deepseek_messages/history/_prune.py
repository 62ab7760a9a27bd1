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

_REMOVE_ALL_MESSAGES = "__remove_all__"  # LangGraph's, which we cannot import without the extra


def prune_summarized(messages: Iterable[MessageLikeRepresentation]) -> list[BaseMessage]:
    """Return the update that removes the messages which a thread's summary replaces.

    The model is shown the same as before. The summary is copied to the metadata of the user's
    first message, so it outlives any edit or removal of the newer ones.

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
    whole = {message.id: message for message in thread}
    reading = CopiesInThread(thread).read()
    if (summary := reading.record.summary) is None:
        return whole
    opening, later = split_opening(thread, summary.opening)
    replaced = later[: position_of(summary.kept_from, later) or 0]
    view = View.of(thread, whole, replace(reading.record, cuts={}))
    shown = {message.id: message for message in view.head if message.id in whole}
    # With no opening left, one replaced message stays to hold the anchor.
    holders = named(opening) or named(shown.values()) or named(replaced)
    holder = holders[-1].id if holders else None
    gone = {message.id for message in replaced} - shown.keys() - {holder}
    # Another copy might come to fit, and its summary knows less, or what was taken back.
    pruned = {
        id: message if id == reading.carrier else without_record(shown.get(id, message))
        for id, message in whole.items()
        if id not in gone
    }
    if holders:
        anchor = {RECORD_KEY: write_anchor(reading.record, summary, opening)}
        metadata = whole[holder].response_metadata | anchor
        pruned[holder] = whole[holder].model_copy(update={"response_metadata": metadata})
    return pruned
