"""Brings messages of any role, spelling or provider to LangChain's standard classes and blocks."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    is_data_content_block,
)

from .._wire.json import Json, encode, parse_arguments
from ..errors import InvalidRequestError

REMINDER_ROLE = "latest_reminder"

_ROLES = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "reasoning": "reasoning",  # AG-UI keeps it in a message of its own, ahead of the reply
    REMINDER_ROLE: REMINDER_ROLE,
    "tool": "tool",
    "function": "tool",
}
_MESSAGE_FIELDS = frozenset(
    {"additional_kwargs", "artifact", "content", "id", "invalid_tool_calls", "name", "parts"}
    | {"response_metadata", "role", "status", "tool_call_id", "tool_calls", "type"}
)
# By exact class, because isinstance is slow on pydantic models and histories are long.
_STANDARD_CLASSES: dict[type, str] = {
    SystemMessage: "system",
    HumanMessage: "human",
    AIMessage: "ai",
    ToolMessage: "tool",
}

_OPAQUE_FIELDS = frozenset({"base64", "bytes", "encrypted_content", "encrypted_index", "signature"})
_BOOKKEEPING = frozenset(
    {"block_type", "cache_control", "call_id", "id", "index", "status", "tool_call_id", "type"}
    | {"tool_use_id"}
)
_MAX_WORD_CHARACTERS = 2000  # a longer run with no space in it is encoded data
_MAX_READABLE_DEPTH = 20

_WRAPPED_MESSAGES = frozenset({"human", "tool", "function", "ToolMessageChunk"})
_CONVERTED_TYPES = frozenset({"audio", "file", "image", "input_audio"})
_OPENAI_FIELDS = frozenset({"data", "file_data", "file_id", "filename", "format"})
_SOURCE_FIELDS = {"base64": "data", "id": "id", "text": "text", "url": "url"}


def to_message(item: Any, position: int) -> BaseMessage:
    """Read a message, a `(role, content)` pair, or an OpenAI-style or LangChain-style dict."""
    if type(item) in _STANDARD_CLASSES or isinstance(item, BaseMessage):
        return item  # type: ignore[no-any-return]
    try:
        match item:
            case [str(role), content]:
                return _from_dict({"role": role, "content": content})
            case {"role": str()}:
                return _from_dict(item)
            case {"type": "human" | "ai" | "system" | "tool" as role, "content": _}:
                return _from_dict({**item, "role": role})
            case {} if translated := translate_item(item):
                return _from_dict(translated)
        return convert_to_messages([item])[0]
    except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError) as cause:
        raise InvalidRequestError(
            f"messages[{position}] cannot be read. It needs a role, content that is text or a "
            "list of blocks, and a name for each tool call."
        ) from cause


def standardize(message: BaseMessage, position: int) -> tuple[str, Any]:
    """Return a message's kind (system, human, ai, tool or chat), and the message in that class."""
    if kind := _STANDARD_CLASSES.get(type(message)):
        return kind, message
    if isinstance(message, ChatMessage | FunctionMessage):
        role = getattr(message, "role", "function")
        fields = {"role": role, "content": message.content, "name": message.name}
        converted = to_message({**message.additional_kwargs, **fields}, position)
        return converted.type, converted  # only a reminder is still of the kind "chat"
    for kind, standard in (("system", SystemMessage), ("ai", AIMessage), ("tool", ToolMessage)):
        if isinstance(message, standard):
            return kind, message
    return "human", message


def _from_dict(item: Mapping[str, Any]) -> BaseMessage:
    """Build a message from the keys that we know. No other key can make it fail."""
    role = _ROLES.get(item["role"].strip().lower(), "user")
    extra = {name: value for name, value in item.items() if name not in _MESSAGE_FIELDS}
    fields: dict[str, Any] = {
        "content": _content(item.get("content", item.get("parts"))),
        "additional_kwargs": extra | _dict_at(item, "additional_kwargs"),
        "response_metadata": _dict_at(item, "response_metadata"),
        **{name: item[name] for name in ("id", "name") if isinstance(item.get(name), str)},
    }
    if role == "reasoning":
        fields["content"] = _as_reasoning(fields["content"])
    if role in ("assistant", "reasoning"):
        return _with_calls(AIMessage(**fields), item)
    if role == "tool":
        failed = item.get("status") == "error" or item.get("is_error") is True
        call_id = str(item.get("tool_call_id") or "")
        return ToolMessage(**fields, tool_call_id=call_id, status="error" if failed else "success")
    if role == REMINDER_ROLE:
        return ChatMessage(**fields, role=role)
    return SystemMessage(**fields) if role == "system" else HumanMessage(**fields)


def _content(content: object) -> str | list[Any]:
    if content is None or isinstance(content, str):
        return content or ""
    items = content if isinstance(content, list | tuple) else [content]
    return [item if isinstance(item, str | dict) else encode(item).decode() for item in items]


def _as_reasoning(content: str | list[Any]) -> list[Any]:
    """Turn text into reasoning blocks. Adjacent assistant messages then make one turn."""
    blocks = []
    for item in content if isinstance(content, list) else [content]:
        text = item.get("text") if isinstance(item, dict) else item
        blocks.append({"type": "reasoning", "reasoning": text} if isinstance(text, str) else item)
    return blocks


def _dict_at(item: Mapping[str, Any], name: str) -> Json:
    return item[name] if isinstance(item.get(name), dict) else {}


def _with_calls(message: AIMessage, item: Mapping[str, Any]) -> AIMessage:
    calls: list[Any] = [read_openai_call(call) for call in item.get("tool_calls") or ()]
    for call in [*calls, *(item.get("invalid_tool_calls") or ())]:
        valid = isinstance(call["args"], dict)
        (message.tool_calls if valid else message.invalid_tool_calls).append(call)
    return message


def read_openai_call(call: Mapping[str, Any]) -> Json:
    """Return a LangChain tool call, or an invalid one if the arguments are no JSON object."""
    function = call.get("function") or call
    given = function.get("arguments", function.get("args", function.get("input"))) or {}
    arguments = _read_arguments(given) if isinstance(given, str) else given
    if not isinstance(function["name"], str):
        raise TypeError("A tool call's name must be a string.")
    identity = {"name": function["name"], "id": str(call.get("call_id") or call.get("id") or "")}
    if isinstance(arguments, dict):
        return {"type": "tool_call", **identity, "args": arguments}
    return {"type": "invalid_tool_call", **identity, "args": str(given), "error": None}


def _read_arguments(text: str) -> Json | None:
    """Parse past arguments. Unlike a reply's, they may hold half a surrogate pair."""
    try:
        arguments: Json = json.loads(text)
        return arguments if parse_arguments(encode(arguments).decode()) is not None else None
    except (RecursionError, ValueError):
        return None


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
    readable = _readable(block, _MAX_READABLE_DEPTH)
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


def wrap_nonstandard_blocks(messages: list[BaseMessage]) -> list[BaseMessage]:
    """Hide malformed blocks from LangChain, which converts blocks before us and could raise."""
    return [
        _wrapped(message)
        if type(message.content) is list and message.type in _WRAPPED_MESSAGES
        else message
        for message in messages
    ]


def _wrapped(message: BaseMessage) -> BaseMessage:
    if not any(map(_is_odd, message.content)):
        return message
    # LangChain leaves this wrapper alone, and our reader takes it off.
    content = [
        {"type": "non_standard", "value": block} if _is_odd(block) else block
        for block in message.content
    ]
    return message.model_copy(update={"content": content})


def _is_odd(block: Any) -> bool:
    """Return True if a block only looks like media. Real media is left for traces to show."""
    if not isinstance(block, dict):
        return False
    kind = block.get("type", "")
    if not isinstance(kind, str):
        return True
    if kind not in _CONVERTED_TYPES:
        return False
    if isinstance(block.get(kind), dict):
        return not _is_regular_openai(block, block[kind])
    if "source_type" in block and not _is_regular_v0(block):
        return True
    return kind == "image" and is_data_content_block(block) and not _is_traceable_image(block)


def _is_regular_openai(block: Json, fields: Json) -> bool:
    return len(block) == 2 and fields.keys() <= _OPENAI_FIELDS and all(fields.values())


def _is_regular_v0(block: Json) -> bool:
    field = _SOURCE_FIELDS.get(str(block["source_type"]))
    has_v1_source = "base64" in block or "file_id" in block
    return field is not None and bool(block.get(field)) and not has_v1_source


def _is_traceable_image(block: Json) -> bool:
    if not isinstance(block.get("extras", {}), dict):
        return False
    if "url" in block or "file_id" in block or block.get("source_type") == "id":
        return True
    return "mime_type" in block and ("base64" in block or block.get("source_type") == "base64")
