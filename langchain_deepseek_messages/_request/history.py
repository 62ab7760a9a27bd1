"""Turns a list of messages into turns that the service accepts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import BaseMessage

from .._config.call_config import CallConfig
from .._wire.blocks import AssistantBlock, text_block
from .._wire.json import Json
from ..errors import HistoryWarning
from .content import ToolResult
from .media import Attachment
from .results import write_calls, write_stray_result
from .rounds import Reminder, Tail, TurnPair
from .system import PromptLog
from .tool_changes import ToolLog
from .turns import UserBlock, WireTurn
from .walker import HistoryWalker, last_spoken
from .warnings import Warnings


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
    shed_turns: int
    """How many leading turns went without their reasoning in the thread's last request."""


def read_history(
    messages: Sequence[BaseMessage],
    tools: list[Json],
    config: CallConfig,
    warnings: Warnings,
    *,
    is_excerpt: bool = False,
) -> Conversation:
    writer = _TurnWriter(tools, config, warnings)
    writer.walk(messages, is_excerpt=is_excerpt)
    conversation = writer.conversation()
    is_only_a_prompt = not conversation.turns and last_spoken(messages) is None
    return _prompt_as_user_turn(conversation) if is_only_a_prompt else conversation


def _prompt_as_user_turn(conversation: Conversation) -> Conversation:
    """Send a lone system prompt as the user's, since the service needs at least one turn."""
    prompt = conversation.prompts[0]
    turns: list[WireTurn] = [{"role": "user", "content": [text_block(prompt)]}] if prompt else []
    return replace(conversation, turns=turns, prompts={0: ""})


class _TurnWriter(HistoryWalker):
    def __init__(self, tools: list[Json], config: CallConfig, warnings: Warnings) -> None:
        super().__init__(warnings, config.is_same_model)
        self._prompts = PromptLog(
            config.settings.system_updates, warnings, in_history=config.system_in_history
        )
        self._tools = ToolLog(tools, warnings)
        self._turns: list[WireTurn] = []
        self._has_unplaced_update = False
        self._shed_turns = 0
        self._config = config

    def conversation(self) -> Conversation:
        settings = self._config.settings
        hides_tools = self._config.tools_in_history and settings.tool_mode == "native"
        if hides_tools and not settings.mid_conversation_tools:  # then the user adds the tools
            self._tools.warn_of_unreachable()
        return Conversation(
            self._turns,
            self._prompts.snapshots(self._turns),
            self._tools.tools(),
            self._tools.additions(),
            self._content.attachments,
            self._shed_turns,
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
        for turn in self._round.assistant_turns:
            window = turn.reasoning_window
            self._shed_turns = 0 if window is None else max(0, len(self._turns) - window)
        for blocks, calls, tail in pairs:
            if calls:
                uses, results = write_calls(
                    calls, self._warnings, moves_images=self._config.extended
                )
                self._append_assistant([*blocks, *uses])
                self._turns.append({"role": "user", "content": results})
            else:
                self._append_assistant(blocks)
            if len(tail) == 1 and type(tail[0]) is dict:  # one plain user message
                self._append_user([tail[0]])
            elif tail:
                self._write_tail(tail)
        if self._has_unplaced_update and self._turns and self._turns[-1]["role"] == "user":
            self._place_update()

    def _write_tail(self, tail: Tail) -> None:
        for item, following in zip(tail, [*tail[1:], None], strict=True):
            if isinstance(item, ToolResult):
                self._append_user([*write_stray_result(item, self._warnings)])
            elif isinstance(item, Reminder):
                precedes_user = following is not None and not isinstance(following, Reminder)
                self._write_reminder(item, precedes_user=precedes_user)
            else:
                self._append_user([item])

    def _write_reminder(self, reminder: Reminder, *, precedes_user: bool) -> None:
        if not self._config.is_official:
            note = f"messages[{reminder.position}] goes as user text: only DeepSeek has its role."
            self._warnings.note(HistoryWarning, note)
            self._append_user([text_block(reminder.text)] if reminder.text else [])
        elif precedes_user:
            self._turns.append({"role": "latest_reminder", "content": reminder.text})
        else:
            problem = "is a latest_reminder with no user message after it"
            self._warnings.repair(reminder.position, problem, "it is left out")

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
