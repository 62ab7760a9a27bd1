"""The record of how a thread is compacted, and the view of the thread that follows from it.

A reply carries a copy of the record whenever that has changed, so the record goes wherever the
messages go. The newest copy that still fits the thread applies. In memory it names messages by id.
A stored copy names them by content, since a caller may give them new ids on every turn.

Users keep these copies, so every version must stay readable, and the digests must not change.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

from langchain_core.messages import BaseMessage, HumanMessage
from pydantic import BaseModel, ValidationError

from ..._wire.json import Json, encode
from ...history._rounds import (
    Round,
    cut,
    flatten,
    has_user_request,
    kind_of,
    said_by_user,
    split_rounds,
)
from ...history._updates import updates_in_force

RECORD_KEY = "deepseek_compaction"  # in a reply's metadata; version 1 is in the agent's state
DEEPAGENTS_KEY = "_summarization_event"

_PREFACE = "[The earlier part of this conversation was replaced by this summary, which you wrote.]"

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


@dataclass
class Record:
    summary: Summary | None = None
    cuts: dict[Id, int] = field(default_factory=dict)
    """How many characters are kept of each message that is too large."""
    mark: str | None = None
    """Tells this view of the thread from earlier ones. None if nothing is left out."""
    failures: int = 0
    """How many summaries in a row could not be used."""
    retry_at: int = 0
    """After a failure, how many messages the thread must have before the next try."""

    def change_view(self, summary: Summary | None, cuts: dict[Id, int]) -> None:
        self.summary = summary
        self.cuts = cuts
        self.mark = _mark([self.mark, summary and summary.text, sorted(cuts.values())])


@dataclass(frozen=True)
class View:
    """What the model is shown: the head, and then the rounds."""

    opening: list[BaseMessage]
    head: list[BaseMessage]
    """The opening, the summary, and what stays of the messages that the summary replaces."""
    rounds: list[Round]

    @classmethod
    def of(
        cls, messages: Sequence[BaseMessage], own: Container[Id], record: Record, *, appends: bool
    ) -> "View":
        """Apply a record to a request's messages.

        Args:
            messages: The request's messages.
            own: The ids of the thread's messages. Any others were added by other middleware.
            record: What to leave out.
            appends: Whether later system messages add to the prompt.
        """
        shown = [cut(m, record.cuts[m.id]) if m.id in record.cuts else m for m in messages]
        summary = record.summary
        opening, rounds = _split(shown, summary.opening if summary else opening_ids(shown, own))
        if summary is None:
            return cls(opening, opening, rounds)
        start = _round_of(summary.kept_from, rounds)
        replaced = rounds[:start]
        head = [
            *opening,
            HumanMessage(
                f"{_PREFACE}\n\n{summary.text}", additional_kwargs={"lc_source": "summarization"}
            ),
            *(latest_request(replaced, own) if summary.pins_request else ()),
            *updates_in_force(flatten(replaced), appends=appends),
        ]
        return cls(opening, head, rounds[start:])

    @property
    def messages(self) -> list[BaseMessage]:
        return self.head + flatten(self.rounds)


def opening_ids(messages: Sequence[BaseMessage], own: Container[Id]) -> list[Id]:
    """Return the ids of the messages up to the end of the user's first request."""
    rounds = split_rounds(messages)[1]
    ends = (
        end for end, round in enumerate(rounds, 1) if any(m.id in own for m in said_by_user(round))
    )
    return [message.id for message in flatten(rounds[: next(ends, 1)])]


def latest_request(rounds: Sequence[Round], own: Container[Id]) -> list[BaseMessage]:
    """Return the messages of the user's last request in these rounds, if there is one."""
    requests = ([m for m in said_by_user(round) if m.id in own] for round in reversed(rounds))
    return next(filter(has_user_request, requests), [])


def _split(messages: Sequence[BaseMessage], opening: Container[Id]) -> tuple[Round, list[Round]]:
    """Return the opening, with the system messages around it, and the rounds after it."""
    end = max((end for end, each in enumerate(messages, 1) if each.id in opening), default=0)
    system, rounds = split_rounds(messages[end:])
    return [*messages[:end], *system], rounds


def _round_of(id: Id, rounds: Sequence[Round]) -> int:
    return next((place for place, round in enumerate(rounds) if any(m.id == id for m in round)), 0)


class _StoredSummary(BaseModel):
    text: str
    opening: str  # the digests of its messages, with spaces between
    replaced: str  # the same for the messages that it replaces
    kept_rounds: int  # between those and the reply that carries the record
    kept_from: Id  # for callers who remove the replaced messages; we go by `kept_rounds`
    pins_request: bool


class _Stored(BaseModel):
    version: Literal[2]
    summary: _StoredSummary | None
    cuts: dict[str, int]  # by digest
    mark: str | None
    failures: int
    pause: int  # in messages, from the reply that carries the record


def write_record(
    record: Record, thread: Sequence[BaseMessage], sent: Sequence[BaseMessage]
) -> Json:
    """Return the copy to store on the reply that will follow this thread.

    `sent` are the request's messages. The results that LangChain adds there for invalid calls join
    the thread in the same step, and must not be taken for edits.
    """
    stored = None
    if summary := record.summary:
        opening, rounds = _split(thread, summary.opening)
        start = _round_of(summary.kept_from, rounds)
        ids = {message.id for message in thread}
        replaced = [*flatten(rounds[:start]), *(each for each in sent if each.id not in ids)]
        stored = _StoredSummary(
            text=summary.text,
            opening=" ".join(_digests(opening)),
            replaced=" ".join(dict.fromkeys(_digests(replaced))),
            kept_rounds=len(rounds) - start,
            kept_from=summary.kept_from,
            pins_request=summary.pins_request,
        )
    return _Stored(
        version=2,
        summary=stored,
        cuts={_digest(each): record.cuts[each.id] for each in thread if each.id in record.cuts},
        mark=record.mark,
        failures=record.failures,
        pause=max(record.retry_at - len(thread), 0),
    ).model_dump()


def read_record(thread: Sequence[BaseMessage]) -> Record | None:
    """Return the newest record on the thread's replies that is sound, and that no edit undid."""
    for position in reversed(range(len(thread))):
        if data := thread[position].response_metadata.get(RECORD_KEY):
            with suppress(ValidationError):
                if record := _resolve(_Stored.model_validate(data), thread[: position + 1]):
                    return record
    return None


def _resolve(stored: _Stored, thread: Sequence[BaseMessage]) -> Record | None:
    """Find the messages that a copy names. The last of `thread` is the reply that carries it."""
    *earlier, carrier = thread
    summary = None
    if stored.summary:
        names = stored.summary.opening.split()
        first = [each for each in earlier if kind_of(each) != "system"][: len(names)]
        ids = [each.id for each in takewhile(lambda each: _digest(each) in names, first)]
        rounds = _split(earlier, ids)[1]
        start = max(len(rounds) - stored.summary.kept_rounds, 0)
        # A replaced message may be gone. One that is not known was edited.
        if not {*names, *stored.summary.replaced.split()}.issuperset(
            _digests(flatten(rounds[:start]))
        ):
            return None
        kept_from = [*flatten(rounds[start:]), carrier][0].id
        summary = Summary(stored.summary.text, ids, kept_from, stored.summary.pins_request)
    cuts = {m.id: size for m in earlier if stored.cuts and (size := stored.cuts.get(_digest(m)))}
    retry_at = len(earlier) + stored.pause if stored.pause else 0
    return Record(summary, cuts, stored.mark, stored.failures, retry_at)


def read_version_1(stored: Any, thread: Sequence[BaseMessage]) -> Record | None:
    """Read the record from an agent's state. It has a summary and the one before, by id."""
    with suppress(KeyError, TypeError, ValueError):
        if stored["version"] != 1:
            return None
        fitting = [
            each
            for each in stored["summaries"]
            if each["digest"] == _hash(map(_content, thread[: each["message_count"]]))
        ][:1]
        cuts = {id: int(size) for id, size in dict(stored["cuts"]).items()}
        mark = _mark([fitting, sorted(cuts.items())]) if fitting or cuts else None
        record = Record(None, cuts, mark, int(stored["failures"]), int(stored["retry_at"]))
        ids = [message.id for message in thread]
        for each in fitting:
            is_pinned = any(id in each["pinned"] for id in ids[: ids.index(each["kept_from"])])
            opening = opening_ids(thread, set(ids))
            record.summary = Summary(each["text"], opening, each["kept_from"], is_pinned)
        return record
    return None


def adopt_deepagents_summary(record: Record, event: object, thread: Sequence[BaseMessage]) -> None:
    """Take over a summary that deepagents wrote, unless the record's own replaces more."""
    ids = [message.id for message in thread]
    own = record.summary
    match event:
        case {"cutoff_index": int(cutoff), "summary_message": BaseMessage() as message}:
            if (ids.index(own.kept_from) if own else 0) <= cutoff < len(ids):
                opening = own.opening if own else opening_ids(thread, set(ids))
                pins_request = not has_user_request(thread[cutoff:])
                record.change_view(
                    Summary(message.text, opening, ids[cutoff], pins_request), record.cuts
                )


def with_ids(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Give each message that lacks an id one that follows from its content.

    A deep agent gives none to a request that came as a string or a tuple.
    """
    seen: Counter[str] = Counter()
    named = []
    for message in messages:
        if message.id is None:
            name = _hash([_content(message)])[:16]
            seen[name] += 1
            message = message.model_copy(update={"id": f"{name}-{seen[name]}"})
        named.append(message)
    return named


def _digests(messages: Iterable[BaseMessage]) -> list[str]:
    """Leave out system messages. No summary replaces them, so they may change."""
    return [_digest(message) for message in messages if kind_of(message) != "system"]


def _digest(message: BaseMessage) -> str:
    return _hash([_sorted(_content(message))])[:8]


def _content(message: BaseMessage) -> list[Any]:
    calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", ())]
    return [message.type, message.content, calls]


def _sorted(value: Any) -> Any:
    """Put keys in order, since a store such as PostgreSQL's `jsonb` does not keep theirs."""
    if isinstance(value, dict):
        return {str(key): _sorted(value[key]) for key in sorted(value, key=str)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value


def _hash(values: Iterable[Any]) -> str:
    text = "".join(json.dumps(value, default=str, skipkeys=True) for value in values)
    return hashlib.sha256(text.encode()).hexdigest()


def _mark(value: Any) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:8]
