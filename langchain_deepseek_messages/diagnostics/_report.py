"""Reads a saved thread into a report, with a row for each reply.

Each reply carries a fingerprint of its request. Comparing it with the fingerprint before shows
what changed, and so why the request missed the cache.
"""

import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata

from .._request.fingerprint import MARK_LENGTH, Fingerprint, read_fingerprint
from .._request.messages import standardize, to_message
from .._response.message import is_from_llm_cache
from .._wire.json import Json
from ..catalog import Catalog
from ..history._replies import (
    SUMMARY_COST_KEY,
    compaction_mark,
    cost_of,
    used_web_tools,
)

_HEADINGS = ("Reply", "Model", "In", "Out", "Cached", "Cost", "Context", "Miss cost", "Cache miss")
_TEXT_COLUMNS = (1, 8)
_NOT_IN_TOTAL = (
    "Not in the total: subagents, model calls made by tools or other middleware, failed calls and "
    "removed replies. track_spend counts those too."
)
# A prompt's last few tokens differ from turn to turn, and the cache works in units of 128.
_SLACK_TOKENS = 4
_UNEXPLAINED_SLACK_TOKENS = 256
_NOTHING_OF_OURS = "nothing of ours: the cache had expired, or was not built yet"
_COMPACTED = "compaction shortened the history"
_MAX_TOOLS_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class ReplyRow:
    """One reply. What cannot be known is None."""

    number: int
    """Counted from 1."""
    message_index: int
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    cost: float | None
    currency: str | None
    context_share: float | None
    """How much of the context the thread filled after this reply."""
    missed_tokens: int = 0
    """The tokens that the request before had sent too, but that were not cached."""
    miss_cause: str | None = None
    miss_cost: float | None = None
    """How much more those tokens cost than if they had been cached."""
    summary_cost: float | None = None
    """What compaction paid for summaries just before this reply. It is not part of `cost`."""

    @property
    def cached_share(self) -> float | None:
        if self.cached_tokens is None or not self.input_tokens:
            return None
        return self.cached_tokens / self.input_tokens


@dataclass(frozen=True, repr=False)
class ThreadReport:
    """A row for each reply. It prints as a table, and shows as one in a notebook."""

    rows: tuple[ReplyRow, ...]

    @property
    def totals(self) -> dict[str, float]:
        """What the replies and their summaries cost, by currency."""
        totals: dict[str, float] = {}
        for row in self.rows:
            if row.currency:
                spent = (row.cost or 0) + (row.summary_cost or 0)
                totals[row.currency] = totals.get(row.currency, 0) + spent
        return totals

    def __iter__(self) -> Iterator[ReplyRow]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> ReplyRow:
        return self.rows[index]

    def __repr__(self) -> str:
        table = [_HEADINGS, *map(_cells, self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = (
            "  ".join(
                cell.ljust(width) if column in _TEXT_COLUMNS else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
            )
            for cells in table
        )
        return "\n".join([*(line.rstrip() for line in lines), *self._footer()])

    def _repr_html_(self) -> str:
        rows = [_html_row("th", _HEADINGS), *(_html_row("td", _cells(row)) for row in self.rows)]
        footer = "".join(f"<p>{html.escape(line)}</p>" for line in self._footer())
        return f"<table>{''.join(rows)}</table>{footer}"

    def _footer(self) -> list[str]:
        amounts = []
        for currency, total in self.totals.items():
            summaries = sum(row.summary_cost or 0 for row in self if row.currency == currency)
            share = f", of which {summaries:.6f} for summaries" if summaries else ""
            amounts.append(_money(total, currency) + share)
        unpriced = sum(row.cost is None for row in self)
        return [
            f"Total: {'; '.join(amounts) or 'unknown'}",
            *([f"Replies with no known cost: {unpriced}"] if unpriced else []),
            _NOT_IN_TOTAL,
        ]


def _cells(row: ReplyRow) -> tuple[str, ...]:
    return (
        str(row.number),
        _printable(row.model or "-"),
        _shown("{:,}", row.input_tokens),
        _shown("{:,}", row.output_tokens),
        _shown("{:.0%}", row.cached_share),
        _money(row.cost, row.currency),
        _shown("{:.1%}", row.context_share),
        _money(row.miss_cost, row.currency) if row.miss_cause else "",
        _printable(row.miss_cause or ""),
    )


def _shown(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)


def _money(amount: float | None, currency: str | None) -> str:
    return "-" if amount is None else _printable(f"{amount:.6f} {currency}")


def _printable(text: str) -> str:
    """Escape line breaks and terminal codes, which a gateway's model name could hold."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _html_row(tag: str, cells: tuple[str, ...]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"


def explain_thread(messages: Iterable[Any]) -> ThreadReport:
    """Return one row for each reply: its tokens, its cost, and why it missed the cache.

    Other providers' replies get the columns that can be known. The total covers these replies and
    the summaries that compaction bought for them, and no other calls.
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
    """Read a message in any saved form. Unlike `to_message`, this keeps its usage."""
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


def _row(number: int, position: int, reply: AIMessage) -> ReplyRow:
    metadata = reply.response_metadata
    usage: Any = reply.usage_metadata or {}
    fingerprint: Any = read_fingerprint(metadata) or {}
    model = str(metadata.get("model_name") or metadata.get("model") or "") or None
    cost = cost_of(reply)
    summary_cost = cost_of(reply, SUMMARY_COST_KEY)
    window = fingerprint.get("context_window") or Catalog().resolve(model or "?").context_window
    used = _request_tokens(reply).sent + usage.get("output_tokens", 0)
    return ReplyRow(
        number=number,
        message_index=position,
        model=model,
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        cached_tokens=usage.get("input_token_details", {}).get("cache_read"),
        cost=cost.get("total"),
        summary_cost=summary_cost.get("total"),
        currency=(cost or summary_cost).get("currency"),
        context_share=used / window if used and window else None,
    )


class _InputTokens(NamedTuple):
    sent: int
    cached: int


def _request_tokens(reply: AIMessage) -> _InputTokens:
    """Return the input tokens of the call's first request, as far as is known."""
    usage: Any = reply.usage_metadata or {}
    fingerprint: Any = read_fingerprint(reply.response_metadata) or {}
    cached = usage.get("input_token_details", {}).get("cache_read", 0)
    total = usage.get("input_tokens", 0)
    return _InputTokens(
        fingerprint.get("input_tokens", total), fingerprint.get("cached_tokens", cached)
    )


def _with_miss(row: ReplyRow, previous: AIMessage, reply: AIMessage, starts: list[int]) -> ReplyRow:
    if row.cached_tokens is None or is_from_llm_cache(reply):
        return row
    sent, cached = _request_tokens(reply)
    missed = min(_request_tokens(previous).sent, sent) - cached
    before, now = (read_fingerprint(each.response_metadata) for each in (previous, reply))
    found: list[str] = []
    if before and now:
        is_as_sent = starts[now["turns"] : now["turns"] + 1] == [row.message_index]
        compacted = compaction_mark(reply) not in (None, compaction_mark(previous))
        place = partial(_place, starts if is_as_sent else [])
        found = _causes(before, now, place, compacted=compacted)
    if missed <= (_SLACK_TOKENS if found else _UNEXPLAINED_SLACK_TOKENS):
        return row
    if not found and (used_web_tools(previous) or used_web_tools(reply)):
        return row
    fallback = _NOTHING_OF_OURS if before and now else "unknown: a reply has no fingerprint"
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
    """Name a range of turns by its places in `messages`, or by number if those are unknown."""
    if not starts:
        which = f"turn {first + 1}" if first == last else f"turns {first + 1} to {last + 1}"
        return f"in {which} of the request"
    begin, end = starts[first], starts[min(last + 1, len(starts) - 1)] - 1
    return f"at messages[{begin}]" if end <= begin else f"in messages[{begin}] to messages[{end}]"


def _causes(
    before: Fingerprint, now: Fingerprint, place: Callable[[int, int], str], *, compacted: bool
) -> list[str]:
    """Return what changed. `place` names a range of the later request's turns."""
    found = []
    if before["model"] != now["model"]:
        found.append(f"the model changed to {now['model']}")
    if before["user"] != now["user"]:
        found.append("user_id changed")
    if before["thinking"] != now["thinking"]:
        found.append(f"thinking was turned {'on' if now['thinking'] else 'off'}")
    elif before["effort"] != now["effort"]:
        found.append(f"effort changed to {now['effort']}")
    if before["system"] != now["system"]:
        found.append("the system prompt changed")
    if before["choice"] != now["choice"]:
        found.append(f"tool choice changed to {now['choice'].removeprefix('tool:')}")
    elif before["tools"] != now["tools"]:
        found.append(f"the tools changed: {_tool_changes(before['tools'], now['tools'])}")
    # Another model or thinking mode is sent the same history in other bytes.
    is_comparable = before["model"] == now["model"] and before["thinking"] == now["thinking"]
    edited = _edited_turns(before, now) if is_comparable else None
    if edited:
        found.append(_COMPACTED if compacted else f"the history was edited {place(*edited)}")
    return found


def _tool_changes(before: str, now: str) -> str:
    old, new = (
        {entry.rpartition(":")[0]: entry for entry in text.split()} for text in (before, now)
    )
    changes = [f"{name} removed" for name in old if name not in new]
    changes += [
        f"{name} {'edited' if name in old else 'added'}"
        for name in new
        if new[name] != old.get(name)
    ]
    more = f" and {len(changes) - _MAX_TOOLS_NAMED} more" if len(changes) > _MAX_TOOLS_NAMED else ""
    return ", ".join(changes[:_MAX_TOOLS_NAMED]) + more if changes else "their order"


def _edited_turns(before: Fingerprint, now: Fingerprint) -> tuple[int, int] | None:
    """Return the first and last turn, counted from 0, between which the earliest edit lies."""
    old, new = _marks(before), _marks(now)
    if now["previous"] == before["history"]:
        return None
    same_up_to = 0
    for turns in sorted(old.keys() & new.keys()):
        if old[turns] != new[turns]:
            return same_up_to, turns - 1
        same_up_to = turns
    last = min(before["turns"], now["turns"] + 1) - 1
    return (same_up_to, last) if same_up_to <= last else None


def _marks(fingerprint: Fingerprint) -> dict[int, str]:
    text, step = fingerprint["marks"], fingerprint["step"]
    starts = enumerate(range(0, len(text), MARK_LENGTH), start=1)
    return {number * step: text[start : start + MARK_LENGTH] for number, start in starts}
