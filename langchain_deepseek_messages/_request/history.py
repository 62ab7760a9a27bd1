"""Turns a list of messages into turns that the service accepts.

`HistoryWalker` reads the messages once and groups them into rounds, without changing them.
`read_history` writes those rounds as wire turns. PromptCompat writes them as text instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from .._config.call_config import CallConfig
from .._wire.blocks import AssistantBlock, text_block
from .._wire.json import Json
from ..errors import HistoryWarning, UnsupportedContentError
from .assistant import AssistantReader, AssistantTurn
from .content import ContentReader, ToolResult, blocks_of
from .media import Attachment
from .messages import standardize
from .pending_warnings import Warnings
from .system import PromptLog, ToolLog
from .tool_calls import Reminder, Round, Tail, TurnPair, write_calls, write_stray_result
from .turns import UserBlock, WireTurn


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
        """Read a history, or an excerpt of one, in which no attachment raises."""
        newest = _newest_user_message(messages)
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
                is_newest = position == newest.position
                may_raise = is_newest and not (newest.has_reply or is_excerpt)
                self._add_user(message.content, position, is_newest=is_newest, may_raise=may_raise)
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
        earlier = self._round.assistant_turns
        if earlier and _only_repeats_reasoning(earlier[-1], turn):
            earlier.pop()
        self._round.add_assistant(turn)

    def _add_result(self, result: ToolResult) -> None:
        if result.call_id not in self._withdrawn_ids:
            self._round.add_result(result)

    def _add_user(self, content: Any, position: int, *, is_newest: bool, may_raise: bool) -> None:
        if isinstance(content, str):
            if content:
                self._round.add_content(text_block(content))
            return
        items = self._content.user_items(
            content, position, is_newest=is_newest, may_raise=may_raise
        )
        for item in items:
            if isinstance(item, ToolResult):
                self._add_result(item)
            else:
                self._round.add_content(item)

    def _end_round(self) -> None:
        self._write_round(self._round.pairs())
        self._round = Round(self._warnings)


class _Newest(NamedTuple):
    position: int | None
    has_reply: bool


def _newest_user_message(messages: Sequence[BaseMessage]) -> _Newest:
    """Find the last message that the user wrote. Middleware marks those that it adds.

    Only its attachments raise, so that the app can tell its user, and only until it has a reply.
    Any other message is in a checkpoint already, and would raise again on every turn.
    """
    has_reply = False
    for position in reversed(range(len(messages))):
        kind, message = standardize(messages[position], position)
        if kind in ("ai", "tool") or (kind == "human" and _is_only_results(message.content)):
            has_reply = True
        elif kind == "human" and "lc_source" not in message.additional_kwargs:
            return _Newest(position, has_reply)
    return _Newest(None, has_reply)


def _is_only_results(content: Any) -> bool:
    return type(content) is list and {kind for kind, _ in blocks_of(content)} == {"tool_result"}


def _is_only_a_prompt(messages: Sequence[BaseMessage]) -> bool:
    kinds = (standardize(message, position)[0] for position, message in enumerate(messages))
    return all(kind in ("system", "chat") for kind in kinds)


def _says_something(blocks: list[AssistantBlock]) -> bool:
    if blocks and blocks[-1]["type"] != "thinking":
        return True
    return any(block["type"] != "thinking" or block["thinking"] for block in blocks)


def _only_repeats_reasoning(earlier: AssistantTurn, reply: AssistantTurn) -> bool:
    """Return True if a message holds nothing but reasoning that the reply after it has too."""
    if earlier.calls or any(block["type"] != "thinking" for block in earlier.blocks):
        return False
    return _reasoning(earlier) in _reasoning(reply)


def _reasoning(turn: AssistantTurn) -> str:
    return "".join(block["thinking"] for block in turn.blocks if block["type"] == "thinking")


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
    if conversation.attachments and not config.model.images:
        _refuse_images(conversation.attachments, config.model.name)
    is_only_a_prompt = not conversation.turns and _is_only_a_prompt(messages)
    return _prompt_as_user_turn(conversation) if is_only_a_prompt else conversation


def _refuse_images(attachments: list[Attachment], model: str) -> None:
    """Raise if a model that reads text only is asked about an image that has no placeholder."""
    for item in attachments:
        if item.kind == "image" and item.placeholder is None:
            raise UnsupportedContentError(
                f"{item.label} cannot be sent, since {model} reads text only. Use deepseek-flash. "
                f"If this model does read images, set models={{{model!r}: {{'images': True}}}}."
            )


def _prompt_as_user_turn(conversation: Conversation) -> Conversation:
    """Send a lone system prompt as the user's, since the service needs at least one turn."""
    prompt = conversation.prompts[0]
    turns: list[WireTurn] = [{"role": "user", "content": [text_block(prompt)]}] if prompt else []
    return replace(conversation, turns=turns, prompts={0: ""})


class _TurnWriter(HistoryWalker):
    def __init__(self, tools: list[Json], config: CallConfig, warnings: Warnings) -> None:
        super().__init__(warnings, config.is_same_model)
        self._prompts = PromptLog(
            config.settings.system_updates, in_history=config.system_in_history, first=config.system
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
