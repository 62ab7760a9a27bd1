"""Token counts: cumulative within a reply, summed across the replies of one call."""

import operator
from collections.abc import Callable, Iterable
from contextlib import suppress

from langchain_core.messages import UsageMetadata
from pydantic_core import from_json

from .._wire.json import Json
from ..errors import MalformedResponseError

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
_GROUPS = ("output_tokens_details", "server_tool_use")


def update_usage(usage: Json, report: Json) -> None:
    """Keep the latest value of each count. A null or a zero leaves the earlier value in place.

    But a report that accounts for all the input so far is taken whole, since it may have moved
    tokens from one count to another.
    """
    reported: Json = {}
    for name in _COUNTS:
        _update_count(reported, name, report.get(name))
    has_all_input = _total_input(reported) >= _total_input(usage)
    for name, count in reported.items():
        if count or name not in usage or (has_all_input and name != "output_tokens"):
            usage[name] = count
    for group in _GROUPS:
        counts = report.get(group) or {}
        if not isinstance(counts, dict):
            raise MalformedResponseError(f"The reply's usage.{group} is not an object.")
        for name, value in counts.items():
            _update_count(usage.setdefault(group, {}), name, value)


def _total_input(usage: Json) -> int:
    return sum(usage.get(name, 0) for name in _COUNTS if name != "output_tokens")


def keep_larger_usage(usage: Json, report: Json) -> None:
    """Keep the larger value of each count, since a repeated start may hold only zeros."""
    reported: Json = {}
    update_usage(reported, report)
    _merge(usage, reported, max)


def sum_usage(usages: Iterable[Json]) -> Json:
    total: Json = {}
    for usage in usages:
        _merge(total, usage, operator.add)
    return total


def _merge(counts: Json, others: Json, combine: Callable[[int, int], int]) -> None:
    for name, value in others.items():
        if isinstance(value, dict):
            _merge(counts.setdefault(name, {}), value, combine)
        else:
            counts[name] = combine(counts.get(name, 0), value)


def note_usage_of_error(usage: Json, body: bytes) -> bool:
    """Return True if the error reports usage, as a generation that failed and is billed does."""
    with suppress(ValueError, MalformedResponseError):
        match from_json(body):
            case {"usage": dict(report)} | {"error": {"usage": dict(report)}}:
                update_usage(usage, report)
                return True
    return False


def _update_count(counts: Json, name: str, value: object) -> None:
    if value is None:
        return
    if type(value) is not int or value < 0:
        raise MalformedResponseError("The reply's usage holds something that is not a count.")
    counts[name] = value or counts.get(name, 0)


def usage_metadata(usage: Json) -> UsageMetadata:
    fresh, output, cache_read, cache_creation = (usage.get(name, 0) for name in _COUNTS)
    total_input = fresh + cache_read + cache_creation
    metadata: UsageMetadata = {
        "input_tokens": total_input,
        "output_tokens": output,
        "total_tokens": total_input + output,
        "input_token_details": {"cache_read": cache_read, "cache_creation": cache_creation},
    }
    thinking = usage.get("output_tokens_details", {}).get("thinking_tokens")
    if thinking is not None:
        metadata["output_token_details"] = {"reasoning": thinking}
    return metadata
