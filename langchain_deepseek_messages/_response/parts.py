"""The parts of a reply, as they grow."""

from dataclasses import dataclass, field
from typing import Literal

from .._wire.json import Json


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
    error: str | None = None
    """Why the call must not run."""
    is_abandoned: bool = False
    """Whether a corrected call has taken its place."""
    has_stray_text: bool = False
    """Whether text came inside it, which may have been meant as its arguments."""
    has_unread_arguments: bool = False
    """Whether some of its arguments came in a delta of an unknown type."""
    has_moved_on: bool = False
    """Whether the stream itself stopped this block, and then started another."""


@dataclass(slots=True, eq=False, kw_only=True)
class WebPart(_Part):
    """A call that the service made itself, or its result."""

    kind: Literal["server_tool_use", "server_tool_result"]
    id: str
    wire: Json


Part = TextPart | ThinkingPart | ToolCallPart | WebPart
