"""The middleware that lets an agent's thread grow to any length."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
    ToolCallRequest,
)
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.types import Command

from ..._flow import drivers
from ..._flow.steps import Flow, Invoke
from ..._wire.json import Json
from ...errors import InvalidRequestError
from ...history._compacted.earlier_versions import read_version_1
from ...history._compacted.record import RECORD_KEY, Record, with_ids
from ...history._compacted.stored import CopiesInThread, Reading
from ...history._replies import MARK_KEY, SUMMARY_COST_KEY, cost_of
from .._base import ModelCallMiddleware, Response, Send, config_of, first_choice
from .._sealed import Sealed, seal, unseal
from . import deep_agents
from .compactor import Compactor, Dependencies
from .limits import LimitSettings
from .requests import RequestBuilder
from .summary import INSTRUCTIONS, Summarizer
from .window import Meter, Window

_IS_COMPACTED = "deepseek_is_compacted"  # in the state that later middleware sees; never stored


class _CompactionState(AgentState[Any]):
    # Holds the last system prompt. It may also hold a version 1 record, which we only read.
    deepseek_compaction: NotRequired[Sealed]
    _summarization_event: NotRequired[Annotated[Json | None, PrivateStateAttr]]


class CompactionMiddleware(ModelCallMiddleware):
    """Shows the model a summary in place of the older part of a long thread.

    The user's first and latest requests stay word for word, and nothing leaves `messages`. The
    summary is stored in a reply's `response_metadata`, so it goes wherever the messages go.

    Args:
        trigger: Compact when a request would have more tokens than this, counting its prompt,
            tools and reasoning. The default is 80% of the model's context, or less in a small one.
        keep: How many tokens of the newest messages stay as they are. The default is 16% of
            `trigger` if that is given, and otherwise of the context less the room for a reply.
        instructions: What to ask the model, in place of our request for a summary.
        announce: Write an event to LangGraph's `custom` stream when a summary starts and ends.
    """

    state_schema = _CompactionState

    def __init__(
        self,
        trigger: int | None = None,
        keep: int | None = None,
        instructions: str | None = None,
        announce: bool = False,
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
        self._announce = announce

    @property
    def name(self) -> str:
        """The name of a deep agent's own summarization, so that this takes its place."""
        return "SummarizationMiddleware"

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        state: Any = request.state
        if state.get(_IS_COMPACTED):  # a deep agent can have the profile's and the user's own
            return (yield from send(request))
        thread = with_ids(state["messages"])
        copies = CopiesInThread(thread)
        reading = copies.read()
        flagged: Any = {**state, _IS_COMPACTED: True}
        compactor = self._compactor(
            request.override(state=flagged), send, thread, _current_record(reading, state, thread)
        )
        response = yield from compactor.answer()

        record = compactor.window.record
        metadata = _cost_of_summaries(compactor.dependencies.summarizer.replies)
        if record.mark:
            metadata[MARK_KEY] = record.mark
        if reading.is_outdated or record != reading.record:
            metadata[RECORD_KEY] = copies.write(record)
        response = _with_metadata(response, metadata)

        # Only a request for a summary needs the prompt, so a short thread does not store it.
        prompts = compactor.dependencies.requests.prompts if compactor.is_near_trigger else {}
        prompt = prompts.get(response.result[0].id) if response.result else None
        update = _state_update(state, prompt)
        return ExtendedModelResponse(response, Command(update=update)) if update else response

    def _compactor(
        self, request: ModelRequest[Any], send: Send, thread: list[BaseMessage], record: Record
    ) -> Compactor:
        model = first_choice(request.model)
        config = config_of(model, request.model_settings)
        profile = getattr(model, "profile", None) or {}
        meter = Meter(request, config)
        last_prompt = _private(request.state).get("prompt")
        dependencies = Dependencies(
            settings=LimitSettings(self._trigger, self._keep, config, profile),
            requests=RequestBuilder(request, last_prompt, is_ours=config is not None),
            send=send,
            summarizer=Summarizer(send, self._instructions, meter.text),
            announce=request.runtime.stream_writer if self._announce else lambda _: None,
            thread_length=len(thread),
        )
        appends = config is None or config.settings.system_updates != "replace"
        own = {message.id for message in thread}
        window = Window(with_ids(request.messages), own, replace(record, appends=appends), meter)
        return Compactor(window, dependencies)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return drivers.run(_call_tool(request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return await drivers.arun(_call_tool(request, handler))


def _private(state: Mapping[str, Any]) -> Json:
    stored = unseal(state.get(RECORD_KEY))
    return stored if isinstance(stored, dict) else {}


def _current_record(
    reading: Reading, state: Mapping[str, Any], thread: list[BaseMessage]
) -> Record:
    record = reading.record
    if reading.carrier is None:
        record = read_version_1(_private(state), thread) or record
    return deep_agents.adopt_summary(record, state.get(deep_agents.EVENT_KEY), thread)


def _cost_of_summaries(replies: list[BaseMessage]) -> Json:
    costs = [cost for reply in replies if (cost := cost_of(reply))]
    total = sum(cost["total"] for cost in costs)
    return {SUMMARY_COST_KEY: costs[0] | {"total": total}} if costs else {}


def _with_metadata(response: ModelResponse[Any], metadata: Json) -> ModelResponse[Any]:
    match response.result:
        case [AIMessage() as reply, *rest] if metadata:
            update = {"response_metadata": reply.response_metadata | metadata}
            return replace(response, result=[reply.model_copy(update=update), *rest])
    return response


def _state_update(state: Mapping[str, Any], prompt: str | None) -> Json:
    update: Json = {}
    private = _private(state)
    if prompt != private.get("prompt"):
        update[RECORD_KEY] = seal({"version": 1, **private, "prompt": prompt})
    if state.get(deep_agents.EVENT_KEY):  # it counts messages, so a removal would make it untrue
        update[deep_agents.EVENT_KEY] = None
    return update


def _call_tool(request: ToolCallRequest, handler: Callable[..., Any]) -> Flow[Any]:
    if not deep_agents.reads_thread(request.tool_call):
        return (yield from Invoke(handler, request, async_twin=handler))
    state = request.runtime.state
    thread = with_ids(state["messages"])
    record = _current_record(CopiesInThread(thread).read(), state, thread)
    return (yield from deep_agents.call_with_view(request, handler, thread, record))
