"""Writes a history as the turns of a plain-text prompt."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import BaseMessage

from .._request.content import ToolResult
from .._request.media import Attachment
from .._request.roles import to_message
from .._request.rounds import FAILED, Reminder, TurnPair
from .._request.system import system_text
from .._request.turns import UserContent
from .._request.walker import HistoryWalker
from .._request.warnings import Warnings
from .._wire.blocks import ToolUseBlock
from ..errors import UnsupportedContentError
from . import _markup as markup


def write_turns(messages: Iterable[Any]) -> list[tuple[str, str]]:
    """Return each turn's role and text."""
    warnings = Warnings()
    writer = _TranscriptWriter(warnings)
    writer.walk([to_message(given, position) for position, given in enumerate(messages)])
    warnings.flush()
    return writer.turns


class _TranscriptWriter(HistoryWalker):
    def __init__(self, warnings: Warnings) -> None:
        super().__init__(warnings, same_model=lambda name: False)
        self.turns: list[tuple[str, str]] = []
        self._system_texts: list[str] = []

    def _write_system_run(self, run: list[tuple[int, BaseMessage]]) -> None:
        self._system_texts += [system_text(message.content, position) for position, message in run]
        if not self._round.awaits_results:  # or it would part a call from its result
            self._end_round()

    def _write_round(self, pairs: list[TurnPair]) -> None:
        for blocks, calls, tail in pairs:
            uses: list[ToolUseBlock] = [
                {
                    "type": "tool_use",
                    "id": call.id,
                    "name": call.name,
                    "input": call.arguments or {},
                }
                for call, _ in calls
            ]
            self.turns.append(("assistant", markup.assistant_text([*blocks, *uses])))
            self.turns += [
                _result_turn(result, call.name, self._warnings) for call, result in calls
            ]
            self.turns += [_tail_turn(item, self._warnings) for item in tail]
        self.turns += [("system", markup.escape(text)) for text in self._system_texts]
        self._system_texts = []


def _tail_turn(item: UserContent | ToolResult | Reminder, warnings: Warnings) -> tuple[str, str]:
    if isinstance(item, Reminder):
        return "user", markup.escape(item.text)
    if isinstance(item, ToolResult):
        return _result_turn(item, "", warnings)
    return "user", markup.escape(_text(item, warnings))


def _result_turn(result: ToolResult, called: str, warnings: Warnings) -> tuple[str, str]:
    texts = [
        FAILED if result.failed else "",
        *(_text(part, warnings) for part in result.parts),
    ]
    return "tool", markup.result_text(result.name or called, markup.paragraphs(texts))


def _text(content: UserContent, warnings: Warnings) -> str:
    if not isinstance(content, Attachment):
        return content["text"]
    problem = UnsupportedContentError(f"{content.label} cannot be carried by a plain-text prompt.")
    if content.placeholder is None:
        raise problem
    warnings.replaced_tool_content(problem)
    return content.placeholder
