"""The record of how a thread is compacted, and the view of the thread that follows from it.

It lives in users' checkpoints, so every version must stay readable, and `digest` must not change.
A record that cannot be used reads as empty, and the thread is then compacted afresh.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import BaseMessage, HumanMessage
from pydantic import BaseModel, ValidationError

from ..._wire.json import encode
from ...history._rounds import Round, cut, flatten, said_by_user, split_rounds
from ...history._updates import updates_in_force

_PREFACE = "[The earlier part of this conversation was replaced by this summary, which you wrote.]"


class Summary(BaseModel):
    text: str
    kept_from: str  # the id of the first message that it does not replace
    pinned: list[str]  # the ids of the user's latest request, which stays beside it
    message_count: int  # of the thread when it was written
    digest: str  # of those messages

    def describes(self, messages: Sequence[BaseMessage]) -> bool:
        """Say whether the messages that it was written from are still as they were."""
        return self.digest == digest(messages[: self.message_count])


class Record(BaseModel):
    version: Literal[1] = 1
    summaries: list[Summary] = []  # the newest, then the one before, for when an edit undoes that
    cuts: dict[
        str, int
    ] = {}  # the characters that are kept of a message that is too large, by its id
    failures: int = 0  # summaries in a row that could not be used
    retry_at: int = 0  # the number of messages at which to try again
    prompt: str | None = None  # of the last request, once the thread nears the trigger

    @property
    def mark(self) -> str | None:
        """Tells this view of the thread from the others. None if nothing is left out."""
        if not (self.summaries or self.cuts):
            return None
        newest = [summary.model_dump() for summary in self.summaries[:1]]
        return hashlib.sha256(encode([newest, sorted(self.cuts.items())])).hexdigest()[:8]


def read_record(stored: object, messages: Sequence[BaseMessage]) -> Record:
    """Return the record, without the summaries that an edit of the thread has made untrue."""
    try:
        record = Record.model_validate(stored)
    except ValidationError:
        return Record()
    while record.summaries and not record.summaries[0].describes(messages):
        del record.summaries[0]
    return record


def with_ids(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Give each message that lacks an id one that it will get on later turns too.

    A deep agent gives none to a request that came as a string or a tuple.
    """
    seen: Counter[str] = Counter()
    named = []
    for message in messages:
        if message.id is None:
            name = digest([message])[:16]
            seen[name] += 1
            message = message.model_copy(update={"id": f"{name}-{seen[name]}"})
        named.append(message)
    return named


def digest(messages: Sequence[BaseMessage]) -> str:
    hashed = hashlib.sha256()
    for message in messages:
        calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", ())]
        said = [message.type, message.content, calls]
        hashed.update(json.dumps(said, default=str, skipkeys=True).encode())
    return hashed.hexdigest()


@dataclass(frozen=True)
class View:
    opening: list[BaseMessage]
    """All up to the end of the user's first request. It is never replaced."""
    rounds: list[Round]
    """What follows it."""
    appends: bool
    """Whether later system messages add to the prompt."""
    latest_request: list[str]
    """The ids of its messages."""

    @classmethod
    def of(
        cls,
        messages: Sequence[BaseMessage],
        thread_ids: Container[str | None],
        cuts: dict[str, int],
        *,
        appends: bool,
    ) -> "View":
        """Split a request's messages. Those that are not the thread's are other middleware's."""
        prompt, rounds = split_rounds(
            cut(message, cuts[message.id]) if message.id in cuts else message
            for message in messages
        )
        requests = {
            end: ids
            for end, round in enumerate(rounds, start=1)
            if (ids := [str(each.id) for each in said_by_user(round) if each.id in thread_ids])
        }
        first, latest = min(requests, default=1), max(requests, default=1)
        opening = prompt + flatten(rounds[:first])
        return cls(opening, rounds[first:], appends, requests.get(latest, []))

    def start(self, summary: Summary | None) -> int:
        """Return how many rounds a summary replaces."""
        ids = [round[0].id for round in self.rounds]
        return ids.index(summary.kept_from) if summary and summary.kept_from in ids else 0

    def head(self, summary: Summary | None) -> list[BaseMessage]:
        """Return all that goes ahead of the rounds that are kept."""
        replaced = flatten(self.rounds[: self.start(summary)])
        if not (summary and replaced):
            return self.opening
        return [
            *self.opening,
            HumanMessage(f"{_PREFACE}\n\n{summary.text}"),
            *(message for message in replaced if message.id in summary.pinned),
            *updates_in_force(replaced, appends=self.appends),
        ]

    def messages(self, summary: Summary | None) -> list[BaseMessage]:
        return self.head(summary) + flatten(self.rounds[self.start(summary) :])
