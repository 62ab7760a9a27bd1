"""The loop of one call: shrink the request until the service takes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware.types import ModelResponse
from langchain_core.exceptions import ContextOverflowError

from ..._flow.steps import Flow
from ..._support.reporting import warn
from ..._wire.json import Json
from ...errors import HistoryWarning, UnsupportedContentError
from .._base import Send
from . import policy
from .limits import LimitSettings
from .requests import RequestBuilder
from .summary import Summarizer, SummaryError
from .window import Window


@dataclass(frozen=True)
class Dependencies:
    """What stays the same through a call."""

    settings: LimitSettings
    requests: RequestBuilder
    send: Send
    summarizer: Summarizer
    announce: Callable[[Json], None]
    thread_length: int


class Compactor:
    """Serves one call of the model. Its `window` ends with the record of what was left out."""

    def __init__(self, window: Window, dependencies: Dependencies) -> None:
        self.window = window
        self.dependencies = dependencies
        self._limits = dependencies.settings.first_limits()
        self._size = window.measure()
        self.is_near_trigger = self._size > self._limits.trigger / 2

    def answer(self) -> Flow[ModelResponse[Any]]:
        """Get the reply. After each overflow, lower the limits and compact further."""
        refused: dict[str | None, ContextOverflowError] = {}  # by the mark of the view
        while True:
            if self._size > self._limits.trigger:
                yield from self._compact()
            mark = self.window.record.mark
            if mark in refused:
                raise refused[mark]
            request = self.dependencies.requests.with_messages(self.window.view.messages)
            try:
                return (yield from self.dependencies.send(request))
            except ContextOverflowError as error:
                if refused and isinstance(error, UnsupportedContentError):
                    # The user's images are most of the request, so more summaries would be wasted.
                    # The first error names their message by its place before any of those.
                    first = next(iter(refused.values()))
                    raise first if isinstance(first, UnsupportedContentError) else error from None
                refused[mark] = error
                self._lower_limits(error, self.window.estimate(), is_summary=False)

    def _lower_limits(self, error: ContextOverflowError, size: int, *, is_summary: bool) -> None:
        settings = self.dependencies.settings
        self._limits = settings.lowered(self._limits, error, size, is_summary=is_summary)
        self.window = replace(self.window, record=replace(self.window.record, retry_at=0))
        self._size = self.window.estimate()
        self.is_near_trigger = True

    def _compact(self) -> Flow[None]:
        """Bring the request under the trigger, as far as that can be done."""
        self._shrink_without_summary()
        # It takes more than one summary only if the thread is larger than the context.
        while self._size > self._limits.trigger and (plan := self._plan_summary()):
            try:
                yield from self._summarize(plan)
            except ContextOverflowError as error:
                size = self.window.head_size + self.window.meter.messages(plan.shown)
                self._lower_limits(error, size, is_summary=True)
                self._shrink_without_summary()
            except SummaryError as problem:
                warn(f"The summary {problem}, so the thread is not compacted.", HistoryWarning)
                self.window = policy.pause_summaries(self.window, self.dependencies.thread_length)
        if self._size > self._limits.room:
            self._change_to(policy.fold_updates(self.window, self._limits, least_saving=1))

    def _shrink_without_summary(self) -> None:
        # A fold loses the cache, and so a small saving would only make the summary dearer.
        least_saving = self._size // 4
        self._change_to(policy.fold_updates(self.window, self._limits, least_saving=least_saving))
        self._change_to(policy.cut_requests(self.window, self._limits))
        self.window, self._size = policy.cut_results(self.window, self._limits, self._size)

    def _change_to(self, window: Window) -> None:
        if window is not self.window:
            self.window, self._size = window, window.estimate()

    def _plan_summary(self) -> policy.SummaryPlan | None:
        is_paused = self.dependencies.thread_length < self.window.record.retry_at
        return None if is_paused else policy.plan_summary(self.window, self._limits, self._size)

    def _summarize(self, plan: policy.SummaryPlan) -> Flow[None]:
        request = self.dependencies.requests.with_messages(self.window.view.head + plan.shown)
        with self._announced():
            text = yield from self.dependencies.summarizer.summarize(
                request, self.window.saving(plan.draft), self._limits.summary_output
            )
            summary = replace(plan.draft, text=text)
            self._size -= self.window.saving(summary)
            self.window = policy.adopt_summary(self.window, summary)

    @contextmanager
    def _announced(self) -> Iterator[None]:
        before = self.window
        self.dependencies.announce({"type": "compaction", "status": "start"})
        try:
            yield
        finally:
            end = {"type": "compaction", "status": "end", "compacted": self.window is not before}
            self.dependencies.announce(end)
