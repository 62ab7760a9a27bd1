"""A request of a call, and what came of it. A call's log is a list of these outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from langchain_core.messages import BaseMessage

from .._request.fingerprint import Fingerprint
from .._request.history import Conversation
from .._request.media import Attachment
from .._request.tool_choice import ToolChoice
from .._response.reply import ModelReply
from .._wire.json import Json
from ..errors import DeepSeekError
from .problems import ReplyProblem


@dataclass(frozen=True)
class Request:
    """All that can differ between two requests of one call."""

    conversation: Conversation
    tool_choice: ToolChoice
    thinking: bool
    max_tokens: int
    dropped_reasoning: int
    """How many leading turns go without their reasoning."""
    purpose: Literal["answer", "correction", "pick_tool"] = "answer"
    """Only an answer is shown as it comes."""
    feedback: tuple[BaseMessage, ...] = ()
    """The call's earlier replies and what was wrong with them, which end the conversation."""
    title: bool = True
    """False leaves out the title that the settings may ask for."""
    thinking_placeholder: bool = False
    omitted: Mapping[str, str] = field(default_factory=dict)
    """The attachments that the service has refused, by label, each with the reason."""
    suspected: tuple[str, ...] = ()
    """The labels of images that are left out to find one which it refused but did not name."""
    stale_uploads: frozenset[str] = frozenset()
    """The ids of files of ours that it no longer has."""


@dataclass(frozen=True)
class Body:
    """A request as it is sent."""

    fields: Json
    """With each attachment in place of its block."""
    blocks: Mapping[Attachment, Json]
    content: bytes
    turns: slice
    """Where in the content the messages are."""
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Answered:
    request: Request
    body: Body
    reply: ModelReply
    problem: ReplyProblem | None


@dataclass(frozen=True)
class Rejected:
    """It ended in an error before any of a reply came, so another request may take its place."""

    request: Request
    body: Body
    error: DeepSeekError


@dataclass(frozen=True)
class Failed:
    """It could not be built, or its reply broke off."""

    request: Request
    error: DeepSeekError


Outcome = Answered | Rejected | Failed
Log = Sequence[Outcome]


def answers(log: Log) -> list[Answered]:
    """Return the outcomes whose reply the caller sees."""
    return [each for each in log if isinstance(each, Answered) and each.request.purpose == "answer"]


def rejections(log: Log) -> list[Rejected]:
    return [each for each in log if isinstance(each, Rejected)]
