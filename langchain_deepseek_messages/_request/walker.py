"""The one walk over a history, which groups its messages into rounds and does not change them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from .._wire.blocks import AssistantBlock, text_block
from .assistant import AssistantReader
from .content import ContentReader, ToolResult
from .roles import standardize
from .rounds import Reminder, Round, TurnPair
from .warnings import Warnings


class HistoryWalker(ABC):
    """Reads and repairs messages. A subclass writes them down, as wire turns or as a prompt."""

    def __init__(self, warnings: Warnings, same_model: Callable[[str], bool]) -> None:
        self._warnings = warnings
        self._content = ContentReader(warnings)
        self._assistant = AssistantReader(warnings, same_model)
        self._round = Round(warnings)
        self._withdrawn_ids: Collection[str] = ()

    @abstractmethod
    def _write_system_run(self, run: list[tuple[int, BaseMessage]]) -> None:
        """Write adjacent system messages. The round before them has not been written yet."""

    @abstractmethod
    def _write_round(self, pairs: list[TurnPair]) -> None:
        """Write a finished round."""

    def walk(self, messages: Sequence[BaseMessage], *, is_excerpt: bool = False) -> None:
        """Read a history, or an excerpt of one, in which no message counts as the last."""
        last = None if is_excerpt else last_spoken(messages)
        system_run: list[tuple[int, BaseMessage]] = []
        for position, original in enumerate(messages):
            kind, message = standardize(original, position)
            if kind == "system":
                system_run.append((position, message))
                continue
            if system_run:
                self._write_system_run(system_run)
                system_run = []
            if kind == "ai":
                self._add_assistant(message, position)
            elif kind == "tool":
                self._add_result(self._content.tool_result(message, position))
            elif kind == "chat":
                self._round.add_content(Reminder(position, message.text))
            else:
                self._add_user(message.content, position, is_last=position == last)
        if system_run:
            self._write_system_run(system_run)
        self._end_round()

    def _add_assistant(self, message: Any, position: int) -> None:
        turn = self._assistant.read(message, position)
        self._withdrawn_ids = turn.withdrawn_ids
        if not (turn.calls or _says_something(turn.blocks)):
            return
        if self._round.has_user_content:
            self._end_round()
        self._round.add_assistant(turn)

    def _add_result(self, result: ToolResult) -> None:
        if result.call_id not in self._withdrawn_ids:
            self._round.add_result(result)

    def _add_user(self, content: Any, position: int, *, is_last: bool) -> None:
        if isinstance(content, str):
            if content:
                self._round.add_content(text_block(content))
            return
        for item in self._content.user_items(content, position, is_last=is_last):
            if isinstance(item, ToolResult):
                self._add_result(item)
            else:
                self._round.add_content(item)

    def _end_round(self) -> None:
        self._write_round(self._round.pairs())
        self._round = Round(self._warnings)


def last_spoken(messages: Sequence[BaseMessage]) -> int | None:
    """Return the position of the last message that is not a system message or a reminder."""
    for position in reversed(range(len(messages))):
        if standardize(messages[position], position)[0] not in ("system", "chat"):
            return position
    return None


def _says_something(blocks: list[AssistantBlock]) -> bool:
    if blocks and blocks[-1]["type"] != "thinking":
        return True
    return any(block["type"] != "thinking" or block["thinking"] for block in blocks)
