"""Reads the content of user, tool and system messages as wire blocks."""

import pprint
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._wire.blocks import text_block
from .._wire.json import Json, encode
from ..errors import UnsupportedContentError
from .media import (
    MEDIA_TYPES,
    Attachment,
    Sender,
    is_record,
    leftover_fields,
    placeholder,
    read_media,
    unsupported_recording,
)
from .messages import translate_block
from .pending_warnings import Warnings
from .turns import UserContent

TEXT_TYPES = frozenset({"text", "input_text", "output_text"})
REASONING_TYPES = frozenset({"thinking", "reasoning", "reasoning_content", "redacted_thinking"})
CALL_TYPES = frozenset(
    {"tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call"}
)

_AUDIO_VIDEO_TYPES = frozenset({"audio", "input_audio", "audio_url", "video_url", "media"})
_LEFT_OUT = REASONING_TYPES | CALL_TYPES | {"server_tool_call", "server_tool_use", "cachePoint"}
_DATA_TYPES = frozenset({"json", "search_result"})
_MAX_PRINTED_DEPTH = 20
_TEXT_FIELDS = frozenset({"cache_control", "index", "text", "type"})
_RESULT_FIELDS = frozenset({"cache_control", "content", "is_error", "tool_use_id", "type"})


@dataclass(slots=True)
class ToolResult:
    """A tool's output. Either the id or the name may be empty."""

    position: int
    call_id: str
    name: str
    parts: list[UserContent]
    failed: bool


def blocks_of(content: Any) -> Iterator[tuple[str, Json]]:
    """Yield each item of a message's content as a dict in a spelling we know, with its type."""
    for block in _items(content):
        block = block if "type" in block else translate_block(block)
        yield str(block.get("type", "")), block


def _items(content: Any) -> Iterator[Json]:
    for item in content if isinstance(content, list) else [content]:
        if not isinstance(item, dict):
            yield {"type": "text", "text": _as_text(item)}
        elif item.get("type") == "non_standard" and isinstance(item.get("value"), dict):
            yield item["value"]
        else:
            yield item


def unsupported(kind: str, position: int) -> UnsupportedContentError:
    return UnsupportedContentError(
        f"messages[{position}] has a block of type {kind[:40]!r}, which cannot be sent there. "
        "Remove it, or replace it with text."
    )


class ContentReader:
    """Reads content, and keeps the attachments that it finds, oldest first."""

    def __init__(self, warnings: Warnings) -> None:
        self.attachments: list[Attachment] = []
        self._warnings = warnings
        self._media_seen: dict[int, int] = {}

    def user_items(
        self, content: Any, position: int, *, is_newest: bool, may_raise: bool
    ) -> Iterator[UserContent | ToolResult]:
        """Yield a user message's content, and any tool results in it, as Anthropic has them.

        Args:
            content: That of the message.
            position: The message's place in the history.
            is_newest: Whether it is the newest user message.
            may_raise: Whether what cannot be sent raises, or becomes a placeholder.
        """
        for kind, block in blocks_of(content):
            if kind == "tool_result":
                call_id, name = (str(block.get(key) or "") for key in ("tool_use_id", "name"))
                parts = self._tool_parts(block.get("content"), position)
                yield ToolResult(position, call_id, name, parts, _is_error(block))
                continue
            if may_raise or kind in TEXT_TYPES:
                parts = self.parts(kind, block, position)
            else:
                parts, _ = self._parts_or_placeholder(kind, block, position, "user")
            for part in parts:
                if isinstance(part, Attachment):
                    part.is_newest = is_newest
                yield part

    def tool_result(self, message: Any, position: int) -> ToolResult:
        content, failed = message.content, message.status == "error"
        if isinstance(content, str):
            parts: list[UserContent] = [text_block(content)] if content else []
        else:
            parts = self._tool_parts(content, position)
            failed = failed or any(map(_is_error, _items(content)))
        return ToolResult(position, message.tool_call_id, message.name or "", parts, failed)

    def parts(self, kind: str, block: Json, position: int) -> list[UserContent]:
        """Read a block that the caller wrote, or raise `UnsupportedContentError`."""
        if kind in TEXT_TYPES:
            text = _as_text(block.get("text"))
            return [text_block(text)] if text else []
        if kind in MEDIA_TYPES:
            return self._media(block, position)
        if kind in _DATA_TYPES:
            return [text_block(_as_text(block))]
        if kind in _LEFT_OUT:
            return []
        if kind in _AUDIO_VIDEO_TYPES:
            raise unsupported_recording(block, position)
        raise unsupported(kind, position)

    def _tool_parts(self, content: Any, position: int) -> list[UserContent]:
        """Read what a tool returned. It is in a checkpoint already, so it must not raise."""
        parts: list[UserContent] = []
        for item in _items(content):
            block = _unpacked_resource(item)
            kind = str(block.get("type", ""))
            if kind == "tool_result" and block.keys() <= _RESULT_FIELDS:
                parts += self._tool_parts(block.get("content"), position)
            elif _is_only_text(kind, block):
                parts += self.parts("text", block, position)
            elif _is_media(kind, block):
                parts += self._tool_media(kind, block, position)
            elif block.keys() != {"cachePoint"}:
                parts.append(text_block(_as_text(block)))
        return parts

    def _tool_media(self, kind: str, block: Json, position: int) -> list[UserContent]:
        parts, is_replaced = self._parts_or_placeholder(kind, block, position, "tool")
        notes = leftover_fields(block, is_replaced=is_replaced)
        return [*parts, text_block(_as_text(notes))] if notes else parts

    def _parts_or_placeholder(
        self, kind: str, block: Json, position: int, sender: Sender
    ) -> tuple[list[UserContent], bool]:
        """Return a block's parts, and True if a placeholder had to take their place."""
        try:
            parts = self.parts(kind, block, position)
        except UnsupportedContentError as problem:
            self._warnings.replaced_tool_content(problem)
            return [text_block(placeholder(block, sender))], True
        for part in parts:
            if isinstance(part, Attachment):
                part.sender, part.placeholder = sender, placeholder(block, sender)
        return parts, False

    def _media(self, block: Json, position: int) -> list[UserContent]:
        number = self._media_seen[position] = self._media_seen.get(position, 0) + 1
        media = read_media(block, position, number)
        self.attachments += [item for item in media if isinstance(item, Attachment)]
        return [text_block(item) if isinstance(item, str) else item for item in media]


def _is_error(block: Json) -> bool:
    return block.get("type") == "tool_result" and bool(block.get("is_error"))


def _is_only_text(kind: str, block: Json) -> bool:
    """Return True if a block's text is all that it holds, apart from LangChain's bookkeeping."""
    if "text" not in block or not (kind in TEXT_TYPES or len(block) == 1):
        return False
    others = {name for name in block.keys() - _TEXT_FIELDS if block[name] not in (None, [], {})}
    return not others or (others == {"id"} and str(block["id"]).startswith("lc_"))


def _is_media(kind: str, block: Json) -> bool:
    """Return True for media, and False for a tool's own data with a "type" such as "file"."""
    if kind in MEDIA_TYPES or kind in ("audio", "media"):
        return not is_record(block)
    return kind in _AUDIO_VIDEO_TYPES


def _unpacked_resource(block: Json) -> Json:
    """Read MCP's embedded binary resource as a file, or its base64 would go out as text."""
    match block:
        case {"type": "resource", "resource": {"blob": str(blob)} as resource}:
            fields = {name: value for name, value in resource.items() if name != "blob"}
            return {**fields, "type": "file", "base64": blob}
    return block


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return encode(value).decode()
    except (RecursionError, ValueError):  # binary, circular, or nested too deep
        return pprint.pformat(value, depth=_MAX_PRINTED_DEPTH, width=sys.maxsize, sort_dicts=False)
