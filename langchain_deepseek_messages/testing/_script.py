"""What a script can say, and what the emulator records."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as a string are sent as they are, so they can be malformed."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class WebSearch:
    """A search on the server. Each result needs a `url` and a `title`."""

    query: str
    results: Sequence[Mapping[str, Any]] = ()
    error: str | None = None
    """An error code, such as `unavailable`, in place of results."""


@dataclass(frozen=True)
class ReadLink:
    """The reading of a link in the user's message."""

    url: str
    error: str | None = None
    """An error code, such as `url_not_accessible`, in place of the page."""


@dataclass(frozen=True)
class Cited:
    """A piece of the answer, with the URLs that it cites."""

    text: str
    urls: Sequence[str]


@dataclass(frozen=True)
class Reply:
    """What the model says. Thinking is left out when the request turns it off."""

    text: str | Sequence[str | Cited] = ""
    _: KW_ONLY
    thinking: str = ""
    calls: Sequence[Call] = ()
    web: Sequence[WebSearch | ReadLink] = ()
    refusal: str | None = None
    """Ends the reply as refused, with this explanation."""
    title: str | None = None
    """Sent if the request asks for a title."""
    signature: str | None = None
    """The thinking's signature. The default is the message id, as at DeepSeek."""


@dataclass(frozen=True)
class Status:
    """A fault: an HTTP status, with a JSON error body unless `body` gives another."""

    code: int
    message: str = "Scripted failure"
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None


@dataclass(frozen=True)
class Cut:
    """A fault: the connection drops after this many events. Negative counts are from the end."""

    reply: Reply | str = ""
    after: int = -1


@dataclass(frozen=True)
class Stall:
    """A fault: the reply pauses after this many events, sending only keep-alives, if those."""

    reply: Reply | str = ""
    _: KW_ONLY
    seconds: float
    after: int = 0
    keep_alive: bool = True


@dataclass(frozen=True)
class OutputLimit:
    """A fault: `max_tokens` is reached after this many characters of the model's raw output."""

    reply: Reply | str
    characters: int
    """Negative counts are from the end."""


Line = str | Reply | Status | Cut | Stall | OutputLimit


@dataclass
class Request:
    """One Messages request, as it was received and judged."""

    body: dict[str, Any]
    headers: dict[str, str] = field(repr=False)
    size: int
    """The length of the body in bytes."""
    prompt: str = ""
    """What the model would read, as DeepSeek's code renders it. Empty if it was rejected."""
    cached_characters: int = 0
    """How much of the prompt's start an earlier prompt, or its output, had too."""
    thinking: bool = False
    forced: bool = False
    """Whether the service would make the model call a tool."""
    rejection: str | None = None
    """Why the request was refused, if it was."""

    @property
    def tool_names(self) -> list[str]:
        """The client tools that the model may call."""
        choice = self.body.get("tool_choice") or {}
        if choice.get("type") in ("none", "tool"):
            return [choice["name"]] if "name" in choice else []
        return [tool["name"] for tool in self.body.get("tools") or () if "input_schema" in tool]
