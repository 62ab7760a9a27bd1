"""Later system messages, or updates: which still apply, and which go when they do not fit.

The rules are those by which the model builds its prompt, in `_request/system.py`. Throughout,
`appends` is False if the model has `system_updates="replace"`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, takewhile
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage

from .._request.content import blocks_of
from .._request.system import MODE_KEY, TOOL_CHANGES, system_text
from .._support.reporting import warn
from ..errors import HistoryWarning
from ._rounds import Counter, is_system


def superseding(prompt: str) -> str:
    """Word a prompt as an update. The model may not drop the earlier ones unless it is told to."""
    return f"The earlier system instructions no longer apply. These replace them.\n\n{prompt}"


@dataclass(frozen=True)
class Updates:
    """The system messages in a part of a history, and the places of those that are in force."""

    given: list[BaseMessage]
    replacing: list[int]
    """Those that have taken the place of the leading prompt."""
    appended: list[int]
    """Those that add to the prompt. Of several with one text, only the last."""

    @classmethod
    def of(cls, messages: Iterable[BaseMessage], *, appends: bool) -> "Updates":
        given: list[BaseMessage] = []
        replacing: list[int] = []
        appended: dict[str, int] = {}
        for is_run, run in groupby(messages, is_system):
            has_replaced = False  # adjacent messages are one update
            for message in run if is_run else ():
                text = _text(message)
                if text and _replaces(message, appends=appends):
                    if not has_replaced or message.additional_kwargs.get(MODE_KEY):
                        replacing, appended, has_replaced = [], {}, True
                    replacing.append(len(given))
                elif text:
                    appended[text] = len(given)
                given.append(message)
        return cls(given, replacing, sorted(appended.values()))

    def newest(self, number: int) -> "Updates":
        """Drop all but this many of the appended messages."""
        return replace(self, appended=self.appended[-number:] if number else [])

    def how_many_fit(self, tokens: int, count: Counter) -> int:
        """Return how many of the newest appended messages fit in these tokens."""
        totals = accumulate(count([self.given[place]]) for place in reversed(self.appended))
        return sum(1 for _ in takewhile(lambda total: total <= tokens, totals))

    def as_one_run(self) -> list[BaseMessage]:
        """Return what still applies. A change of tools outlives the text that came with it."""
        in_force = {*self.replacing, *self.appended}
        run: list[BaseMessage] = []
        for place, message in enumerate(self.given):
            if place in in_force:
                run.append(message)
            elif changes := _tool_changes(message):
                run.append(SystemMessage(changes, id=message.id))
        return run

    def as_leading_run(self) -> list[BaseMessage]:
        """Return the same for the top of a history, where a message replaces only if it says so."""
        given = list(self.given)
        for place in self.replacing[:1]:
            mode = {**given[place].additional_kwargs, MODE_KEY: "replace"}
            given[place] = given[place].model_copy(update={"additional_kwargs": mode})
        return replace(self, given=given).as_one_run()


def leading_prompt(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    return list(takewhile(is_system, messages))


def fold_updates(
    messages: Sequence[BaseMessage], *, appends: bool, kept: int | None = None
) -> list[BaseMessage]:
    """Move the updates into the leading prompt, with the newest `kept` of those that append.

    That saves room, since the service wants the whole prompt again wherever it changes.
    """
    prompt = leading_prompt(messages)
    later = without_repeats(messages[len(prompt) :], after=prompt, appends=appends)
    updates = Updates.of(later, appends=appends)
    if kept is not None:
        updates = updates.newest(kept)
    return [*prompt, *updates.as_leading_run(), *(each for each in later if not is_system(each))]


def without_repeats(
    messages: Iterable[BaseMessage], *, appends: bool, after: Sequence[BaseMessage] = ()
) -> list[BaseMessage]:
    """Leave out the updates that only repeat the prompt, or what was last added to it.

    `after` is the part of the history that comes before these messages.
    """
    prompt = _PromptSoFar(appends=appends)
    prompt.changed_by(after)
    return prompt.changed_by(messages)


class _PromptSoFar:
    def __init__(self, *, appends: bool) -> None:
        self._appends = appends
        self._is_leading = True
        self._base: set[str] = set()
        self._added: list[str] = []

    def changed_by(self, messages: Iterable[BaseMessage]) -> list[BaseMessage]:
        """Read on, and return these messages without the updates that change nothing."""
        kept: list[BaseMessage] = []
        for is_run, group in groupby(messages, is_system):
            run = list(group)
            kept += self._apply(run) if is_run else run
            self._is_leading = False
        return kept

    def _apply(self, run: list[BaseMessage]) -> list[BaseMessage]:
        replaces = any(_replaces(each, appends=self._appends) and _text(each) for each in run)
        if self._is_leading or replaces:
            self._base, self._added = set(map(_text, run)), []
            return run
        new = [each for each in run if _text(each) not in self._base or _tool_changes(each)]
        texts = list(map(_text, new))
        if texts == self._added[-len(texts) :] and not any(map(_tool_changes, new)):
            return []
        self._added += texts
        return new


def warn_of_dropped_updates() -> None:
    warn(
        "The appended system messages do not all fit, so the oldest are left out. If each is "
        'meant to take the place of the last, set system_updates="replace".',
        HistoryWarning,
    )


def _text(message: BaseMessage) -> str:
    return system_text(message.content, 0)


def _replaces(message: BaseMessage, *, appends: bool) -> bool:
    mode = message.additional_kwargs.get(MODE_KEY)
    return mode == "replace" if mode else not appends


def _tool_changes(message: BaseMessage) -> list[Any]:
    return [block for kind, block in blocks_of(message.content) if kind in TOOL_CHANGES]
