"""Reads versions 1 and 2 of the record, which users' threads still hold."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, Literal

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from .._rounds import flatten, is_system, kind_of, split_rounds
from .digests import content_hash, digest_in_version_2
from .record import Id, Record, Summary, mark_of
from .view import opening_ids, split_opening


def read_version_1(stored: Any, thread: Sequence[BaseMessage]) -> Record | None:
    """Read the record from an agent's state. It has a summary and the one before, by id."""
    with suppress(KeyError, TypeError, ValueError):
        if stored["version"] != 1:
            return None
        fitting = [
            each
            for each in stored["summaries"]
            if each["digest"] == content_hash(thread[: each["message_count"]])
        ][:1]
        cuts = {id: int(size) for id, size in dict(stored["cuts"]).items()}
        return Record(
            summary=_summary_of_version_1(fitting[0], thread) if fitting else None,
            cuts=cuts,
            mark=mark_of([fitting, sorted(cuts.items())]) if fitting or cuts else None,
            failures=int(stored["failures"]),
            retry_at=int(stored["retry_at"]),
        )
    return None


def _summary_of_version_1(stored: Any, thread: Sequence[BaseMessage]) -> Summary:
    ids = [message.id for message in thread]
    is_pinned = any(id in stored["pinned"] for id in ids[: ids.index(stored["kept_from"])])
    return Summary(stored["text"], opening_ids(thread, set(ids)), stored["kept_from"], is_pinned)


class _Summary2(BaseModel):
    text: str
    opening: str  # the digests of its messages, with spaces between
    replaced: str  # the same, each once, and then those of messages that middleware had added
    kept_rounds: int  # between the replaced messages and the reply that carries the record
    kept_from: Id
    pins_request: bool


class Version2(BaseModel):
    version: Literal[2]
    summary: _Summary2 | None
    cuts: dict[str, int]  # by digest
    mark: str | None
    failures: int
    pause: int  # in messages, from the reply that carries the record


def read_version_2(
    stored: Version2, thread: Sequence[BaseMessage], *, was_undone: bool
) -> Record | None:
    """Find the messages that a copy names. The last of `thread` is the reply that carries it."""
    *earlier, carrier = thread
    digests = {each.id: digest_in_version_2(each) for each in earlier if not is_system(each)}
    summary = None
    if stored.summary:
        names, replaced = stored.summary.opening.split(), stored.summary.replaced.split()
        opening = list(takewhile(lambda id: digests[id] in names, list(digests)[: len(names)]))
        _, later = split_opening(earlier, opening)
        _, rounds = split_rounds(later)
        start = max(len(rounds) - stored.summary.kept_rounds, 0)
        left = [each for each in flatten(rounds[:start]) if each.id in digests]
        if not {*names, *replaced}.issuperset(digests[each.id] for each in left):
            return None  # one was edited
        has_only_requests = all(kind_of(each) == "human" for each in left)
        if was_undone and not has_only_requests:  # this version cannot show what its writer saw
            return None
        is_pruned = not opening or has_only_requests
        if not is_pruned and _has_gap(replaced, list(digests.values())[len(opening) :]):
            return None
        kept_from = [*flatten(rounds[start:]), carrier][0].id
        summary = Summary(stored.summary.text, opening, kept_from, stored.summary.pins_request)
    return Record(
        summary=summary,
        cuts={id: stored.cuts[name] for id, name in digests.items() if name in stored.cuts},
        mark=stored.mark,
        failures=stored.failures,
        retry_at=len(earlier) + stored.pause if stored.pause else 0,
    )


def _has_gap(replaced: list[str], present: list[str]) -> bool:
    """Return True if a replaced message is gone, while older and newer ones are still there.

    A digest is listed only once, so a message that the thread repeats may be a later twin.
    """
    counts = Counter(present)
    oldest = list(takewhile(counts.__contains__, replaced))
    has_older = list(counts)[: len(oldest)] == oldest and any(counts[each] == 1 for each in oldest)
    return has_older and any(each in counts for each in replaced[len(oldest) :])
