"""The record: what `CompactionMiddleware` keeps in an agent's state.

It lives in users' checkpoints, so every version must stay readable, and `digest` must not change.
A record that cannot be used reads as empty, and the thread is then compacted afresh.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, ValidationError

from .._wire.json import encode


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
