"""The content blocks of a request, tagged by their `type`."""

from typing import Any, Literal, NotRequired, TypedDict

from .json import Json


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str
    citations: NotRequired[list[Json]]


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    thinking: str
    signature: NotRequired[str]


class ToolUseBlock(TypedDict):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json


class ServerToolUseBlock(TypedDict):
    """A call that the service made itself. It carries further fields, which go back unchanged."""

    type: Literal["server_tool_use"]
    id: str
    name: str
    input: Json


class ServerResultBlock(TypedDict):
    """The result of such a call, which also carries further fields."""

    type: Literal["web_search_tool_result", "web_fetch_tool_result"]
    tool_use_id: str
    content: Any


WebBlock = ServerToolUseBlock | ServerResultBlock
AssistantBlock = TextBlock | ThinkingBlock | ToolUseBlock | WebBlock


def text_block(text: str) -> TextBlock:
    return {"type": "text", "text": text}


def thinking_block(text: str) -> ThinkingBlock:
    return {"type": "thinking", "thinking": text}
