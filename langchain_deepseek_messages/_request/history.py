"""Turns a list of messages into turns that the service accepts. The messages are not changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from .._config.call_config import CallConfig
from .._wire.json import Json
from .assistant import AssistantReader
from .content import ContentReader, Result, text_block
from .media import Attachment
from .report import Report
from .roles import standardize
from .rounds import Round
from .system import PromptLog, ToolLog


@dataclass(frozen=True)
class Conversation:
    """Alternating turns, and the changes between them, each keyed by the turns before it."""

    turns: list[Json]
    prompts: dict[int, str]
    tools: list[Json]
    additions: dict[str, int]
    attachments: list[Attachment]


def read_history(
    messages: Sequence[BaseMessage], tools: list[Json], config: CallConfig, report: Report
) -> Conversation:
    reader = _HistoryReader(tools, config, report)
    for position, message in enumerate(messages):
        reader.add(message, position)
    return reader.finish()


class _HistoryReader:
    def __init__(self, tools: list[Json], config: CallConfig, report: Report) -> None:
        self._report = report
        self._content = ContentReader()
        self._assistant = AssistantReader(report, config.is_same_model)
        self._prompts = PromptLog(
            config.settings.system_updates, report, in_history=config.system_in_history
        )
        self._tools = ToolLog(tools, report)
        self._round = Round(report)
        self._turns: list[Json] = []
        self._in_system_run = self._has_update = False

    def add(self, original: BaseMessage, position: int) -> None:
        kind, message = standardize(original, position)
        if kind == "system":
            self._prompts.add(message, position)
            self._tools.add(message, position)
            self._in_system_run = self._has_update = True
            return
        if self._in_system_run:
            self._end_system_run()
        if kind == "ai":
            self._add_assistant(message, position)
        elif kind == "tool":
            self._round.add_result(self._content.tool_result(message, position), position)
        else:
            self._add_user(message.content, position)

    def finish(self) -> Conversation:
        self._end_system_run()
        self._end_round()
        return Conversation(
            self._turns,
            self._prompts.snapshots(),
            self._tools.tools(),
            self._tools.additions(),
            self._content.attachments,
        )

    def _add_assistant(self, message: Any, position: int) -> None:
        turn = self._assistant.read(message, position)
        if not turn.calls and _says_nothing(turn.blocks):
            return
        if self._round.has_user_content:
            self._end_round()
        self._round.add_turn(turn)

    def _add_user(self, content: Any, position: int) -> None:
        if isinstance(content, str):
            if content:
                self._round.add_part(text_block(content))
            return
        for item in self._content.user_items(content, position):
            if isinstance(item, Result):
                self._round.add_result(item, position)
            else:
                self._round.add_part(item)

    def _end_system_run(self) -> None:
        leading = not (self._turns or self._round.assistant_turns or self._round.has_user_content)
        self._prompts.end_run(leading=leading)
        if leading:
            self._tools.place(0)
        self._in_system_run = False

    def _end_round(self) -> None:
        for assistant_blocks, user_parts in self._round.turns():
            self._append("assistant", assistant_blocks)
            self._append("user", user_parts)
        if self._has_update and self._turns and self._turns[-1]["role"] == "user":
            self._prompts.place(len(self._turns))
            self._tools.place(len(self._turns))
            self._has_update = False
        self._round = Round(self._report)

    def _append(self, role: str, blocks: list[Any]) -> None:
        if self._turns and self._turns[-1]["role"] == role:
            self._turns[-1]["content"] += blocks
        elif blocks:
            self._turns.append({"role": role, "content": blocks})


def _says_nothing(blocks: list[Json]) -> bool:
    if blocks and blocks[-1]["type"] == "text":
        return False
    return all(block.get("thinking") == "" for block in blocks)
