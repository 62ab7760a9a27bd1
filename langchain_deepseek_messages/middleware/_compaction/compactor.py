"""Measures one thread, and decides what to cut and what to summarize."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from ..._config.call_config import CallConfig
from ..._flow.steps import Flow
from ..._request.fingerprint import read_fingerprint
from ..._request.system import system_text
from ..._support.warn import warn
from ...chat_models import ChatDeepSeekMessages
from ...errors import HistoryWarning
from ...history._replies import compaction_mark, used_web_tools
from ...history._rounds import (
    Round,
    cuts_to_fit,
    cuts_to_save,
    flatten,
    is_request,
    kind_of,
    said_by_user,
    warn_of_cut,
    with_cuts,
)
from .._base import (
    InvokeModel,
    Model,
    Send,
    config_of,
    first_choice,
    intercept,
    with_prompt,
)
from .record import Record, Summary, View, digest, with_ids
from .summary import SummaryError, answer_tools, is_summary_request, request_summary

_TRIGGER_SHARE = 0.8
_KEEP_SHARE = 0.16
_HEADROOM = 65_536
_MIN_OUTPUT = 8192  # the least to which the model shrinks its default `max_tokens`
_UNKNOWN_CONTEXT = 131_072
_FIRST_PAUSE = 8  # messages after a failed summary; each further failure doubles it
_MAX_UNCACHED_SHARE = 0.1  # of a summary request


@dataclass(frozen=True)
class Limits:
    """All in tokens."""

    trigger: int
    keep: int
    room: int
    """The most of the thread that a summary request can hold."""
    min_saving: int
    """A summary that cannot save this much is not worth the cache miss."""


def limits_for(
    context: int, config: CallConfig | None, trigger: int | None, keep: int | None
) -> Limits:
    usable = max(context - _output(context, config), context // 8)
    room = usable * 9 // 10
    default = min(int(context * _TRIGGER_SHARE), usable - min(_HEADROOM, usable // 4))
    keep = int(min(trigger or usable, usable) * _KEEP_SHARE) if keep is None else keep
    trigger = min(trigger or default, room)
    return Limits(trigger, keep if keep < trigger else trigger // 2, room, trigger // 10)


def _output(context: int, config: CallConfig | None) -> int:
    """Return the room to leave for the reply."""
    share = max(context // 4, _MIN_OUTPUT)
    return share if config is None else config.settings.max_tokens or min(config.max_tokens, share)


class Compactor:
    """Shortens a request's thread, and writes down how in the record."""

    def __init__(
        self, request: ModelRequest[Any], send: Send, record: Record, instructions: str
    ) -> None:
        self._request = request
        self._send = send
        self._record = record
        self._instructions = instructions
        self._model = first_choice(request.model)
        self.config = config_of(self._model, request.model_settings)
        # Other providers' counters may go to the network.
        self._counter = self._model if self.config else ChatDeepSeekMessages()
        self._messages = with_ids(request.messages)
        self._thread_ids = {message.id for message in with_ids(request.state["messages"])}
        self._view = self._read_view()
        self._sizes: dict[int, int] = {}  # of the rounds that have been counted
        self.prompts: dict[str | None, str] = {}
        """The system prompt that the model was really sent, by the id of its reply."""

    @property
    def context(self) -> int:
        profile = getattr(self._model, "profile", None) or {}
        known = self.config and self.config.model.context_window
        return profile.get("max_input_tokens") or known or _UNKNOWN_CONTEXT

    def request(self) -> ModelRequest[Any]:
        """Return the request for the thread as it now is."""
        return self._with(self._view.messages(self._summary))

    def _with(self, messages: list[BaseMessage]) -> ModelRequest[Any]:
        # Later middleware must not take an id that we made up for one that the state has.
        real = {None, *(message.id for message in self._request.messages)}
        given: Any = [m if m.id in real else m.model_copy(update={"id": None}) for m in messages]
        request = self._request.override(messages=given)
        return intercept(request, self._track_prompt) if self.config else request

    def measure(self) -> int:
        """Return the size of the request: what the service last counted, and what came since."""
        messages, mark = self._view.messages(self._summary), self._record.mark
        for position, message in reversed(list(enumerate(messages))):
            fingerprint = read_fingerprint(message.response_metadata)
            if fingerprint and compaction_mark(message) != mark:
                break
            # Unlike `usage_metadata`, this count is of the call's first request alone.
            counted = fingerprint and fingerprint.get("input_tokens")
            if counted and not used_web_tools(message):
                return counted + self._count(messages[position:])
        return self.estimate()

    def estimate(self) -> int:
        return self._head_size() + self._size(range(self._start, len(self._view.rounds)))

    def compact(self, size: int, limits: Limits) -> Flow[None]:
        """Bring a request of this size under the trigger, as far as that can be done."""
        if self._cut_unanswerable(limits):
            size = self.estimate()
        size -= self._cut_results(size, limits)
        # It takes more than one summary only if the thread is larger than the context.
        while size > limits.trigger and self._message_count >= self._record.retry_at:
            try:
                saved = yield from self._summarize(size, limits)
            except SummaryError as problem:
                warn(f"The summary {problem}, so the thread is not compacted.", HistoryWarning)
                pause = _FIRST_PAUSE * 2**self._record.failures
                self._record.retry_at = self._message_count + pause
                self._record.failures += 1
                return
            if not saved:
                return
            size -= saved

    def _cut_unanswerable(self, limits: Limits) -> bool:
        """Make each round fit beside the head, or it could be neither sent nor summarized."""
        mark, head_size = self._record.mark, self._head_size()
        for round in self._view.rounds[self._start :] or [[]]:
            said = [each for each in round if kind_of(each) != "tool"]  # results are cut later
            if (excess := head_size + self._count(said) - limits.room) > 0:
                self._cut_requests(self._view.head(self._summary) + said, excess, limits)
                head_size = self._head_size()
        return self._record.mark != mark

    def _cut_requests(self, messages: list[BaseMessage], excess: int, limits: Limits) -> None:
        """Cut the largest of the user's messages among these, but never the thread's last."""
        last = self._view.latest_request[-1:]
        earlier = [
            m for m in said_by_user(messages) if m.id in self._thread_ids and m.id not in last
        ]
        characters = limits.room // max(10, len(earlier))
        chosen = cuts_to_save(earlier, excess, characters, self._count)
        self._add_cuts({str(message.id): characters for message in chosen})

    def _cut_results(self, size: int, limits: Limits) -> int:
        """Cut the results that are too large to keep, and return the tokens that this saves."""
        half_the_room = (limits.room - self._head_size()) // 2
        largest = min(max(limits.keep, limits.trigger // 2), half_the_room)
        saved = 0
        for index in reversed(range(self._start, len(self._view.rounds))):
            if self._size([index]) > largest:
                saved += self._cut(index, largest // 2)
            if size - saved <= limits.room:
                break  # older results are in the cache, and an edit would lose it
            largest = half_the_room
        return saved

    def _cut(self, index: int, tokens: int) -> int:
        round, before = self._view.rounds[index], self._size([index])
        cuts = cuts_to_fit(round, tokens, self._count)
        self._add_cuts({id: cut for place, cut in cuts.items() if (id := round[place].id)})
        return before - self._size([index])

    def _add_cuts(self, cuts: dict[str, int]) -> None:
        if cuts:
            warn_of_cut()
            self._record.cuts |= cuts
            self._view, self._sizes = self._read_view(), {}

    def _summarize(self, size: int, limits: Limits) -> Flow[int]:
        """Replace the oldest rounds by a summary, and return the tokens that this saves."""
        shown = self._rounds_to_show(size, limits)
        kept = min(self._start + len(shown), self._start_of_tail(limits))
        ids = [round[0].id for round in self._view.rounds[self._start + 1 : kept + 1]]
        kept_from = next((id for id in reversed(ids) if id in self._thread_ids), None)
        if kept_from is None:
            return 0
        summary = Summary(
            text=self._summary.text if self._summary else "",  # as a guess at its length
            kept_from=kept_from,
            pinned=self._view.latest_request,
            message_count=self._message_count,
            digest="",
        )
        if self._saving(summary) < limits.min_saving:
            return 0
        request = self._with(self._view.head(self._summary) + flatten(shown))
        summary.text = yield from request_summary(request, self._send, self._instructions)
        if (saved := self._saving(summary)) <= 0:
            raise SummaryError("was no shorter than what it would replace")
        self._adopt(summary)
        return saved

    def _adopt(self, summary: Summary) -> None:
        summary.digest = digest(self._request.state["messages"])
        self._record.summaries = [summary, *self._record.summaries[:1]]
        self._record.failures = self._record.retry_at = 0
        kept = {message.id for message in self._view.messages(summary)}
        self._record.cuts = {id: cut for id, cut in self._record.cuts.items() if id in kept}

    def _rounds_to_show(self, size: int, limits: Limits) -> list[Round]:
        """Return the rounds of the summary request: as many as fit, from the oldest."""
        rounds = self._view.rounds[self._start :]
        if rounds and (newest := self._count(rounds[-1])) > size * _MAX_UNCACHED_SHARE:
            rounds[-1] = self._abridged(rounds[-1])
            size -= newest - self._count(rounds[-1])
        while rounds and size > limits.room:
            size -= self._count(rounds.pop())
        return rounds

    def _abridged(self, newest: Round) -> Round:
        """Leave out what the cache lacks. The round is kept, so it would be paid for twice."""
        return [] if is_request(newest) else with_cuts(newest, cuts_to_fit(newest, 0, self._count))

    def _start_of_tail(self, limits: Limits) -> int:
        """Return the first of the rounds that fit in `keep`. The newest always stays."""
        left = min(limits.keep, (limits.room - self._head_size()) // 2)
        last = len(self._view.rounds) - 1
        for index in range(last, self._start - 1, -1):
            left -= self._size([index])
            if left < 0:
                return min(index + 1, last)
        return self._start

    def _saving(self, summary: Summary) -> int:
        replaced = self._size(range(self._start, self._view.start(summary)))
        before, after = (self._count(self._view.head(each)) for each in (self._summary, summary))
        return replaced + before - after

    def _track_prompt(
        self,
        invoke: InvokeModel,
        model: Model,
        system: SystemMessage | None,
        history: list[BaseMessage],
    ) -> Flow[AIMessage]:
        """Note the prompt, and ask for a summary under the last one, which the cache holds."""
        prompt = system_text(system.content, 0) if system else ""
        if self._record.prompt not in (None, prompt) and is_summary_request(history):
            system = SystemMessage(self._record.prompt)
        reply = yield from invoke(model, with_prompt(system, history))
        self.prompts[reply.id] = prompt
        return reply

    def _read_view(self) -> View:
        appends = self.config is None or self.config.settings.system_updates == "append"
        return View.of(self._messages, self._thread_ids, self._record.cuts, appends=appends)

    @property
    def _summary(self) -> Summary | None:
        return next(iter(self._record.summaries), None)

    @property
    def _start(self) -> int:
        return self._view.start(self._summary)

    @property
    def _message_count(self) -> int:
        return len(self._request.state["messages"])

    def _head_size(self) -> int:
        """Count all but the rounds that are kept: the prompt, tools, requests and summary."""
        head = with_prompt(self._request.system_message, self._view.head(self._summary))
        tools = [*self._request.tools, *answer_tools(self._request)] if self.config else None
        return self._counter.get_num_tokens_from_messages(head, tools)

    def _size(self, indexes: Sequence[int]) -> int:
        for index in indexes:
            if index not in self._sizes:
                self._sizes[index] = self._count(self._view.rounds[index])
        return sum(self._sizes[index] for index in indexes)

    def _count(self, messages: list[BaseMessage]) -> int:
        return self._counter.get_num_tokens_from_messages(messages)
