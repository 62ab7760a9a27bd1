"""Brings messages of any role and spelling to LangChain's four standard classes."""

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
)

from .._wire.json import Json, encode, parse_arguments
from ..errors import InvalidRequestError
from .foreign import translate_item

REMINDER_ROLE = "latest_reminder"

_ROLES = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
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
    if role == "assistant":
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
