"""Turns a list of messages into turns that the service accepts."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import BaseMessage

from .._config.call_config import CallConfig
from .._wire.blocks import AssistantBlock
from .._wire.json import Json
from .content import ToolResult
from .media import Attachment
from .report import Report
from .results import write_calls, write_stray_result
from .rounds import TurnPair
from .system import PromptLog, ToolLog
from .turns import UserBlock, WireTurn
from .walker import HistoryWalker


@dataclass(frozen=True)
class Conversation:
    """Alternating turns, and the changes of prompt and tools between them."""

    turns: list[WireTurn]
    prompts: dict[int, str]
    """Each whole system prompt, by the number of turns before it."""
    tools: list[Json]
    additions: dict[str, int]
    """For each tool that a system message adds, the number of turns before it."""
    attachments: list[Attachment]


def read_history(
    messages: Sequence[BaseMessage], tools: list[Json], config: CallConfig, report: Report
) -> Conversation:
    writer = _TurnWriter(tools, config, report)
    writer.walk(messages)
    return writer.conversation()


class _TurnWriter(HistoryWalker):
    def __init__(self, tools: list[Json], config: CallConfig, report: Report) -> None:
        super().__init__(report, config.is_same_model)
        self._prompts = PromptLog(
            config.settings.system_updates, report, in_history=config.system_in_history
        )
        self._tools = ToolLog(tools, report)
        self._turns: list[WireTurn] = []
        self._has_unplaced_update = False

    def conversation(self) -> Conversation:
        return Conversation(
            self._turns,
            self._prompts.snapshots(),
            self._tools.tools(),
            self._tools.additions(),
            self._content.attachments,
        )

    def _write_system_run(self, run: list[tuple[int, BaseMessage]]) -> None:
        leading = not (self._turns or self._round.assistant_turns or self._round.has_user_content)
        self._prompts.apply(run, leading=leading)
        for position, message in run:
            self._tools.add(message, position)
        self._has_unplaced_update = True
        if leading:
            self._place_update()

    def _write_round(self, pairs: list[TurnPair]) -> None:
        for blocks, calls, tail in pairs:
            user_blocks: list[UserBlock] = []
            if calls:
                uses, user_blocks = write_calls(calls, self._report)
                blocks += uses
            for item in tail:
                if isinstance(item, ToolResult):
                    user_blocks += write_stray_result(item, self._report)
                else:
                    user_blocks.append(item)
            self._append_assistant(blocks)
            self._append_user(user_blocks)
        if self._has_unplaced_update and self._turns and self._turns[-1]["role"] == "user":
            self._place_update()

    def _place_update(self) -> None:
        self._prompts.place(len(self._turns))
        self._tools.place(len(self._turns))
        self._has_unplaced_update = False

    def _append_assistant(self, blocks: list[AssistantBlock]) -> None:
        last = self._turns[-1] if self._turns else None
        if last and last["role"] == "assistant":
            last["content"] += blocks
        elif blocks:
            self._turns.append({"role": "assistant", "content": blocks})

    def _append_user(self, blocks: list[UserBlock]) -> None:
        last = self._turns[-1] if self._turns else None
        if last and last["role"] == "user":
            last["content"] += blocks
        elif blocks:
            self._turns.append({"role": "user", "content": blocks})
