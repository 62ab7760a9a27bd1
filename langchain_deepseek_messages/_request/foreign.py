"""Other providers' blocks and transcript items, in spellings that the readers know."""

from collections.abc import Mapping
from typing import Any

from .._wire.json import Json, encode

_OPAQUE_FIELDS = frozenset({"base64", "bytes", "encrypted_content", "encrypted_index", "signature"})
_BOOKKEEPING = frozenset(
    {"block_type", "cache_control", "call_id", "id", "index", "status", "tool_call_id", "type"}
    | {"tool_use_id"}
)
_MAX_WORD_CHARACTERS = 2000  # a longer run with no space in it is encoded data
_MAX_DEPTH = 20


def translate_block(block: Json) -> Json:
    """Give a type to one of Bedrock's or Gemini's blocks, which are known by their key."""
    match block:
        case {"text": text, "thought": True}:
            return {"type": "thinking", "thinking": text}
        case {"reasoningContent": {"reasoningText": {"text": text}}}:
            return {"type": "thinking", "thinking": text}
        case {"text": _}:
            return {"type": "text", **block}
        case {"cachePoint": _}:
            return {"type": "cachePoint"}
        case {"toolUse": dict(call)} | {"functionCall": dict(call)} | {"function_call": dict(call)}:
            return {"id": call.get("toolUseId"), **call, "type": "tool_use"}
        case {"toolResult": dict(result)}:
            identity = {"type": "tool_result", "tool_use_id": result.get("toolUseId")}
            failed = result.get("status") == "error"
            return {**identity, "content": result.get("content"), "is_error": failed}
        case {"functionResponse": dict(result)} | {"function_response": dict(result)}:
            identity = {"tool_use_id": result.get("id"), "name": result.get("name")}
            return {"type": "tool_result", **identity, "content": result.get("response")}
    return block


def translate_item(item: Mapping[str, Any]) -> Json | None:
    """Give a role to an item of OpenAI's Responses API that is not a message."""
    match item:
        case {"type": "function_call"}:
            return {"role": "assistant", "tool_calls": [item]}
        case {"type": "function_call_output", "output": output}:
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
        case {"type": str(kind)} if kind == "reasoning" or kind.endswith("_call"):
            return {"role": "assistant", "content": [dict(item)]}
    return None


def readable_text(kind: str, block: Json) -> str:
    """Return what can be read of a block that cannot be replayed, labelled, or else nothing."""
    readable = _readable(block, _MAX_DEPTH)
    return f"[{kind[:40] or 'content'}: {encode(readable).decode()}]" if readable else ""


def _readable(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return None if len(value) > _MAX_WORD_CHARACTERS and _is_one_word(value) else value
    if isinstance(value, dict) and depth:
        names = [name for name in value if name not in _OPAQUE_FIELDS and name not in _BOOKKEEPING]
        fields = {name: _readable(value[name], depth - 1) for name in names}
        return {name: item for name, item in fields.items() if item not in (None, "", [], {})}
    if isinstance(value, list) and depth:
        return [_readable(item, depth - 1) for item in value]
    return value if isinstance(value, int | float) else None


def _is_one_word(text: str) -> bool:
    return text.isascii() and " " not in text
