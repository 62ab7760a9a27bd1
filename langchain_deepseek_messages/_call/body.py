"""Writes a request as bytes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from .._config.call_config import CallConfig
from .._request.body import build_body
from .._request.fingerprint import build_fingerprint, cut_points
from .._request.media import Attachment
from .._request.pending_warnings import Warnings
from .._request.turns import WireTurn
from .._wire.blocks import thinking_block
from .._wire.json import Json, encode, mend_surrogates
from ..errors import HistoryWarning, InvalidRequestError
from .modes import tool_mode
from .request import Body, Request

_PLACEHOLDER = thinking_block(".")


def body_fields(
    request: Request, config: CallConfig, warnings: Warnings, user_id: str | None
) -> Json:
    """Return the request's fields, with its attachments still to be resolved."""
    conversation, thinking = request.conversation, request.thinking
    if count := request.dropped_reasoning:
        note = "The thread does not fit the context, so its oldest reasoning is left out."
        warnings.note(HistoryWarning, note)
        old, recent = conversation.turns[:count], conversation.turns[count:]
        conversation = replace(conversation, turns=[*map(_without_reasoning, old), *recent])
    model_input = tool_mode(config).model_input(
        conversation, request.tool_choice, thinking=thinking
    )
    if request.thinking_placeholder:
        model_input["messages"] = with_placeholders(model_input["messages"])
    fields = build_body(config, user_id, thinking=thinking, max_tokens=request.max_tokens)
    if not request.title:
        fields.pop("title", None)
    return fields | model_input


def thoughts_of(turn: WireTurn) -> list[str]:
    blocks = turn["content"] if turn["role"] == "assistant" else ()
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


def _without_reasoning(turn: WireTurn) -> WireTurn:
    if turn["role"] != "assistant" or not any(thoughts_of(turn)):
        return turn
    rest = [block for block in turn["content"] if block["type"] != "thinking"]
    return {"role": "assistant", "content": [thinking_block(""), *rest]}


def with_placeholders(turns: list[Json]) -> list[Json]:
    """Put an unsigned full stop in each blank thinking block."""
    return [
        {**turn, "content": [_PLACEHOLDER if _is_blank(b) else b for b in turn["content"]]}
        if turn["role"] == "assistant"
        else turn
        for turn in turns
    ]


def _is_blank(block: Json) -> bool:
    return block["type"] == "thinking" and not block["thinking"].strip()


def serialize(
    fields: Json, blocks: Mapping[Attachment, Json], warnings: Warnings, previous_turns: int = 0
) -> Body:
    """Write the fields as JSON, with these blocks in place of their attachments.

    It is written in the pieces that its fingerprint needs, so that nothing is encoded twice.
    """
    write, messages = _writer(blocks, warnings), fields["messages"]
    points = cut_points(messages, previous_turns)
    bounds = zip(points, pairwise([0, *points.values()]), strict=True)
    segments = {turns: write(messages[start:end])[1:-1] for turns, (start, end) in bounds}
    tools = [write(tool) for tool in fields.get("tools", ())]
    head = write({name: item for name, item in fields.items() if name not in ("messages", "tools")})
    pieces = [head[:-1], b',"messages":[', b",".join(segments.values()), b"]"]
    if tools:
        pieces += [b',"tools":[', b",".join(tools), b"]"]
    fingerprint = build_fingerprint(fields, segments, tools, previous_turns)
    start = len(pieces[0]) + len(pieces[1])
    turns = slice(start, start + len(pieces[2]))
    return Body(fields, blocks, b"".join([*pieces, b"}"]), turns, fingerprint)


def _writer(blocks: Mapping[Attachment, Json], warnings: Warnings) -> Callable[[object], bytes]:
    def stand_in(value: Any) -> object:
        # Anything else that JSON lacks is an object in a past call's arguments.
        return mend_surrogates(blocks[value] if isinstance(value, Attachment) else str(value))

    def write(value: object) -> bytes:
        try:
            return encode(value, stand_in, on_surrogates=warnings.mended_surrogates)
        except (RecursionError, ValueError) as cause:
            raise InvalidRequestError(
                "The request cannot be written as JSON: something in it is circular, nested too "
                "deep, or binary."
            ) from cause

    return write
