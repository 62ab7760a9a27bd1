"""Reads and writes the copies of a record that a thread's messages carry.

The newest copy that still fits the thread applies. A copy fits if the messages that its summary
replaces are unchanged, apart from the oldest, which an app may have removed to keep its checkpoint
small. After any other removal or edit, the summary would tell of something that was taken back.

A copy lists a digest for each of those messages. It leaves out the ones that an earlier copy lists,
if that copy's reply is among them, so all copies together grow linearly. Removing the oldest
messages never breaks this chain, since a copy lists only messages that are older than its reply.

`prune_summarized` puts one more copy, the anchor, ahead of the summary. That one always fits.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Annotated, Literal

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ..._request.messages import standardize
from ..._support.forking import cached_property
from ..._wire.json import Json
from .._rounds import is_system, kind_of
from .digests import digest
from .earlier_versions import Version2, read_version_2
from .record import RECORD_KEY, Fold, Id, Record, Summary, mark_of, position_of


class _StoredSummary(BaseModel):
    text: str
    opening: str  # the digests of its messages, with spaces between
    follows: str | None = None  # the mark of the copy that lists the older replaced messages
    replaced: str = ""  # the digests of the other replaced messages
    kept: str = ""  # those of the messages from there to the reply that carries the copy
    replaced_from: Id = None  # the oldest replaced message, if it is a model's reply
    length: int = 0  # how many replaced messages the thread had
    kept_from: Id
    pins_request: bool
    is_anchor: bool = False


class _StoredFold(BaseModel):
    in_place: int = Field(ge=0)  # how many system messages lie between the moved ones and the reply
    kept: int = Field(ge=0)


class _Version3(BaseModel):
    version: Literal[3] = 3
    summary: _StoredSummary | None
    cuts: dict[str, int] = {}  # by digest
    fold: _StoredFold | None = None
    appends: bool
    mark: str | None
    failures: int = 0
    pause: int = 0  # in messages, from the reply that carries the copy


_Copy = _Version3 | Version2
_COPY: TypeAdapter[_Copy] = TypeAdapter(Annotated[_Copy, Field(discriminator="version")])


@dataclass(frozen=True)
class Reading:
    record: Record
    carrier: Id
    """The message that carries it, unless no copy fits."""
    is_outdated: bool
    """Whether the next reply should carry it anew: its version is old, or a newer copy was undone.

    A copy that was undone could otherwise fit again, once the oldest messages are removed.
    """


@dataclass(frozen=True)
class _Span:
    """The places of the replaced messages that the thread still has."""

    start: int
    end: int
    is_pruned: bool


class CopiesInThread:
    """A thread's copies of the record. Each of its messages must have an id."""

    def __init__(self, thread: Sequence[BaseMessage]) -> None:
        self._thread = thread
        self._named = named(thread)  # a place, below, is an index into these
        self._copies: dict[int, _Copy] = {}
        for place, message in enumerate(self._named):
            if data := message.response_metadata.get(RECORD_KEY):
                with suppress(ValidationError):
                    self._copies[place] = _COPY.validate_python(data)

    @cached_property
    def _digests(self) -> list[str]:
        return list(map(digest, self._named))

    def read(self) -> Reading:
        """Return the newest record that fits, or else an empty one."""
        was_undone = False
        for place, copy in reversed(self._copies.items()):
            carrier = self._named[place].id
            so_far = self._thread[: (position_of(carrier, self._thread) or 0) + 1]
            if isinstance(copy, Version2):
                record = read_version_2(copy, so_far, was_undone=was_undone)
            else:
                record = self._resolve(copy, place, so_far[:-1], was_undone=was_undone)
            if record:
                return Reading(record, carrier, was_undone or isinstance(copy, Version2))
            was_undone = True
        return Reading(Record(), None, was_undone)

    def _resolve(
        self, copy: _Version3, place: int, earlier: Sequence[BaseMessage], *, was_undone: bool
    ) -> Record | None:
        """Find the messages that a copy names, or return None if it does not fit."""
        summary = None
        if stored := copy.summary:
            span = self._locate(stored, place)
            if span is None or (was_undone and self._saw_changed_messages(stored, span, place)):
                return None
            summary = self._summary(stored, span)
        names = zip(self._named[:place], self._digests, strict=False) if copy.cuts else ()
        return Record(
            summary=summary,
            cuts={message.id: copy.cuts[name] for message, name in names if name in copy.cuts},
            fold=_resolve_fold(copy.fold, earlier) if copy.fold else None,
            mark=copy.mark,
            failures=copy.failures,
            retry_at=len(earlier) + copy.pause if copy.pause else 0,
            appends=copy.appends,
        )

    def _summary(self, stored: _StoredSummary, span: _Span) -> Summary:
        opening = [message.id for message in self._named[: span.start]]
        kept_from = self._named[span.end].id if span.end < len(self._named) else None
        return Summary(stored.text, opening, kept_from, stored.pins_request)

    def _saw_changed_messages(self, stored: _StoredSummary, span: _Span, place: int) -> bool:
        """The model saw the kept messages too, so an older summary may tell of the undone one."""
        return not span.is_pruned and self._digests[span.end : place] != stored.kept.split()

    def _locate(self, stored: _StoredSummary, place: int) -> _Span | None:
        """Find what is left of the replaced messages, or return None if one was taken back."""
        if stored.is_anchor:
            return _Span(place + 1 if stored.opening else 0, place + 1, is_pruned=True)
        opening, replaced = stored.opening.split(), self._all_replaced(stored, place)
        first = self._digests[: min(len(opening), place)]
        start = len(list(takewhile(opening.__contains__, first)))
        for end in self._possible_ends(stored, replaced, start, place):
            left = self._digests[start:end]
            if left and left == replaced:  # so the first request, if it is gone, was singled out
                is_opening_gone = len(opening) == 1 and start == 0
                return None if is_opening_gone else _Span(start, end, is_pruned=False)
            if self._is_oldest_left(stored, start) and len(left) != stored.length:
                continue
            if _ends_with(replaced, left) or self._has_only_requests(replaced, start, end):
                return _Span(start, end, is_pruned=True)
        return None

    def _is_oldest_left(self, stored: _StoredSummary, start: int) -> bool:
        """Digests cannot tell which of two replies that say the same is gone, but an id can."""
        return stored.replaced_from is not None and self._named[start].id == stored.replaced_from

    def _all_replaced(self, stored: _StoredSummary, place: int) -> list[str]:
        """Return the digests that a copy lists, after those of the copies that it follows."""
        parts = [stored.replaced]
        for earlier_place, copy in reversed(self._copies.items()):
            is_followed = earlier_place < place and copy.mark == stored.follows
            if is_followed and isinstance(copy, _Version3) and copy.summary:
                stored = copy.summary
                parts.append(stored.replaced)
        return " ".join(reversed(parts)).split()

    def _possible_ends(
        self, stored: _StoredSummary, replaced: list[str], start: int, place: int
    ) -> range:
        """Return where the kept messages may begin. Unless some were removed, that is one place."""
        kept = stored.kept.split()
        latest = position_of(stored.kept_from, self._named[: place + 1])
        if latest is None:
            only_kept = set(kept).difference(replaced)
            places = (each for each in range(start, place) if self._digests[each] in only_kept)
            latest = next(places, place)
        earliest = max(start, min(place - len(kept), latest))
        if earliest < latest:
            only_replaced = set(replaced).difference(kept)
            places = (each for each in range(start, latest) if self._digests[each] in only_replaced)
            earliest = max(earliest, max(places, default=-1) + 1)
        return range(earliest, latest + 1)

    def _has_only_requests(self, replaced: list[str], start: int, end: int) -> bool:
        """Removing all replaced messages may leave the pinned request, and any that has no id."""
        is_all_human = all(kind_of(message) == "human" for message in self._named[start:end])
        return is_all_human and set(replaced).issuperset(self._digests[start:end])

    def write(self, record: Record) -> Json:
        """Return the copy to store on the reply that will follow this thread."""
        cut = (message for message in self._named if message.id in record.cuts)
        return _Version3(
            summary=self._store_summary(record.summary) if record.summary else None,
            cuts={digest(message): record.cuts[message.id] for message in cut},
            fold=_store_fold(record.fold, self._thread) if record.fold else None,
            appends=record.appends,
            mark=record.mark,
            failures=record.failures,
            pause=max(record.retry_at - len(self._thread), 0),
        ).model_dump()

    def _store_summary(self, summary: Summary) -> _StoredSummary:
        opening = set(summary.opening)
        start = sum(message.id in opening for message in self._named)
        end = position_of(summary.kept_from, self._named) or start
        follows, unlisted = self._copy_to_follow(start, end)
        replies = [each for each in self._named[start:end][:1] if each.response_metadata.get("id")]
        return _StoredSummary(
            text=summary.text,
            replaced_from=replies[0].id if replies else None,
            length=end - start,
            opening=" ".join(self._digests[:start]),
            follows=follows,
            replaced=" ".join(self._digests[unlisted:end]),
            kept=" ".join(self._digests[end:]),
            kept_from=summary.kept_from,
            pins_request=summary.pins_request,
        )

    def _copy_to_follow(self, start: int, end: int) -> tuple[str | None, int]:
        """Find the newest copy among these replaced messages that lists all the oldest of them.

        Return its mark, and the place of the first message that it does not list.
        """
        for place, copy in reversed(self._copies.items()):
            if start <= place < end and isinstance(copy, _Version3) and (stored := copy.summary):
                span, listed = self._locate(stored, place), self._all_replaced(stored, place)
                if span and _ends_with(listed, self._digests[start : span.end]):
                    return copy.mark, max(start, span.end)
        return None, start


def write_anchor(record: Record, summary: Summary, opening: Sequence[BaseMessage]) -> Json:
    """Return a copy for the opening's last message or, failing that, for the last replaced one."""
    stored = _StoredSummary(
        text=summary.text,
        opening=" ".join(map(digest, named(opening))),
        kept_from=summary.kept_from,
        pins_request=summary.pins_request,
        is_anchor=True,
    )
    mark = mark_of([summary.text])  # not the record's, since the anchor has no cuts and no fold
    return _Version3(summary=stored, appends=record.appends, mark=mark).model_dump()


def named(thread: Iterable[BaseMessage]) -> list[BaseMessage]:
    """Return the messages that copies name.

    No summary replaces a system message, so those may change. And LangChain adds the results of
    invalid calls to a thread at any later time, which is no edit.
    """
    messages = []
    invalid_ids: list[Id] = []
    for message in thread:
        kind, standard = standardize(message, 0)
        if kind == "ai":
            invalid_ids = [call.get("id") for call in standard.invalid_tool_calls]
        if kind != "system" and not (kind == "tool" and standard.tool_call_id in invalid_ids):
            messages.append(message)
    return messages


def _ends_with(digests: list[str], end: list[str]) -> bool:
    return not end or digests[-len(end) :] == end


def _store_fold(fold: Fold, thread: Sequence[BaseMessage]) -> _StoredFold:
    later = takewhile(lambda message: message.id != fold.last, reversed(thread))
    return _StoredFold(in_place=sum(map(is_system, later)), kept=fold.kept)


def _resolve_fold(stored: _StoredFold, earlier: Sequence[BaseMessage]) -> Fold | None:
    updates = (message for message in reversed(earlier) if is_system(message))
    last = next(islice(updates, stored.in_place, None), None)
    return Fold(last.id, stored.kept) if last else None
