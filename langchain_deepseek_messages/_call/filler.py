"""Gets empty thinking blocks past gateways that remove them, such as LiteLLM.

DeepSeek refuses a past tool turn with no thinking block. The filler is unsigned.
"""

from typing import Any

from .._support.lru import LruCache
from .._wire.blocks import thinking_block
from .._wire.json import Json

_FILLER = thinking_block(".")

needs_filler = LruCache[bool](1000)
"""The endpoints that have been seen to need it."""


def with_filler(body: Json) -> Json:
    return {**body, "messages": [_filled(turn) for turn in body["messages"]]}


def _filled(turn: Any) -> Any:
    if turn["role"] != "assistant":
        return turn
    return {
        **turn,
        "content": [_FILLER if _is_blank(block) else block for block in turn["content"]],
    }


def _is_blank(block: Json) -> bool:
    return block["type"] == "thinking" and not block["thinking"].strip()
