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
from ...history._replies import MARK_KEY, SUMMARY_COST_KEY, cost_of
from .._base import ModelCallMiddleware, Response, Send
from .compactor import Compactor, Options
from .record import (
    DEEPAGENTS_KEY,
    RECORD_KEY,
    Record,
    View,
    adopt_deepagents_summary,
    read_record,
    read_version_1,
    with_ids,
    write_record,
)
from .summary import INSTRUCTIONS

_IS_COMPACTED = "deepseek_is_compacted"  # in the state that later middleware sees; never stored


class _CompactionState(AgentState[Any]):
    # Holds the last system prompt. It may also hold a version 1 record, which we only read.
    deepseek_compaction: NotRequired[Annotated[Json | None, PrivateStateAttr]]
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
    _announce = False  # for pickles from before it was an argument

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
        saved = read_record(thread)
        record = _current_record(saved, state, thread)
        private = state.get(RECORD_KEY) if isinstance(state.get(RECORD_KEY), dict) else {}
        options = Options(self._trigger, self._keep, self._instructions, self._announce)
        flagged: Any = {**state, _IS_COMPACTED: True}
        compactor = Compactor(
            request.override(state=flagged), send, options, record, private.get("prompt")
        )
        response = yield from compactor.answer()

        metadata: Json = {MARK_KEY: record.mark} if record.mark else {}
        if record != (saved or Record()):
            metadata[RECORD_KEY] = write_record(record, thread, with_ids(request.messages))
        if costs := [cost for each in compactor.summarizer.replies if (cost := cost_of(each))]:
            metadata[SUMMARY_COST_KEY] = costs[0] | {"total": sum(c["total"] for c in costs)}
        response = _with_metadata(response, metadata)

        update: Json = {}
        prompt = compactor.prompts.get(response.result[0].id) if response.result else None
        if prompt != private.get("prompt"):
            update[RECORD_KEY] = {"version": 1, **private, "prompt": prompt}
        if state.get(DEEPAGENTS_KEY):  # it counts messages, so a removal would make it untrue
            update[DEEPAGENTS_KEY] = None
        return ExtendedModelResponse(response, Command(update=update)) if update else response

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return drivers.run(_call_tool(request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return await drivers.arun(_call_tool(request, handler))


def _current_record(
    saved: Record | None, state: Mapping[str, Any], thread: list[BaseMessage]
) -> Record:
    record = replace(saved or read_version_1(state.get(RECORD_KEY), thread) or Record())
    adopt_deepagents_summary(record, state.get(DEEPAGENTS_KEY), thread)
    return record


def _with_metadata(response: ModelResponse[Any], metadata: Json) -> ModelResponse[Any]:
    match response.result:
        case [AIMessage() as reply, *rest] if metadata:
            update = {"response_metadata": reply.response_metadata | metadata}
            return replace(response, result=[reply.model_copy(update=update), *rest])
    return response


def _call_tool(request: ToolCallRequest, handler: Callable[..., Any]) -> Flow[Any]:
    """Show the compacted thread to the two tools of deepagents that give it to a model."""
    name = request.tool_call["name"]
    may_fork = name == "task" and "subagent_type" in request.tool_call["args"]
    if not (may_fork or name == "compact_conversation"):
        return (yield from Invoke(handler, request, async_twin=handler))
    state = request.runtime.state
    thread = with_ids(state["messages"])
    record = _current_record(read_record(thread), state, thread)
    view = View.of(thread, {message.id for message in thread}, record, appends=True)
    # A fork starts a thread of its own, to which these records would not apply.
    shown = {**state, "messages": [*map(_without_record, view.messages)]}
    shown.pop(DEEPAGENTS_KEY, None)
    shown.pop(RECORD_KEY, None)
    request = replace(request, state=shown, runtime=replace(request.runtime, state=shown))
    result = yield from Invoke(handler, request, async_twin=handler)
    match result:
        case Command(update={"_summarization_event": {"cutoff_index": int()} as event}):
            event["cutoff_index"] += len(thread) - len(view.messages)  # it counted in the view
    return result


def _without_record(message: BaseMessage) -> BaseMessage:
    metadata = {key: value for key, value in message.response_metadata.items() if key != RECORD_KEY}
    return message.model_copy(update={"response_metadata": metadata})
