"""The middleware that keeps a thread going after moderation has refused its input."""

from collections.abc import Hashable, Sequence
from itertools import chain, combinations
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    RemoveMessage,
    ToolMessage,
    message_to_dict,
)
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.runtime import Runtime
from langgraph.types import Command

from .._call.conclude import since_last_accepted_reply
from .._flow.steps import Flow
from .._request.messages import standardize
from .._support.forking import cached_property
from .._support.lru import LruCache
from .._support.reporting import warn
from ..errors import ContentRefusedError, HistoryWarning
from ._base import ModelCallMiddleware, Response, Send

_ORIGINAL_KEY = "deepseek_withheld"  # in a placeholder's `response_metadata`; a stored format
_WITHHELD_MESSAGE = "[This message was withheld, because content moderation refused it.]"
_WITHHELD_RESULTS = {  # by the result's status
    "success": (
        "[The tool ran, and there is no need to repeat the call. Its result was withheld, because "
        "content moderation refused it.]"
    ),
    "error": "[The tool's error message was withheld, because content moderation refused it.]",
}
_MAX_TRIED_SINGLY = 8
_MAX_TOOLS_TRIED = 4

_Suspects = list[AnyMessage]


class _ModerationState(AgentState[Any]):
    # The ids of the unanswered messages: those of this run's input, and those of failed runs.
    deepseek_new_input: NotRequired[Annotated[list[str], PrivateStateAttr]]
    deepseek_failed_input: NotRequired[Annotated[list[str], PrivateStateAttr]]


class ModerationRecoveryMiddleware(ModelCallMiddleware):
    """Withholds what DeepSeek's moderation refused, so that the thread goes on.

    When a request is refused, the model is asked again with placeholders for as few messages as
    possible, in at most 20 requests. A refused user message raises `ContentRefusedError`, and is
    withheld from later turns. Once a request is accepted, its placeholders go into the agent's
    state, each with its original in `response_metadata["deepseek_withheld"]`. Nothing is ever
    reworded to get it past review.
    """

    state_schema = _ModerationState

    @cached_property
    def _refused(self) -> LruCache[bool]:
        """Refused requests. They are kept in memory, since a run that raises writes no state."""
        return LruCache(10_000, seconds=86_400)

    def before_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        update = {}
        messages = state["messages"]
        if any(message.id is None for message in _unreviewed(messages)):
            # A deep agent gives a string no id, and only a message with one can be replaced.
            messages = add_messages([], [message.model_copy() for message in messages])
            update["messages"] = [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]
        unanswered = [message for message in _unreviewed(messages) if _is_users(message)]
        seen = {*state.get("deepseek_new_input", ()), *state.get("deepseek_failed_input", ())}
        return {
            **update,
            "deepseek_new_input": [message.id for message in unanswered if message.id not in seen],
            "deepseek_failed_input": [message.id for message in unanswered if message.id in seen],
        }

    async def abefore_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def _call_model(self, request: ModelRequest[Any], send: Send) -> Flow[Response]:
        failed = _failed_input(request)
        attempts = _attempts(request, failed) if self._is_known_refused(request, failed) else [[]]
        while True:
            withheld = attempts.pop(0)
            try:
                response = yield from send(_withholding(withheld, request))
            except ContentRefusedError as error:
                if not error.message_indexes:  # it was the reply that was refused
                    raise
                if not withheld:
                    attempts = _attempts(request, failed)
                if not attempts:
                    self._refused.put(_key(request, request.messages), True)
                    raise
            else:
                return _storing(withheld, request, response)

    def _is_known_refused(self, request: ModelRequest[Any], failed: list[AnyMessage]) -> bool:
        """Return True if this request only extends one that was refused, so it would fail too."""
        if not failed:
            return False
        end = request.messages.index(failed[-1]) + 1
        return bool(self._refused.get(_key(request, request.messages[:end])))


def _unreviewed(messages: Sequence[AnyMessage]) -> Sequence[AnyMessage]:
    return messages[since_last_accepted_reply(messages) :]


def _is_users(message: AnyMessage) -> bool:
    return standardize(message, 0)[0] == "human" and not _is_withheld(message)


def _is_withheld(message: AnyMessage) -> bool:
    return message.content in (_WITHHELD_MESSAGE, *_WITHHELD_RESULTS.values())


def _failed_input(request: ModelRequest[Any]) -> list[AnyMessage]:
    ids: Any = request.state.get("deepseek_failed_input")
    return (
        [message for message in _unreviewed(request.messages) if message.id in ids] if ids else []
    )


def _attempts(request: ModelRequest[Any], failed: _Suspects) -> list[_Suspects]:
    """Return the sets of messages to withhold in turn. None comes before a set that it contains."""
    start = since_last_accepted_reply(request.messages)
    results = _replaceable([m for m in request.messages[start:] if isinstance(m, ToolMessage)])
    if not (results or failed):
        return []
    results.sort(key=lambda result: -len(str(result.content)))  # the likeliest cause first
    singly = [[message] for message in [*results, *reversed(failed)]]
    by_tool: dict[str | None, _Suspects] = {}
    for result in results:
        by_tool.setdefault(result.name, []).append(result)
    # The last reply has not yet passed review as input. It is the least likely cause, so is last.
    kinds = [results, failed, _replaceable(request.messages[start - 1 : start])]
    together = [[*chain(*chosen)] for size in (1, 2, 3) for chosen in combinations(kinds, size)]
    attempts = [*singly[:_MAX_TRIED_SINGLY], *[*by_tool.values()][:_MAX_TOOLS_TRIED], *together]
    distinct = {frozenset(message.id for message in each): each for each in attempts if each}
    return list(distinct.values())


def _replaceable(messages: Sequence[AnyMessage]) -> _Suspects:
    return [message for message in messages if message.id and not _is_withheld(message)]


def _key(request: ModelRequest[Any], messages: Sequence[AnyMessage]) -> Hashable:
    """Identify the whole request, since a change to any part of it might get it accepted."""
    said = [(message.id, str(message.content)) for message in messages]
    return hash((request.system_prompt, str(request.tools), *said))


def _placeholder(message: AnyMessage) -> AnyMessage:
    """The note goes in `content`, since summarizers and other providers read that too."""
    fields: dict[str, Any] = {"content": _WITHHELD_MESSAGE}
    if isinstance(message, ToolMessage):
        fields["content"] = _WITHHELD_RESULTS[message.status]
    elif isinstance(message, AIMessage):  # its calls stay, for their results to answer
        fields["additional_kwargs"] = {}
        fields["tool_calls"] = [{**call, "args": {}} for call in message.tool_calls]
        fields["invalid_tool_calls"] = [
            {**call, "args": "", "error": None} for call in message.invalid_tool_calls
        ]
    return message.model_copy(update=fields)


def _withholding(withheld: _Suspects, request: ModelRequest[Any]) -> ModelRequest[Any]:
    if not withheld:
        return request
    placeholders = {message.id: _placeholder(message) for message in withheld}
    return request.override(messages=[placeholders.get(m.id, m) for m in request.messages])


def _storing(
    withheld: _Suspects, request: ModelRequest[Any], response: ModelResponse[Any]
) -> Response:
    if not withheld:
        return response
    ids = {message.id for message in withheld}
    warn(f"Moderation refused the input, so {len(ids)} message(s) are withheld.", HistoryWarning)
    # The originals are the state's: earlier middleware may have cut or edited the request's.
    stored = [_with_original(each) for each in request.state["messages"] if each.id in ids]
    return ExtendedModelResponse(response, Command(update={"messages": stored}))


def _with_original(message: AnyMessage) -> AnyMessage:
    record = {"version": 1, "message": message_to_dict(message)}
    metadata = {**message.response_metadata, _ORIGINAL_KEY: record}
    return _placeholder(message).model_copy(update={"response_metadata": metadata})
