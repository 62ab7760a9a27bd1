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

_ROLES = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "ai": "assistant",
    "tool": "tool",
    "function": "tool",
}
# By exact class, because isinstance is slow on pydantic models and histories are long.
_STANDARD_CLASSES = frozenset({SystemMessage, HumanMessage, AIMessage, ToolMessage})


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
        return convert_to_messages([item])[0]
    except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError) as cause:
        raise InvalidRequestError(
            f"messages[{position}] cannot be read. It needs a role, content that is text or a "
            "list of blocks, and a name for each tool call."
        ) from cause


def standardize(message: BaseMessage, position: int) -> tuple[str, Any]:
    """Return a message's kind (system, human, ai or tool), and the message in that class."""
    if type(message) in _STANDARD_CLASSES:
        return message.type, message
    if isinstance(message, ChatMessage | FunctionMessage):
        role = getattr(message, "role", "function")
        fields = {"role": role, "content": message.content, "name": message.name}
        converted = to_message({**message.additional_kwargs, **fields}, position)
        return converted.type, converted
    for kind, standard in (("system", SystemMessage), ("ai", AIMessage), ("tool", ToolMessage)):
        if isinstance(message, standard):
            return kind, message
    return "human", message


def _from_dict(item: Mapping[str, Any]) -> BaseMessage:
    role = _ROLES.get(item["role"].strip().lower(), "user")
    content = item.get("content")
    if isinstance(content, dict):
        content = [content]
    fields = {**item, "role": role, "content": "" if content is None else content}
    if role == "tool":
        fields["tool_call_id"] = str(item.get("tool_call_id") or "")
    calls = [read_openai_call(call) for call in fields.pop("tool_calls", None) or ()]
    calls += fields.pop("invalid_tool_calls", None) or ()
    message = convert_to_messages([fields])[0]
    if isinstance(message, AIMessage):
        for call in calls:
            valid = isinstance(call["args"], dict)
            (message.tool_calls if valid else message.invalid_tool_calls).append(call)  # type: ignore[arg-type]
    return message


def read_openai_call(call: Mapping[str, Any]) -> Json:
    """Return a LangChain tool call, or an invalid one if the arguments are no JSON object."""
    function = call.get("function", call)
    given = function.get("arguments", function.get("args")) or {}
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
