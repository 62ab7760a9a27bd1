"""The content blocks of a request, tagged by their `type`.

Web tools' blocks and citations are also translated to and from LangChain's, with nothing dropped.
"""

import re
from typing import Any, Literal, NotRequired, TypedDict, cast

from .json import Json

DEEPSEEK_WEB_TOOLS = ("deepseek_web_search", "deepseek_read_url")
RESULT_TYPES = ("web_search_tool_result", "web_fetch_tool_result")
_CITATION_FIELDS = ("url", "title", "cited_text")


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


def server_tool_type(tool: object) -> str | None:
    """Return the type of a tool that runs on the server, given as a dict or as that type alone."""
    kind = tool.get("type") if isinstance(tool, dict) else tool
    if not isinstance(kind, str):
        return None
    return kind if kind in DEEPSEEK_WEB_TOOLS or re.fullmatch(r"web_search_\d+", kind) else None


def standard_block(wire: Json) -> Json:
    """Return a `server_tool_call` or `server_tool_result`. Our own fields go in `extras`."""
    extras = dict(wire)
    extras["block_type"] = extras.pop("type")
    if wire["type"] == "server_tool_use":
        return {
            "type": "server_tool_call",
            "id": extras.pop("id"),
            "name": extras.pop("name"),
            "args": extras.pop("input", None) or {},
            "extras": extras,
        }
    output = extras.pop("content", None)
    return {
        "type": "server_tool_result",
        "tool_call_id": extras.pop("tool_use_id"),
        "status": "error" if _failed(output) else "success",
        "output": output,
        "extras": extras,
    }


def wire_block(block: Json) -> WebBlock | None:
    """Undo `standard_block`. Another provider's block gives None."""
    extras = dict(block["extras"]) if isinstance(block.get("extras"), dict) else {}
    match extras.pop("block_type", None), block:
        case "server_tool_use", {"id": str(call_id)}:
            call = {"id": call_id, "name": block.get("name"), "input": block.get("args", {})}
            return cast(WebBlock, {"type": "server_tool_use", **call, **extras})
        case kind, {"tool_call_id": str(call_id)} if kind in RESULT_TYPES:
            result = {"type": kind, "tool_use_id": call_id, "content": block.get("output")}
            return cast(WebBlock, result | extras)
    return None


def _failed(output: object) -> bool:
    # A failed search is an item in the list; a failed fetch is the object itself.
    items = output if isinstance(output, list) else [output]
    return bool(items) and all(isinstance(item, dict) and "error_code" in item for item in items)


def standard_citation(wire: Json) -> Json:
    extras = dict(wire)
    fields = {name: extras.pop(name) for name in _CITATION_FIELDS if wire.get(name) is not None}
    return {"type": "citation", **fields, "extras": extras}


def wire_citations(annotations: object) -> list[Json]:
    """Undo `standard_citation`, passing over annotations that others have added."""
    return [
        {**item["extras"], **{name: item[name] for name in _CITATION_FIELDS if name in item}}
        for item in (annotations if isinstance(annotations, list) else ())
        if isinstance(item, dict) and isinstance(item.get("extras"), dict)
    ]
