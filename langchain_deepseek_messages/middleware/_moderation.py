"""The middleware that keeps a thread going after moderation has refused its input."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    PrivateStateAttr,
)
from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from .._call.moderation import since_last_accepted_reply
from .._support.recent import Recent
from .._support.warn import warn
from ..errors import ContentRefusedError, HistoryWarning
from ._base import ModelCallMiddleware, ModelCalls

_WITHHELD_RESULT = "[This tool result was withheld, because content moderation refused it.]"
_WITHHELD_MESSAGE = "[This message was withheld, because content moderation refused it.]"

# A run that raises cannot write to its state, so the process carries this to the next run.
_refused = Recent[bool](10_000)


class _ModerationState(AgentState[Any]):
    # The ids of the unanswered messages: those of this run's input, and those of failed runs.
    deepseek_new_input: NotRequired[Annotated[list[str], PrivateStateAttr]]
    deepseek_failed_input: NotRequired[Annotated[list[str], PrivateStateAttr]]


class ModerationRecoveryMiddleware(ModelCallMiddleware):
    """Withholds what DeepSeek's moderation refused, so that the thread goes on.

    When a request is refused, the tool results since the last reply are replaced, in the agent's
    state, by a note that says so, and the model is asked once more. A refused user message
    raises `ContentRefusedError`, and is withheld from later turns. Nothing is ever reworded to
    get it past review. List it ahead of `PromptCacheMiddleware`.
    """

    state_schema = _ModerationState

    def before_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        unanswered = [message for message in _unreviewed(state["messages"]) if _is_users(message)]
        seen = {*state.get("deepseek_new_input", ()), *state.get("deepseek_failed_input", ())}
        refused = [m for m in unanswered if m.id in seen and _refused.get(_key(m))]
        return {
            "deepseek_new_input": [message.id for message in unanswered if message.id not in seen],
            "deepseek_failed_input": [message.id for message in unanswered if message.id in seen],
            "messages": _withhold(refused),
        }

    async def abefore_agent(self, state: Any, runtime: Runtime[Any]) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def _call_model(self, request: ModelRequest[Any]) -> ModelCalls:
        try:
            return (yield request)
        except ContentRefusedError as error:
            if not error.message_indexes:  # it was the reply that was refused
                raise
            suspects = _suspects(request)
            if not suspects:
                _remember_new_input(request)
                raise
        notes = {note.id: note for note in _withhold(suspects)}
        messages = [notes.get(message.id, message) for message in request.messages]
        try:
            response = yield request.override(messages=messages)
        except ContentRefusedError as error:
            if error.message_indexes:
                _remember_new_input(request)
            raise
        stored = [notes[m.id] for m in request.state["messages"] if m.id in notes]
        return ExtendedModelResponse(response, Command(update={"messages": stored}))


def _unreviewed(messages: Sequence[AnyMessage]) -> Sequence[AnyMessage]:
    return messages[since_last_accepted_reply(messages) :]


def _is_users(message: AnyMessage) -> bool:
    return isinstance(message, HumanMessage) and message.content != _WITHHELD_MESSAGE


def _suspects(request: ModelRequest[Any]) -> list[AnyMessage]:
    """Return what may be withheld at once: tool results, and the input of runs that failed."""
    failed: Any = request.state.get("deepseek_failed_input", ())
    return [
        message
        for message in _unreviewed(request.messages)
        if message.id and (isinstance(message, ToolMessage) or message.id in failed)
    ]


def _remember_new_input(request: ModelRequest[Any]) -> None:
    new: Any = request.state.get("deepseek_new_input", ())
    for message in _unreviewed(request.state["messages"]):
        if message.id in new:
            _refused.put(_key(message), True)


def _key(message: AnyMessage) -> Hashable:
    return message.id, hash(str(message.content))  # ids that users choose repeat across threads


def _withhold(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    if messages:
        warn(
            f"Moderation refused the input, so {len(messages)} message(s) are withheld.",
            HistoryWarning,
        )
    return [
        message.model_copy(update={"content": _WITHHELD_RESULT, "status": "error"})
        if isinstance(message, ToolMessage)
        else message.model_copy(update={"content": _WITHHELD_MESSAGE})
        for message in messages
    ]
