"""The turns of a request, tagged by their `role`."""

from typing import Literal, NotRequired, TypedDict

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
