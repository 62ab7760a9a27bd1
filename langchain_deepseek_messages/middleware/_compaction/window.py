"""What one request would show of a thread, and its size.

Sizes are in tokens. They are our estimates, except where the service has counted a request.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import BaseMessage

from ..._config.call_config import CallConfig
from ..._request.fingerprint import read_fingerprint
from ..._support.forking import cached_property
from ...chat_models import ChatDeepSeekMessages
from ...history._compacted.record import Id, Record, Summary
from ...history._compacted.view import View
from ...history._replies import compaction_mark, used_web_tools
from ...history._rounds import is_system, parts_counter
from .._base import first_choice, with_prompt
from .summary import answer_tools


class Meter:
    """Estimates the size of a request's parts."""

    def __init__(self, request: ModelRequest[Any], config: CallConfig | None) -> None:
        self._request = request
        self._config = config
        # Other providers' counters may go to the network.
        self._counter = first_choice(request.model) if config else ChatDeepSeekMessages()
        self.text: Callable[[str], int] = self._counter.get_num_tokens
        self.messages = parts_counter(self._counter.get_num_tokens_from_messages)

    def request(self, messages: list[BaseMessage]) -> int:
        """Count these messages with the agent's prompt and tools."""
        tools = [*self._request.tools, *answer_tools(self._request)] if self._config else []
        return self._with_prompt(messages, tools)

    def repeated_prompt(self, messages: list[BaseMessage]) -> int:
        """Count what a system message after these brings along: the prompt so far."""
        if not (self._config and self._config.system_in_history):
            return 0
        return self._with_prompt([message for message in messages if is_system(message)], [])

    def _with_prompt(self, messages: list[BaseMessage], tools: list[Any]) -> int:
        system = self._config.system if self._config else None  # which middleware may have set
        counter = self._counter.bind(system=system) if system else self._counter
        prompted = with_prompt(self._request.system_message, messages)
        size: int = counter.get_num_tokens_from_messages(prompted, tools)
        return size


@dataclass(frozen=True)
class Window:
    """A request's messages under one record."""

    messages: list[BaseMessage]
    own: set[Id]
    """The ids of the thread's messages. Any others were added by other middleware."""
    record: Record
    meter: Meter

    @cached_property
    def view(self) -> View:
        return View.of(self.messages, self.own, self.record)

    def with_view(self, **changes: Any) -> "Window":
        return replace(self, record=self.record.with_view(**changes))

    def measure(self) -> int:
        """Return the size of the request: what the service last counted, and what came since."""
        messages = self.view.messages
        for position in reversed(range(len(messages))):
            reply = messages[position]
            fingerprint = read_fingerprint(reply.response_metadata)
            if fingerprint and compaction_mark(reply) != self.record.mark:
                break
            # Unlike `usage_metadata`, this count is of the call's first request alone.
            counted = fingerprint.get("input_tokens") if fingerprint else None
            if counted and not used_web_tools(reply):
                since = messages[position:]
                if any(map(is_system, since)):
                    counted += self.meter.repeated_prompt(messages[:position])
                return counted + self.meter.messages(since)
        return self.estimate()

    def estimate(self) -> int:
        rounds = self.view.rounds
        if any(is_system(message) for round in rounds for message in round):
            return self.meter.request(self.view.messages)  # the prompt may be in it many times
        return self.head_size + self.size_of(range(len(rounds)))

    @cached_property
    def head_size(self) -> int:
        """All but the rounds that are kept: the prompt, tools, requests and summary."""
        return self.meter.request(self.view.head)

    def size_of(self, rounds: Iterable[int]) -> int:
        """Return the size of the view's rounds with these indexes."""
        total = 0
        for index in rounds:
            if index not in self._round_sizes:
                self._round_sizes[index] = self.meter.messages(self.view.rounds[index])
            total += self._round_sizes[index]
        return total

    @cached_property
    def _round_sizes(self) -> dict[int, int]:
        return {}

    def saving(self, summary: Summary) -> int:
        """Return how much smaller the request would be with this summary."""
        view = View.of(self.messages, self.own, replace(self.record, summary=summary))
        replaced = self.size_of(range(len(self.view.rounds) - len(view.rounds)))
        return replaced + self.meter.messages(self.view.head) - self.meter.messages(view.head)
