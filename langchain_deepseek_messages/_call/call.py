"""What stays the same through all the requests of one call, and the log of their outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import BaseMessage, SystemMessage, ToolMessage

from .._api import Api
from .._config.call_config import CallConfig
from .._request.history import read_history
from .._request.pending_warnings import Warnings
from .._response.message import CallResult
from .._response.reply import Listener, ModelReply
from .._structured.answer_check import AnswerCheck
from .._support.forking import cached_property
from .._uploads.resolver import Resolver
from .._wire.json import Json
from ..attachments._files import FilesApi
from ..errors import DeepSeekError
from .billing import Bill
from .problems import ReplyProblem
from .request import Body, RequestPlan


@dataclass(frozen=True)
class CallContext:
    config: CallConfig
    messages: Sequence[BaseMessage]
    tools: list[Json]
    """The bound tools. The history may add more."""
    check: AnswerCheck | None
    """Judges the structured answer, if one is wanted."""
    warnings: Warnings
    api: Api
    user_id: str | None
    bill: Bill
    result: CallResult
    """Collects the replies."""
    listener: Listener
    """Is notified as each reply that the caller sees grows."""
    is_live: bool = False
    """Whether the caller wants an answer's tokens as they come."""

    @cached_property
    def may_be_silent(self) -> bool:
        """Whether a tool's result ends the history, after which there may be nothing to add."""
        spoken = (each for each in reversed(self.messages) if not isinstance(each, SystemMessage))
        match next(spoken, None):
            case ToolMessage() | BaseMessage(content=[*_, {"type": "tool_result"}]):
                return True
        return False

    @cached_property
    def resolver(self) -> Resolver:
        policy, reads_images = self.config.settings.attachments, self.config.model.images
        files = FilesApi(self.api, self.bill)
        return Resolver(files, policy, self.warnings, reads_images=reads_images)

    def follow_up(
        self, request: RequestPlan, reply: ModelReply, problem: ReplyProblem
    ) -> RequestPlan:
        """Extend a request by its reply and what is wrong with that, so that the cache hits."""
        feedback = (*request.feedback, *problem.feedback(reply, self.result.model))
        longer = read_history([*self.messages, *feedback], self.tools, self.config, Warnings())
        conversation = replace(longer, tools=request.conversation.tools)
        return replace(request, conversation=conversation, feedback=feedback)


@dataclass(frozen=True)
class Answered:
    request: RequestPlan
    body: Body
    reply: ModelReply
    problem: ReplyProblem | None


@dataclass(frozen=True)
class Rejected:
    """The request failed before any reply came, so another request may take its place."""

    request: RequestPlan
    body: Body
    error: DeepSeekError


@dataclass(frozen=True)
class Failed:
    """The request could not be built, or its reply broke off."""

    request: RequestPlan
    error: DeepSeekError


Outcome = Answered | Rejected | Failed
Log = Sequence[Outcome]


def answers(log: Log) -> list[Answered]:
    """Return the outcomes whose reply the caller sees."""
    return [each for each in log if isinstance(each, Answered) and each.request.purpose == "answer"]


def rejections(log: Log) -> list[Rejected]:
    return [each for each in log if isinstance(each, Rejected)]
