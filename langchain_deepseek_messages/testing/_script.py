"""What a script can say, and what the emulator records."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from langchain_core.messages import AIMessage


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
    usage: Mapping[str, Any] = field(default_factory=dict)
    """Counts to report in place of the emulator's own, under the service's names."""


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

    reply: Reply | AIMessage | str = ""
    after: int = -1


@dataclass(frozen=True)
class Stall:
    """A fault: the reply pauses after this many events, sending only keep-alives, if those."""

    reply: Reply | AIMessage | str = ""
    _: KW_ONLY
    seconds: float
    after: int = 0
    keep_alive: bool = True


@dataclass(frozen=True)
class OutputLimit:
    """A fault: `max_tokens` is reached after this many characters of the model's raw output."""

    reply: Reply | AIMessage | str
    characters: int
    """Negative counts are from the end."""


Line = str | Reply | AIMessage | Status | Cut | Stall | OutputLimit


def as_reply(line: str | Reply | AIMessage | Cut | Stall | OutputLimit) -> Reply:
    said = line if isinstance(line, str | Reply | AIMessage) else line.reply
    if not isinstance(said, AIMessage):
        return Reply(said) if isinstance(said, str) else said
    thoughts = [b.get("reasoning", "") for b in said.content_blocks if b["type"] == "reasoning"]
    calls: list[Any] = [*said.tool_calls, *said.invalid_tool_calls]
    return Reply(
        str(said.text),
        thinking="".join(thoughts),
        calls=[Call(call["name"] or "", call["args"] or {}, call["id"]) for call in calls],
        usage=_service_usage(said.usage_metadata) if said.usage_metadata else {},
    )


def _service_usage(usage: Mapping[str, Any]) -> dict[str, int]:
    cached = usage.get("input_token_details", {}).get("cache_read", 0)
    return {
        "input_tokens": usage["input_tokens"] - cached,
        "cache_read_input_tokens": cached,
        "output_tokens": usage["output_tokens"],
    }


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
    """How much of the prompt's start the cache held."""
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
