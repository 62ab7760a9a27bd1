"""The record of what compaction leaves out of a thread. In memory it names messages by id."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import BaseMessage

from ..._wire.json import encode
from .digests import content_hash

RECORD_KEY = "deepseek_compaction"  # in a message's metadata; version 1 is in the agent's state

Id = str | None


@dataclass(frozen=True)
class Summary:
    text: str
    opening: list[Id]
    """The messages up to the end of the user's first request, which stay ahead of the summary."""
    kept_from: Id
    """The first message after those that it replaces."""
    pins_request: bool
    """Whether it replaces the request that was being worked on, which then stays beside it."""


@dataclass(frozen=True)
class Fold:
    """Moves later system messages into the leading prompt."""

    last: Id
    """The newest of those that are moved."""
    kept: int
    """How many of the appended ones stay, counted from the newest."""


@dataclass(frozen=True)
class Record:
    summary: Summary | None = None
    cuts: dict[Id, int] = field(default_factory=dict)
    """How many characters are kept of each message that is too large."""
    fold: Fold | None = None
    mark: str | None = None
    """Tells this view of the thread from earlier ones. None if nothing is left out."""
    failures: int = 0
    """How many summaries in a row could not be used."""
    retry_at: int = 0
    """After a failure, how many messages the thread must have before the next try."""
    appends: bool = field(default=True, compare=False)
    """Whether later system messages add to the prompt, for readers that have no model to ask."""

    def with_view(self, **changes: Any) -> "Record":
        """Return a record with another summary, cuts or fold, and so with a new mark."""
        new = replace(self, **changes)
        shown = [new.summary and new.summary.text, sorted(new.cuts.values())]
        return replace(new, mark=mark_of([self.mark, *shown]))


def mark_of(value: Any) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:8]


def with_ids(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Give each message that lacks an id one that follows from its content.

    A deep agent gives none to a request that came as a string or a tuple.
    """
    seen: Counter[str] = Counter()
    named = []
    for message in messages:
        if message.id is None:
            name = content_hash([message])[:16]
            seen[name] += 1
            message = message.model_copy(update={"id": f"{name}-{seen[name]}"})
        named.append(message)
    return named


def without_made_up_ids(
    messages: Iterable[BaseMessage], originals: Iterable[BaseMessage]
) -> list[BaseMessage]:
    """Undo `with_ids`, so that nobody takes one of its ids for one that the state has."""
    real = {None, *(message.id for message in originals)}
    return [each if each.id in real else each.model_copy(update={"id": None}) for each in messages]


def position_of(id: Id, messages: Sequence[BaseMessage]) -> int | None:
    """Search from the end, near which are the messages that a record names."""
    for position in reversed(range(len(messages))):
        if messages[position].id == id:
            return position
    return None


def without_record(message: BaseMessage) -> BaseMessage:
    if RECORD_KEY not in message.response_metadata:
        return message
    metadata = {key: value for key, value in message.response_metadata.items() if key != RECORD_KEY}
    return message.model_copy(update={"response_metadata": metadata})
