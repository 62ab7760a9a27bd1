"""The ReplayEnvelope: what a reply needs, beyond its content, to be sent back exactly.

Users keep envelopes in checkpoints, so version 1 must stay readable in every later release.
"""

from typing import Any, Literal, NotRequired, TypedDict

__all__ = ["ReplayBlock", "ReplayEnvelope"]

ENVELOPE_KEY = "deepseek_replay"
VERSION: Literal[1] = 1

BlockKind = Literal["thinking", "text", "tool_use", "server_tool_use", "server_tool_result"]

_KINDS_WITH_ID = frozenset({"tool_use", "server_tool_use", "server_tool_result"})


class ReplayBlock(TypedDict):
    """One block of the reply as it was on the wire."""

    kind: BlockKind
    length: NotRequired[int]
    """For thinking and text: how many code points of the reasoning or text are this block's."""
    id: NotRequired[str]
    """For calls: their id. For a server tool's result: the id of its call."""
    signature: NotRequired[str]
    """For thinking: the signature, if the service sent one. It may be empty."""
    abandoned: NotRequired[bool]
    """True for a block that is not sent back: interrupted thinking, or a corrected call."""


class ReplayEnvelope(TypedDict):
    """The value of `additional_kwargs["deepseek_replay"]`."""

    version: Literal[1]
    protocol: Literal["messages"]
    model: str
    blocks: list[ReplayBlock]
    refused: NotRequired[bool]
    """Moderation refused the reply, so it is not sent back."""
    reasoning_window: NotRequired[int]
    """If old reasoning was left out of the request: how many of the latest turns kept theirs."""


class UnusableEnvelopeError(ValueError):
    """Says why an envelope cannot be used, without quoting it."""


def build_envelope(model: str, blocks: list[ReplayBlock]) -> ReplayEnvelope:
    return {"version": VERSION, "protocol": "messages", "model": model, "blocks": blocks}


def align(envelope: Any, reasoning: str, text: str) -> tuple[str, list[ReplayBlock]]:
    """Check a stored envelope. Return its model, and blocks whose lengths fit this content."""
    if not isinstance(envelope, dict) or envelope.get("version") != VERSION:
        raise UnusableEnvelopeError("is of an unknown version")
    try:
        model, blocks = envelope["model"], envelope["blocks"]
        reasoning_length, text_length = _measure(blocks)
        if envelope["protocol"] != "messages" or not isinstance(model, str):
            raise TypeError
    except (KeyError, TypeError):
        raise UnusableEnvelopeError("is damaged") from None
    if reasoning_length != len(reasoning):
        raise UnusableEnvelopeError("does not match the message's reasoning")
    return model, blocks if text_length == len(text) else _with_one_text_slot(blocks, len(text))


def _measure(blocks: Any) -> tuple[int, int]:
    """Return the lengths of reasoning and text, or raise KeyError or TypeError."""
    if not isinstance(blocks, list):
        raise TypeError
    lengths = {"thinking": 0, "text": 0}
    for block in blocks:
        kind = block["kind"]
        if kind in _KINDS_WITH_ID:
            valid = isinstance(block["id"], str)
        else:
            length = block["length"]
            lengths[kind] += length
            valid = type(length) is int and length >= 0 and type(block.get("signature", "")) is str
        if not valid:
            raise TypeError
    return lengths["thinking"], lengths["text"]


def _with_one_text_slot(blocks: list[ReplayBlock], length: int) -> list[ReplayBlock]:
    """Put all the text in the last text block, since an edit has lost the bounds of each."""
    slots = [place for place, block in enumerate(blocks) if block["kind"] == "text"]
    last = slots[-1] if slots else len(blocks)
    before = [block for block in blocks[:last] if block["kind"] != "text"]
    return [*before, {"kind": "text", "length": length}, *blocks[last + 1 :]]
