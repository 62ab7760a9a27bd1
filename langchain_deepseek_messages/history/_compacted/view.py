"""What the model is shown of a compacted thread."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import filterfalse, groupby

from langchain_core.messages import BaseMessage, HumanMessage

from .._rounds import (
    Round,
    cut,
    flatten,
    has_user_request,
    is_system,
    kind_of,
    said_by_user,
    split_rounds,
)
from .._updates import Updates, fold_updates, leading_prompt, without_repeats
from .record import Id, Record, Summary, position_of

SOURCE = {"lc_source": "summarization"}
"""Marks what is not the user's doing, as LangChain's own summarization does."""

_PREFACE = "[The earlier part of this conversation was replaced by this summary, which you wrote.]"


@dataclass(frozen=True)
class View:
    """The head, and then the rounds that are kept."""

    opening: list[BaseMessage]
    head: list[BaseMessage]
    """The opening, the summary, and what stays of the messages that the summary replaces."""
    rounds: list[Round]

    @classmethod
    def of(cls, messages: Sequence[BaseMessage], own: Container[Id], record: Record) -> "View":
        """Apply a record to a request's messages.

        Args:
            messages: The request's messages.
            own: The ids of the thread's messages. Any others were added by other middleware.
            record: What to leave out.
        """
        summary = record.summary
        messages = _folded(messages, record)
        ids = summary.opening if summary else opening_ids(messages, own)
        opening, kept = split_opening(messages, ids)
        head = opening
        if summary:
            start = position_of(summary.kept_from, kept) or 0
            head = opening + _in_place_of(kept[:start], summary, own, appends=record.appends)
            kept = kept[start:]
        kept = without_repeats(kept, after=head, appends=record.appends)
        _, rounds = split_rounds(_with_cuts(kept, record))
        return cls(opening, _with_cuts(head, record), rounds)

    @property
    def messages(self) -> list[BaseMessage]:
        return self.head + flatten(self.rounds)


def opening_ids(messages: Sequence[BaseMessage], own: Container[Id]) -> list[Id]:
    """Return the ids of the messages up to the end of the user's first request."""
    _, rounds = split_rounds(messages)
    for end, round in enumerate(rounds, 1):
        if any(message.id in own for message in said_by_user(round)):
            return [message.id for message in flatten(rounds[:end])]
    return [message.id for message in flatten(rounds[:1])]


def split_opening(
    messages: Sequence[BaseMessage], ids: Sequence[Id]
) -> tuple[list[BaseMessage], list[BaseMessage]]:
    """Return the opening, with the system messages around it, and the messages after it."""
    opening = set(ids)
    end = max((end for end, each in enumerate(messages, 1) if each.id in opening), default=0)
    end += len(leading_prompt(messages[end:]))
    return list(messages[:end]), list(messages[end:])


def latest_request(messages: Sequence[BaseMessage], own: Container[Id]) -> list[BaseMessage]:
    """Return the messages of the user's last request, if there is one."""
    for kind, group in groupby(filterfalse(is_system, reversed(messages)), kind_of):
        request = [message for message in group if message.id in own] if kind == "human" else []
        if request and has_user_request(request):
            return request[::-1]
    return []


def _in_place_of(
    replaced: list[BaseMessage], summary: Summary, own: Container[Id], *, appends: bool
) -> list[BaseMessage]:
    return [
        HumanMessage(f"{_PREFACE}\n\n{summary.text}", additional_kwargs=dict(SOURCE)),
        *(latest_request(replaced, own) if summary.pins_request else ()),
        *Updates.of(replaced, appends=appends).as_one_run(),
    ]


def _folded(messages: Sequence[BaseMessage], record: Record) -> Sequence[BaseMessage]:
    fold = record.fold
    if fold is None or (last := position_of(fold.last, messages)) is None:
        return messages
    folded = fold_updates(messages[: last + 1], appends=record.appends, kept=fold.kept)
    return [*folded, *messages[last + 1 :]]


def _with_cuts(messages: list[BaseMessage], record: Record) -> list[BaseMessage]:
    cuts = record.cuts
    return [cut(each, cuts[each.id]) if each.id in cuts else each for each in messages]
