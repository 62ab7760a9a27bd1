"""The parts of a reply, as they grow."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from .._wire.json import Json


class Fault(Enum):
    """Why a tool call must not run, in the words that the caller and the model get."""

    CUT = "The call was cut off before its arguments were complete."
    MALFORMED = "The call's arguments are not a JSON object."
    NAMELESS = "The call names no tool."
    NOT_ALLOWED = "The call is to a tool that was not allowed."
    STRAY = "The call's arguments are under a key that the tool does not have."
    INCOMPLETE = "The call lacks arguments that its command needs: {}."
    INVALID = "The call's arguments do not match the tool's schema: {}."
    DRAFTED = "The call was only drafted, in the model's reasoning."
    REFUSED = "The reply was refused by moderation."
    REPLACED = "A corrected call has taken its place."


class Rejection(NamedTuple):
    fault: Fault
    detail: str = ""


@dataclass(slots=True, eq=False)
class _Part:
    index: int
    """Its place among all the parts of the call's message."""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(slots=True, eq=False)
class TextPart(_Part):
    citations: list[Json] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class ThinkingPart(_Part):
    signature: str | None = None
    is_abandoned: bool = False
    """Whether its request broke off and was sent again. It was shown, but is not sent back."""


@dataclass(slots=True, eq=False, kw_only=True)
class ToolCallPart(_Part):
    """A call to one of the caller's tools. Its text is the arguments as they were written."""

    id: str
    name: str
    arguments: Json = field(default_factory=dict)
    rejection: Rejection | None = None
    is_abandoned: bool = False
    """Whether a corrected call has taken its place."""
    has_stray_text: bool = False
    """Whether text came inside it, which may have been meant as its arguments."""
    has_unread_arguments: bool = False
    """Whether some of its arguments came in a delta of an unknown type."""
    has_moved_on: bool = False
    """Whether the stream itself stopped this block, and then started another."""

    @property
    def fault(self) -> Fault | None:
        return self.rejection.fault if self.rejection else None

    @property
    def error(self) -> str | None:
        """Why the call must not run, in words."""
        return self.rejection.fault.value.format(self.rejection.detail) if self.rejection else None

    def reject(self, fault: Fault, detail: str = "") -> None:
        """Keep it from running. The first fault that is found is the one that is told."""
        self.rejection = self.rejection or Rejection(fault, detail)


@dataclass(slots=True, eq=False, kw_only=True)
class WebPart(_Part):
    """A call that the service made itself, or its result."""

    kind: Literal["server_tool_use", "server_tool_result"]
    id: str
    wire: Json


Part = TextPart | ThinkingPart | ToolCallPart | WebPart
