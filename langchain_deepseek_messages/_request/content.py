"""Reads the content of user, tool and system messages as wire blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._wire.blocks import text_block
from .._wire.json import Json, encode
from ..errors import UnsupportedContentError
from .media import MEDIA_TYPES, Attachment, is_record, read_media
from .turns import UserContent

TEXT_TYPES = frozenset({"text", "input_text", "output_text"})
REASONING_TYPES = frozenset({"thinking", "reasoning", "reasoning_content", "redacted_thinking"})
CALL_TYPES = frozenset(
    {"tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call"}
)
AUDIO_VIDEO_TYPES = frozenset({"audio", "input_audio", "audio_url", "video", "video_url", "media"})

_LEFT_OUT = REASONING_TYPES | CALL_TYPES | {"server_tool_call", "server_tool_use", "cachePoint"}
_DATA_TYPES = frozenset({"json", "search_result"})


@dataclass(slots=True)
class ToolResult:
    """A tool's output. Either the id or the name may be empty."""

    position: int
    call_id: str
    name: str
    parts: list[UserContent]
    failed: bool


def blocks_of(content: Any) -> Iterator[tuple[str, Json]]:
    """Yield each item of a message's content as a dict, with its type."""
    for item in content if isinstance(content, list) else [content]:
        block: Json = item if isinstance(item, dict) else {"type": "text", "text": _as_text(item)}
        if block.get("type") == "non_standard" and isinstance(block.get("value"), dict):
            block = block["value"]
        if "type" not in block and len(block) == 1:  # Bedrock's spelling
            (key,) = block
            yield key if key in ("text", "cachePoint") else "", block
        else:
            yield str(block.get("type", "")), block


def unsupported(kind: str, position: int) -> UnsupportedContentError:
    return UnsupportedContentError(
        f"messages[{position}] has a block of type {kind[:40]!r}, which cannot be sent there. "
        "Remove it, or replace it with text."
    )


class ContentReader:
    """Reads content, and keeps the attachments that it finds, oldest first."""

    def __init__(self) -> None:
        self.attachments: list[Attachment] = []
        self._media_seen: dict[int, int] = {}

    def user_items(self, content: Any, position: int) -> Iterator[UserContent | ToolResult]:
        """Yield a user message's content, and any tool results in it, as Anthropic has them."""
        for kind, block in blocks_of(content):
            if kind == "tool_result":
                parts = self.tool_parts(block.get("content"), position)
                yield ToolResult(
                    position, str(block.get("tool_use_id") or ""), "", parts, _is_error(block)
                )
            else:
                yield from self.parts(kind, block, position)

    def tool_result(self, message: Any, position: int) -> ToolResult:
        content, failed = message.content, message.status == "error"
        if isinstance(content, str):
            parts: list[UserContent] = [text_block(content)] if content else []
        else:
            parts = self.tool_parts(content, position)
            failed = failed or any(_is_error(block) for _, block in blocks_of(content))
        return ToolResult(position, message.tool_call_id, message.name or "", parts, failed)

    def tool_parts(self, content: Any, position: int) -> list[UserContent]:
        parts: list[UserContent] = []
        for kind, block in blocks_of(content):
            if kind == "tool_result":
                parts += self.tool_parts(block.get("content"), position)
            elif _is_plain_data(kind, block):
                parts.append(text_block(_as_text(block)))
            else:
                parts += self.parts(kind, block, position)
        return parts

    def parts(self, kind: str, block: Json, position: int) -> list[UserContent]:
        if kind in TEXT_TYPES:
            text = _as_text(block.get("text"))
            return [text_block(text)] if text else []
        if kind in MEDIA_TYPES:
            return self._media(block, position)
        if kind in _DATA_TYPES:
            return [text_block(_as_text(block))]
        if kind in _LEFT_OUT:
            return []
        raise unsupported(kind, position)

    def _media(self, block: Json, position: int) -> list[UserContent]:
        number = self._media_seen[position] = self._media_seen.get(position, 0) + 1
        media = read_media(block, position, number)
        self.attachments += [item for item in media if isinstance(item, Attachment)]
        return [text_block(item) if isinstance(item, str) else item for item in media]


def _is_error(block: Json) -> bool:
    return block.get("type") == "tool_result" and bool(block.get("is_error"))


def _is_plain_data(kind: str, block: Json) -> bool:
    """Say whether an item is a tool's own record, which may well have a "type" of its own."""
    if kind in TEXT_TYPES:
        return "text" not in block
    if kind in MEDIA_TYPES or kind in ("audio", "video", "media"):
        return is_record(block)
    return kind not in _LEFT_OUT and kind not in AUDIO_VIDEO_TYPES


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else encode(value).decode()
