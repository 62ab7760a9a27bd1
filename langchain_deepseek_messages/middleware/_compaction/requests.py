"""Builds compaction's requests, and notes the system prompt that the model really got."""

from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from ..._flow.steps import Flow
from ..._request.system import system_text
from ...history._compacted.record import Id
from .._base import InvokeModel, Model, intercept, is_users_turn, with_prompt
from .summary import is_summary_request


class RequestBuilder:
    """Makes the agent's request again, with other messages."""

    def __init__(
        self, request: ModelRequest[Any], last_prompt: str | None, *, is_ours: bool
    ) -> None:
        self._request = request
        self._last_prompt = last_prompt
        self._is_ours = is_ours
        self.prompts: dict[Id, str] = {}
        """The system prompt that was sent, by its reply's id."""

    def with_messages(self, messages: list[BaseMessage]) -> ModelRequest[Any]:
        # Later middleware must not take an id that we made up for one that the state has.
        real = {None, *(message.id for message in self._request.messages)}
        given: Any = [m if m.id in real else m.model_copy(update={"id": None}) for m in messages]
        request = self._request.override(messages=given)
        return intercept(request, self._track_prompt) if self._is_ours else request

    def _track_prompt(
        self,
        invoke: InvokeModel,
        model: Model,
        system: SystemMessage | None,
        history: list[BaseMessage],
    ) -> Flow[AIMessage]:
        """Note the prompt, and ask for a summary under the last one, which the cache holds."""
        prompt = system_text(system.content, 0) if system else ""
        last = self._last_prompt
        if last is not None and last != prompt and is_summary_request(history):
            is_withdrawn = is_users_turn(self._request.state["messages"]) and (
                not prompt.startswith(last)
            )
            system = system if is_withdrawn else SystemMessage(last)
        reply = yield from invoke(model, with_prompt(system, history))
        self.prompts[reply.id] = prompt
        return reply
