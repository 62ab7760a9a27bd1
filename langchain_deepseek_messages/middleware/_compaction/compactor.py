"""Measures one thread, decides what to cut and what to summarize, and gets the reply.

Sizes are in tokens. They are our estimates, except where the service has counted a request.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from ..._flow.steps import Flow
from ..._request.fingerprint import read_fingerprint
from ..._request.system import system_text
from ..._support.reporting import warn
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
    split_rounds,
    warn_of_cut,
    with_cuts,
)
from .._base import InvokeModel, Model, Send, config_of, first_choice, intercept, with_prompt
from .record import Id, Record, Summary, View, latest_request, with_ids
from .summary import Summarizer, SummaryError, answer_tools, is_summary_request

# These three defaults are those of DeepSeek's own agent.
_TRIGGER_SHARE = 0.8
_KEEP_SHARE = 0.16
_HEADROOM = 65_536

_UNKNOWN_CONTEXT = 131_072
_MIN_OUTPUT = 8192  # the least to which the model shrinks its default `max_tokens`
_SUMMARY_OUTPUT = 16_384  # for a summary and its thinking, if `max_tokens` is set lower
_MAX_OVERFLOWS = 6
_FIRST_PAUSE = 8  # messages after a failed summary; each further failure doubles it
_MAX_UNCACHED_SHARE = 0.1  # of a summary request


@dataclass(frozen=True)
class Options:
    """The middleware's arguments."""

    trigger: int | None
    keep: int | None
    instructions: str
    announce: bool


@dataclass(frozen=True)
class _Limits:
    context: int
    trigger: int
    keep: int
    room: int
    """The largest request that leaves space for a summary."""
    summary_output: int


class Compactor:
    """Serves one call of the model. It writes what it leaves out into the record."""

    def __init__(
        self,
        request: ModelRequest[Any],
        send: Send,
        options: Options,
        record: Record,
        last_prompt: str | None,
    ) -> None:
        self._request = request
        self._send = send
        self._options = options
        self._record = record
        self._last_prompt = last_prompt
        model = first_choice(request.model)
        self._config = config_of(model, request.model_settings)
        self._profile = getattr(model, "profile", None) or {}
        # Other providers' counters may go to the network.
        self._counter = model if self._config else ChatDeepSeekMessages()
        self._messages = with_ids(request.messages)
        self._thread_ids = {message.id for message in with_ids(request.state["messages"])}
        self._thread_length = len(request.state["messages"])
        known = self._config and self._config.model.context_window
        self._limits = self._limits_for(
            self._profile.get("max_input_tokens") or known or _UNKNOWN_CONTEXT
        )
        self._overflows = 0
        self._summary_request_size = 0
        self._refresh_view()
        self.summarizer = Summarizer(send, options.instructions, self._counter.get_num_tokens)
        self.prompts: dict[Id, str] = {}
        """Once the thread nears the trigger: the system prompt that was sent, by its reply's id."""

    def answer(self) -> Flow[ModelResponse[Any]]:
        """Get the reply. After each overflow, lower the limits and compact further."""
        size = self._measure()
        refused: dict[str | None, ContextOverflowError] = {}  # by the mark of the view
        while True:
            try:
                if size > self._limits.trigger:
                    yield from self._compact(size)
            except ContextOverflowError as error:
                self._lower_limits(error, self._summary_request_size, is_summary=True)
            else:
                if self._record.mark in refused:
                    raise refused[self._record.mark]
                try:
                    response = yield from self._send(self._request_with(self._view.messages))
                except ContextOverflowError as error:
                    refused[self._record.mark] = error
                    self._lower_limits(error, self._estimate(), is_summary=False)
                else:
                    if size <= self._limits.trigger / 2:
                        self.prompts.clear()
                    return response
            size = self._estimate()

    def _limits_for(self, context: int) -> _Limits:
        config = self._config
        output = max(context // 4, _MIN_OUTPUT)
        if config:
            output = config.settings.max_tokens or min(config.max_tokens, output)
        most = self._profile.get("max_output_tokens") or _MIN_OUTPUT
        summary_output = min(_SUMMARY_OUTPUT, most, context // 6)
        usable = max(context - output, context // 8)
        room = min(usable, context - summary_output) * 9 // 10
        default = min(int(context * _TRIGGER_SHARE), usable - min(_HEADROOM, usable // 4))
        trigger = min(self._options.trigger or default, room)
        keep = self._options.keep
        if keep is None:
            keep = int(min(self._options.trigger or usable, usable) * _KEEP_SHARE)
        return _Limits(
            context, trigger, keep if keep < trigger else trigger // 2, room, summary_output
        )

    def _lower_limits(self, error: ContextOverflowError, size: int, *, is_summary: bool) -> None:
        """Set limits by which a request of this size is too large, as it has proved to be."""
        self._overflows += 1
        if self._overflows > _MAX_OVERFLOWS:
            raise error
        limits = self._limits_for(getattr(error, "limit", None) or size)
        counted = getattr(error, "input_tokens", None) or size
        scale = min(1, size / counted)  # from the service's tokens to those of our estimate
        room = min(int(limits.room * scale), self._limits.room)
        if is_summary:  # some hosts report no count, or too low a one
            room = min(room, size * 3 // 4)
        trigger = min(int(limits.trigger * scale), room, size - 1)
        self._limits = replace(limits, trigger=trigger, keep=int(limits.keep * scale), room=room)
        self._record.retry_at = 0

    def _compact(self, size: int) -> Flow[None]:
        """Bring a request of this size under the trigger, as far as that can be done."""
        if self._cut_requests():
            size = self._estimate()
        size -= self._cut_results(size)
        # It takes more than one summary only if the thread is larger than the context.
        while size > self._limits.trigger and self._thread_length >= self._record.retry_at:
            try:
                saved = yield from self._summarize(size)
            except SummaryError as problem:
                warn(f"The summary {problem}, so the thread is not compacted.", HistoryWarning)
                pause = _FIRST_PAUSE * 2**self._record.failures
                self._record.retry_at = self._thread_length + pause
                self._record.failures += 1
                return
            if not saved:
                return
            size -= saved

    def _cut_requests(self) -> bool:
        """Make each round fit beside the head, or it could be neither sent nor summarized.

        This cuts the largest of the user's messages, but never the last. Return True if it cut any.
        """
        mark = self._record.mark
        room = self._limits.room
        head_size = self._head_size()
        last = latest_request(split_rounds(self._messages)[1], self._thread_ids)[-1:]
        may_cut = self._thread_ids - {message.id for message in last}
        for round in self._view.rounds or [[]]:
            said = [each for each in round if kind_of(each) != "tool"]  # results are cut later
            if (excess := head_size + self._count(said) - room) > 0:
                earlier = [m for m in said_by_user(self._view.head + said) if m.id in may_cut]
                characters = room // max(10, len(earlier))
                chosen = cuts_to_save(earlier, excess, characters, self._count)
                self._add_cuts({message.id: characters for message in chosen})
                head_size = self._head_size()
        return self._record.mark != mark

    def _cut_results(self, size: int) -> int:
        """Cut the tool results that are too large to keep. Return the tokens that this saves."""
        limits = self._limits
        half_the_room = (limits.room - self._head_size()) // 2
        largest = min(max(limits.keep, limits.trigger // 2), half_the_room)
        saved = 0
        for index in reversed(range(len(self._view.rounds))):
            if (before := self._size([index])) > largest:
                round = self._view.rounds[index]
                cuts = cuts_to_fit(round, largest // 2, self._count)
                self._add_cuts({round[place].id: cut for place, cut in cuts.items()})
                saved += before - self._size([index])
            if size - saved <= limits.room:
                break  # older results are in the cache, and an edit would lose it
            largest = half_the_room
        return saved

    def _add_cuts(self, cuts: dict[Id, int]) -> None:
        if cuts:
            warn_of_cut()
            self._record.change_view(self._record.summary, self._record.cuts | cuts)
            self._refresh_view()

    def _summarize(self, size: int) -> Flow[int]:
        """Replace the oldest rounds by a summary. Return the tokens that this saves."""
        shown = self._rounds_to_show(size)
        draft = self._draft(len(shown))
        if draft is None or not self._is_worth_buying(size, self._saving(draft)):
            return 0
        self._summary_request_size = self._head_size() + self._count(flatten(shown))
        request = self._request_with(self._view.head + flatten(shown))
        replaced = self._saving(replace(draft, text=""))
        with self._announced():
            text = yield from self.summarizer.summarize(
                request, replaced, self._limits.summary_output
            )
            summary = replace(draft, text=text)
            saved = self._saving(summary)
            self._adopt(summary)
        return saved

    def _draft(self, rounds_shown: int) -> Summary | None:
        """Choose what the next summary replaces. The last one's text stands in for its own."""
        rounds = self._view.rounds
        limit = min(rounds_shown, self._start_of_tail())
        starts = (n for n in range(limit, 0, -1) if rounds[n][0].id in self._thread_ids)
        if (start := next(starts, None)) is None:
            return None
        last = self._record.summary
        return Summary(
            text=last.text if last else "",
            opening=[message.id for message in self._view.opening],
            kept_from=rounds[start][0].id,
            pins_request=not latest_request(rounds[start:], self._thread_ids),
        )

    def _is_worth_buying(self, size: int, saving: int) -> bool:
        """Return True if a summary is worth its price and the cache miss that follows it."""
        limits = self._limits
        if size > limits.room or self._overflows:
            newest_can_fit = self._size([len(self._view.rounds) - 1]) < limits.context
            return newest_can_fit and saving > (0 if self._overflows else limits.trigger // 10)
        # If what must stay is near the trigger or above it, the next summary would follow at once.
        return size - saving <= limits.trigger * 0.9 or saving >= size / 2

    def _adopt(self, summary: Summary) -> None:
        kept = {message.id for message in self._view_with(summary).messages}
        cuts = {id: cut for id, cut in self._record.cuts.items() if id in kept}
        self._record.change_view(summary, cuts)
        self._record.failures = 0
        self._record.retry_at = 0
        self._refresh_view()

    @contextmanager
    def _announced(self) -> Iterator[None]:
        write = self._request.runtime.stream_writer if self._options.announce else lambda _: None
        mark = self._record.mark
        write({"type": "compaction", "status": "start"})
        try:
            yield
        finally:
            write({"type": "compaction", "status": "end", "compacted": self._record.mark != mark})

    def _rounds_to_show(self, size: int) -> list[Round]:
        """Return the rounds of the summary request: as many as fit, from the oldest."""
        rounds = list(self._view.rounds)
        if rounds and (newest := self._count(rounds[-1])) > size * _MAX_UNCACHED_SHARE:
            rounds[-1] = self._abridged(rounds[-1])
            size -= newest - self._count(rounds[-1])
        while rounds and size > self._limits.room:
            size -= self._count(rounds.pop())
        return rounds

    def _abridged(self, newest: Round) -> Round:
        """Leave out what the cache lacks. The round is kept, so it would be paid for twice."""
        return [] if is_request(newest) else with_cuts(newest, cuts_to_fit(newest, 0, self._count))

    def _start_of_tail(self) -> int:
        """Return the first of the rounds that fit in `keep`. The newest always stays."""
        left = min(self._limits.keep, (self._limits.room - self._head_size()) // 2)
        last = len(self._view.rounds) - 1
        for index in range(last, -1, -1):
            left -= self._size([index])
            if left < 0:
                return min(index + 1, last)
        return 0

    def _saving(self, summary: Summary) -> int:
        view = self._view_with(summary)
        replaced = self._size(range(len(self._view.rounds) - len(view.rounds)))
        return replaced + self._count(self._view.head) - self._count(view.head)

    def _request_with(self, messages: list[BaseMessage]) -> ModelRequest[Any]:
        # Later middleware must not take an id that we made up for one that the state has.
        real = {None, *(message.id for message in self._request.messages)}
        given: Any = [m if m.id in real else m.model_copy(update={"id": None}) for m in messages]
        request = self._request.override(messages=given)
        return intercept(request, self._track_prompt) if self._config else request

    def _track_prompt(
        self,
        invoke: InvokeModel,
        model: Model,
        system: SystemMessage | None,
        history: list[BaseMessage],
    ) -> Flow[AIMessage]:
        """Note the prompt, and ask for a summary under the last one, which the cache holds."""
        prompt = system_text(system.content, 0) if system else ""
        if self._last_prompt not in (None, prompt) and is_summary_request(history):
            system = SystemMessage(self._last_prompt)
        reply = yield from invoke(model, with_prompt(system, history))
        self.prompts[reply.id] = prompt
        return reply

    def _refresh_view(self) -> None:
        self._view = self._view_with(self._record.summary)
        self._sizes: dict[int, int] = {}  # of the view's rounds that have been counted

    def _view_with(self, summary: Summary | None) -> View:
        appends = self._config is None or self._config.settings.system_updates == "append"
        record = replace(self._record, summary=summary)
        return View.of(self._messages, self._thread_ids, record, appends=appends)

    def _measure(self) -> int:
        """Return the size of the request: what the service last counted, and what came since."""
        messages = self._view.messages
        for position, message in reversed(list(enumerate(messages))):
            fingerprint = read_fingerprint(message.response_metadata)
            if fingerprint and compaction_mark(message) != self._record.mark:
                break
            # Unlike `usage_metadata`, this count is of the call's first request alone.
            counted = fingerprint and fingerprint.get("input_tokens")
            if counted and not used_web_tools(message):
                return counted + self._count(messages[position:])
        return self._estimate()

    def _estimate(self) -> int:
        return self._head_size() + self._size(range(len(self._view.rounds)))

    def _head_size(self) -> int:
        """Count all but the rounds that are kept: the prompt, tools, requests and summary."""
        head = with_prompt(self._request.system_message, self._view.head)
        tools = [*self._request.tools, *answer_tools(self._request)] if self._config else None
        return self._counter.get_num_tokens_from_messages(head, tools)

    def _size(self, indexes: Sequence[int]) -> int:
        for index in indexes:
            if index not in self._sizes:
                self._sizes[index] = self._count(self._view.rounds[index])
        return sum(self._sizes[index] for index in indexes)

    def _count(self, messages: list[BaseMessage]) -> int:
        return self._counter.get_num_tokens_from_messages(messages)
