"""The middleware that keeps a thread going after moderation has refused its input."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, ToolMessage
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

_WITHHELD_RESULT = "[This tool result was withheld, because content moderation refused it.]"
_WITHHELD_MESSAGE = "[This message was withheld, because content moderation refused it.]"
_MAX_TRIED_SINGLY = 3

_Notes = dict[str | None, AnyMessage]  # by the id of the message that each replaces


class _ModerationState(AgentState[Any]):
    # The ids of the unanswered messages: those of this run's input, and those of failed runs.
    deepseek_new_input: NotRequired[Annotated[list[str], PrivateStateAttr]]
    deepseek_failed_input: NotRequired[Annotated[list[str], PrivateStateAttr]]


class ModerationRecoveryMiddleware(ModelCallMiddleware):
    """Withholds what DeepSeek's moderation refused, so that the thread goes on.

    When a request is refused, the model is asked again with a note in place of the tool results
    since the last reply and, if that is not enough, of that reply. A refused user message raises
    `ContentRefusedError`, and is withheld from later turns. The agent's state changes only once
    a request with the notes is accepted. Nothing is ever reworded to get it past review.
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
            notes = {message.id: _note(message) for message in withheld}
            try:
                response = yield from send(_with_notes(request, notes))
            except ContentRefusedError as error:
                if not error.message_indexes:  # it was the reply that was refused
                    raise
                if not withheld:
                    attempts = _attempts(request, failed)
                if not attempts:
                    self._refused.put(_key(request, request.messages), True)
                    raise
            else:
                return _storing(notes, request, response)

    def _is_known_refused(self, request: ModelRequest[Any], failed: list[AnyMessage]) -> bool:
        """Return True if this request only extends one that was refused, so it would fail too."""
        if not failed:
            return False
        end = request.messages.index(failed[-1]) + 1
        return bool(self._refused.get(_key(request, request.messages[:end])))


def _unreviewed(messages: Sequence[AnyMessage]) -> Sequence[AnyMessage]:
    return messages[since_last_accepted_reply(messages) :]


def _is_users(message: AnyMessage) -> bool:
    return standardize(message, 0)[0] == "human" and message.content != _WITHHELD_MESSAGE


def _failed_input(request: ModelRequest[Any]) -> list[AnyMessage]:
    ids: Any = request.state.get("deepseek_failed_input")
    return (
        [message for message in _unreviewed(request.messages) if message.id in ids] if ids else []
    )


def _attempts(request: ModelRequest[Any], failed: list[AnyMessage]) -> list[list[AnyMessage]]:
    """Return the sets of messages to withhold in turn, so that as little as possible is lost."""
    start = since_last_accepted_reply(request.messages)
    results: list[AnyMessage] = [
        message
        for message in request.messages[start:]
        if message.id and isinstance(message, ToolMessage)
    ]
    attempts = [results] if results else []
    if 1 < len(failed) <= _MAX_TRIED_SINGLY:
        attempts += [[*results, message] for message in reversed(failed)]
    if failed:
        attempts.append([*results, *failed])
    # The last reply has not yet passed review as input. It is the least likely cause, so is last.
    reply = request.messages[start - 1] if start else None
    if attempts and reply and reply.id and reply.content != _WITHHELD_MESSAGE:
        attempts.append([reply, *results])
        if failed:
            attempts.append([reply, *results, *failed])
    return attempts


def _key(request: ModelRequest[Any], messages: Sequence[AnyMessage]) -> Hashable:
    """Identify the whole request, since a change to any part of it might get it accepted."""
    said = [(message.id, str(message.content)) for message in messages]
    return hash((request.system_prompt, str(request.tools), *said))


def _note(message: AnyMessage) -> AnyMessage:
    fields: dict[str, Any] = {"content": _WITHHELD_MESSAGE}
    if isinstance(message, ToolMessage):
        fields = {"content": _WITHHELD_RESULT, "status": "error"}
    elif isinstance(message, AIMessage):  # its calls stay, for their results to answer
        fields["additional_kwargs"] = {}
        fields["tool_calls"] = [{**call, "args": {}} for call in message.tool_calls]
        fields["invalid_tool_calls"] = [
            {**call, "args": "", "error": None} for call in message.invalid_tool_calls
        ]
    return message.model_copy(update=fields)


def _with_notes(request: ModelRequest[Any], notes: _Notes) -> ModelRequest[Any]:
    if not notes:
        return request
    return request.override(messages=[notes.get(m.id, m) for m in request.messages])


def _storing(notes: _Notes, request: ModelRequest[Any], response: ModelResponse[Any]) -> Response:
    if not notes:
        return response
    warn(f"Moderation refused the input, so {len(notes)} message(s) are withheld.", HistoryWarning)
    stored = [notes[message.id] for message in request.state["messages"] if message.id in notes]
    return ExtendedModelResponse(response, Command(update={"messages": stored}))
