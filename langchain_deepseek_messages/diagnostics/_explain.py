"""Reads a saved thread into a report."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata

from .._request.fingerprint import read_fingerprint
from .._request.roles import standardize, to_message
from .._wire.json import Json
from ..catalog import Catalog
from ..history._replies import compaction_mark, used_web_tools
from ._causes import NOTHING_OF_OURS, causes
from ._report import ReplyRow, ThreadReport

# A prompt's last few tokens differ from turn to turn, and the cache works in units of 128.
_SLACK_TOKENS = 4
_UNEXPLAINED_SLACK_TOKENS = 256


def explain_thread(messages: Iterable[Any]) -> ThreadReport:
    """Return one row for each reply: its tokens, its cost, and why it missed the cache.

    Replies of older releases and of other providers get the columns that can be known.
    """
    thread = [_read_saved(item, position) for position, item in enumerate(messages)]
    starts = _turn_starts(thread)
    rows: list[ReplyRow] = []
    previous: AIMessage | None = None
    for position, message in enumerate(thread):
        if isinstance(message, AIMessage):
            row = _row(len(rows) + 1, position, message)
            rows.append(_with_miss(row, previous, message, starts) if previous else row)
            previous = message if message.usage_metadata else previous
    return ThreadReport(tuple(rows))


def _read_saved(item: Any, position: int) -> BaseMessage:
    """Read a message with its usage, which a request has no need to keep."""
    match item:
        case {"type": str(), "data": {"content": _} as fields}:  # from `messages_to_dict`
            item = {"type": item["type"], **fields}
    if isinstance(item, dict) and item.get("type") == "AIMessageChunk":
        item = {**item, "type": "ai"}
    message = to_message(item, position)
    if isinstance(item, dict) and isinstance(message, AIMessage):
        message.usage_metadata = _saved_usage(item)
    return message


def _saved_usage(fields: Json) -> UsageMetadata | None:
    try:
        return AIMessage("", usage_metadata=fields.get("usage_metadata")).usage_metadata
    except ValueError:
        return None


def _known_cost(metadata: Json) -> Json:
    """Return the cost if it has our shape. Other providers use the same key in their own ways."""
    match metadata.get("cost"):
        case {"total": int() | float() as total, "currency": str(currency)}:
            return {"total": total, "currency": currency}
    return {}


def _row(number: int, position: int, reply: AIMessage) -> ReplyRow:
    metadata = reply.response_metadata
    usage: Any = reply.usage_metadata or {}
    fingerprint: Any = read_fingerprint(metadata) or {}
    model = str(metadata.get("model_name") or metadata.get("model") or "") or None
    cost = _known_cost(metadata)
    window = fingerprint.get("context_window") or Catalog().resolve(model or "?").context_window
    used = _request_tokens(reply)[0] + usage.get("output_tokens", 0)
    return ReplyRow(
        number=number,
        message_index=position,
        model=model,
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        cached_tokens=usage.get("input_token_details", {}).get("cache_read"),
        cost=0.0 if cost and _is_from_llm_cache(reply) else cost.get("total"),
        currency=cost.get("currency"),
        context_share=used / window if used and window else None,
    )


def _is_from_llm_cache(reply: AIMessage) -> bool:
    return dict(reply.usage_metadata or {}).get("total_cost") == 0


def _request_tokens(reply: AIMessage) -> tuple[int, int]:
    """Return the input and cached tokens of the call's first request, as far as is known."""
    usage: Any = reply.usage_metadata or {}
    fingerprint: Any = read_fingerprint(reply.response_metadata) or {}
    cached = usage.get("input_token_details", {}).get("cache_read", 0)
    total = usage.get("input_tokens", 0)
    return fingerprint.get("input_tokens", total), fingerprint.get("cached_tokens", cached)


def _with_miss(row: ReplyRow, previous: AIMessage, reply: AIMessage, starts: list[int]) -> ReplyRow:
    if row.cached_tokens is None or _is_from_llm_cache(reply):
        return row
    sent, cached = _request_tokens(reply)
    missed = min(_request_tokens(previous)[0], sent) - cached
    before, now = (read_fingerprint(each.response_metadata) for each in (previous, reply))
    found: list[str] = []
    if before and now:
        is_as_sent = starts[now["turns"] : now["turns"] + 1] == [row.message_index]
        compacted = compaction_mark(reply) not in (None, compaction_mark(previous))
        place = partial(_place, starts if is_as_sent else [])
        found = causes(before, now, place, compacted=compacted)
    if missed <= (_SLACK_TOKENS if found else _UNEXPLAINED_SLACK_TOKENS):
        return row
    if not found and (used_web_tools(previous) or used_web_tools(reply)):
        return row
    fallback = NOTHING_OF_OURS if before and now else "unknown: a reply has no fingerprint"
    price = now.get("miss_price") if now else None
    return replace(
        row,
        missed_tokens=missed,
        miss_cause="; ".join(found) or fallback,
        miss_cost=price and missed * price,
    )


def _turn_starts(thread: Sequence[BaseMessage]) -> list[int]:
    """Return the position of the first message of each turn that a request would have."""
    starts, last_side = [], None
    for position, message in enumerate(thread):
        kind = standardize(message, position)[0]
        side = "user" if kind in ("human", "tool") else kind
        if kind != "system" and side != last_side:
            starts.append(position)
            last_side = side
    return starts


def _place(starts: list[int], first: int, last: int) -> str:
    """Name turns by their messages, unless the request held other messages than the thread."""
    if not starts:
        which = f"turn {first + 1}" if first == last else f"turns {first + 1} to {last + 1}"
        return f"in {which} of the request"
    begin, end = starts[first], starts[min(last + 1, len(starts) - 1)] - 1
    return f"at messages[{begin}]" if end <= begin else f"in messages[{begin}] to messages[{end}]"
