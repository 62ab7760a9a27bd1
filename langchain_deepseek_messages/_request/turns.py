"""The turns of a request, tagged by their `role`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from .._wire.blocks import AssistantBlock, TextBlock
from .._wire.json import Json
from .media import Attachment

UserContent = TextBlock | Attachment


class ToolResultBlock(TypedDict):
    type: Literal["tool_result"]
    tool_use_id: str
    content: str | list[UserContent]
    is_error: NotRequired[bool]


UserBlock = UserContent | ToolResultBlock


class UserWireTurn(TypedDict):
    role: Literal["user"]
    content: list[UserBlock]


class AssistantWireTurn(TypedDict):
    role: Literal["assistant"]
    content: list[AssistantBlock]


class SystemWireTurn(TypedDict):
    role: Literal["system"]
    content: list[TextBlock | Json]


class ReminderWireTurn(TypedDict):
    role: Literal["latest_reminder"]
    content: str


WireTurn = UserWireTurn | AssistantWireTurn | ReminderWireTurn

Blocks = dict[Attachment, list[Json]]
"""What is sent for each attachment. An image may go as slices or pages, each with a caption."""


def with_blocks(items: Sequence[Any], blocks: Mapping[Attachment, list[Any]]) -> list[Any]:
    """Copy turns, or their content, with each attachment's blocks in its place."""
    filled = []
    for item in items:
        if isinstance(item, Attachment):
            filled += blocks[item]
        elif isinstance(item, dict) and isinstance(item.get("content"), list):
            filled.append({**item, "content": with_blocks(item["content"], blocks)})
        else:
            filled.append(item)
    return filled
