"""Collects warnings about what had to be changed on the way to a request."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from .._support.reporting import warn
from .._wire.json import mend_surrogates
from ..errors import (
    AttachmentWarning,
    DeepSeekError,
    DeepSeekWarning,
    HistoryWarning,
    InvalidRequestError,
)

_MAX_LISTED = 5


class Warnings:
    """Collects warnings until a request is really sent, and gives one for each category."""

    def __init__(self, messages: Sequence[BaseMessage] = (), *, strict: bool = False) -> None:
        self._messages = messages
        self.strict = strict
        self._notes: dict[type[DeepSeekWarning], dict[str, None]] = {}
        self._given: set[str] = set()

    def repair(self, position: int, problem: str, remedy: str) -> None:
        """Record that a message was repaired or, under the strict policy, refuse it."""
        if self.strict:
            raise InvalidRequestError(
                f'messages[{position}] {problem}. Correct it, or set history_policy="repair".'
            )
        self.note(HistoryWarning, f"messages[{position}] {problem}: {remedy}.")

    def replaced_tool_content(self, problem: DeepSeekError) -> None:
        """Record that some content became a placeholder or, under the strict policy, raise."""
        if self.strict:
            raise problem
        self.note(AttachmentWarning, f"A placeholder is sent in place of content: {problem}")

    def mended_surrogates(self) -> None:
        """Name the messages with broken Unicode. This runs only after encoding has failed."""
        messages, self._messages = self._messages, ()  # once is enough
        for position, message in enumerate(messages):
            fields = dict(message)
            if mend_surrogates(fields) != fields:
                self.repair(position, "holds half a surrogate pair", "it is replaced")

    def note(self, category: type[DeepSeekWarning], text: str) -> None:
        if text not in self._given:  # a call may build its request more than once
            self._given.add(text)
            self._notes.setdefault(category, {})[text] = None

    def flush(self) -> None:
        pending, self._notes = self._notes, {}
        for category, notes in pending.items():
            listed = list(notes)[:_MAX_LISTED]
            if len(notes) > _MAX_LISTED:
                listed.append(f"There are {len(notes) - _MAX_LISTED} more.")
            warn(" ".join(listed), category)
