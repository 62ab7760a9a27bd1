"""The ReplayEnvelope: what a reply needs, beyond its content, to be sent back exactly.

Users keep envelopes in checkpoints, so version 1 must stay readable in every later release.
"""

from typing import Any, Literal, NotRequired, TypedDict, cast

__all__ = ["ReplayBlock", "ReplayEnvelope"]

ENVELOPE_KEY = "deepseek_replay"
VERSION: Literal[1] = 1

BlockKind = Literal["thinking", "text", "tool_use", "server_tool_use", "server_tool_result"]

_ALIGNMENT: dict[object, tuple[str, type]] = {
    "thinking": ("length", int),
    "text": ("length", int),
    "tool_use": ("id", str),
    "server_tool_use": ("id", str),
    "server_tool_result": ("id", str),
}


class ReplayBlock(TypedDict):
    """One block of the reply as it was on the wire."""

    kind: BlockKind
    length: NotRequired[int]
    """For thinking and text: how many code points of the message's belong to this block."""
    id: NotRequired[str]
    """For calls: their id. For a server tool's result: the id of its call."""
    signature: NotRequired[str]
    """For thinking: the signature, if the service sent one. It may be empty."""


class ReplayEnvelope(TypedDict):
    """The value of `additional_kwargs["deepseek_replay"]`."""

    version: Literal[1]
    protocol: Literal["messages"]
    model: str
    blocks: list[ReplayBlock]


class UnusableEnvelopeError(ValueError):
    """Says why an envelope cannot be used, without quoting it."""


def build_envelope(model: str, blocks: list[ReplayBlock]) -> ReplayEnvelope:
    return {"version": VERSION, "protocol": "messages", "model": model, "blocks": blocks}


def open_envelope(value: object, reasoning: str) -> ReplayEnvelope:
    """Check a stored envelope, and that it still describes its message's reasoning."""
    if not isinstance(value, dict) or value.get("version") != VERSION:
        raise UnusableEnvelopeError("is of an unknown version")
    blocks = value.get("blocks")
    if not (
        value.get("protocol") == "messages"
        and isinstance(value.get("model"), str)
        and isinstance(blocks, list)
        and all(map(_is_block, blocks))
    ):
        raise UnusableEnvelopeError("is damaged")
    if total_length(blocks, "thinking") != len(reasoning):
        raise UnusableEnvelopeError("does not match the message's reasoning")
    return cast(ReplayEnvelope, value)


def total_length(blocks: list[ReplayBlock], kind: BlockKind) -> int:
    return sum([block["length"] for block in blocks if block["kind"] == kind])


def _is_block(block: Any) -> bool:
    try:
        field, expected = _ALIGNMENT[block["kind"]]
        return (
            type(block[field]) is expected
            and block.get("length", 0) >= 0
            and isinstance(block.get("signature", ""), str)
        )
    except (KeyError, TypeError):
        return False
