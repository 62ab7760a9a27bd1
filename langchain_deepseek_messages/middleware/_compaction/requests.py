"""Builds compaction's requests, and notes the system prompt that the model really got."""

from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from ..._flow.steps import Flow
from ..._request.system import system_text
from ...history._compacted.record import Id, without_made_up_ids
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
        given: Any = without_made_up_ids(messages, self._request.messages)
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
        if is_summary_request(history) and (last := self._prompt_to_replay(prompt)) is not None:
            system = SystemMessage(last)
        reply = yield from invoke(model, with_prompt(system, history))
        self.prompts[reply.id] = prompt
        return reply

    def _prompt_to_replay(self, prompt: str) -> str | None:
        """Return the last prompt if it differs, unless it was withdrawn before the user's turn."""
        last = self._last_prompt
        if last is None or last == prompt:
            return None
        is_withdrawn = not prompt.startswith(last)
        return None if is_withdrawn and is_users_turn(self._request.state["messages"]) else last
