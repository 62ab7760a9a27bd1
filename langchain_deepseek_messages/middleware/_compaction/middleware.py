"""The middleware that lets an agent's thread grow to any length."""

from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage
from langgraph.types import Command

from ..._flow.steps import Flow
from ..._wire.json import Json
from ...errors import InvalidRequestError
from ...history._replies import COMPACTION_KEY
from .._base import ModelCallMiddleware, Response, Send
from .compactor import Compactor, Limits, limits_for
from .record import Record, read_record
from .summary import INSTRUCTIONS

_STATE_KEY = "deepseek_compaction"


class _CompactionState(AgentState[Any]):
    deepseek_compaction: NotRequired[Annotated[Json | None, PrivateStateAttr]]


class CompactionMiddleware(ModelCallMiddleware):
    """Shows the model a summary in place of the older part of a long thread.

    The user's first and latest requests stay word for word, and nothing leaves `messages`. The
    summary is asked for at the end of the thread's own request, so most of that is a cache hit.

    Args:
        trigger: Compact when a request would have more tokens than this, with its prompt, tools
            and reasoning. The default is 80% of the model's context, or less in a small one.
        keep: How many tokens of the newest messages stay as they are. The default is 16% of
            `trigger`, if that is given, or else of the context.
        instructions: What to ask the model, in place of our request for a summary.
    """

    state_schema = _CompactionState

    def __init__(
        self, trigger: int | None = None, keep: int | None = None, instructions: str | None = None
    ) -> None:
        for name, size, least in (("trigger", trigger, 1), ("keep", keep, 0)):
            if size is not None and (type(size) is not int or size < least):
                raise InvalidRequestError(f"{name} must be a number of tokens, {least} or more.")
        if trigger and keep and keep >= trigger:
            raise InvalidRequestError("keep must be less than trigger.")
        if instructions is not None and not instructions.strip():
            raise InvalidRequestError("instructions must not be empty.")
        self._trigger = trigger
        self._keep = keep
        self._instructions = instructions or INSTRUCTIONS

    @property
    def name(self) -> str:
        """Takes the place of a deep agent's own summarization, which deepagents finds by name."""
        return "SummarizationMiddleware"

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        stored = request.state.get(_STATE_KEY)
        record = read_record(stored, request.state["messages"])
        compactor = Compactor(request, send, record, self._instructions)
        limits = limits_for(compactor.context, compactor.config, self._trigger, self._keep)
        size = compactor.measure()
        try:
            if size > limits.trigger:
                yield from compactor.compact(size, limits)
            response = yield from send(compactor.request())
        except ContextOverflowError as error:
            mark, size, record.retry_at = record.mark, compactor.estimate(), 0
            yield from compactor.compact(size, self._after_overflow(error, size, compactor))
            if record.mark == mark:
                raise
            response = yield from send(compactor.request())
        is_near = size > limits.trigger / 2 and response.result
        record.prompt = compactor.prompts.get(response.result[0].id) if is_near else None
        response = _marked(response, record.mark)
        if record.model_dump() == (stored or Record().model_dump()):
            return response
        return ExtendedModelResponse(response, Command(update={_STATE_KEY: record.model_dump()}))

    def _after_overflow(self, error: Exception, estimate: int, compactor: Compactor) -> Limits:
        """Return limits by which the request is too large, as it has proved to be."""
        context = getattr(error, "limit", None) or estimate
        counted = getattr(error, "input_tokens", None) or estimate
        limits = limits_for(context, compactor.config, self._trigger, self._keep)
        scale = min(1, estimate / counted)  # from the service's tokens to those of our estimate
        trigger = min(int(limits.trigger * scale), estimate - 1)
        return Limits(trigger, int(limits.keep * scale), int(limits.room * scale), min_saving=1)


def _marked(response: ModelResponse[Any], mark: str | None) -> ModelResponse[Any]:
    """Note on the reply which view of the thread it answered."""
    if mark is None:
        return response
    result = [
        each.model_copy(
            update={"response_metadata": each.response_metadata | {COMPACTION_KEY: mark}}
        )
        if isinstance(each, AIMessage)
        else each
        for each in response.result
    ]
    return replace(response, result=result)
