"""Pairs tool calls with their results, and repairs what the service would refuse.

A repair depends only on its own round, so it gives the same bytes on every later turn.
"""

from dataclasses import dataclass

from .._wire.blocks import AssistantBlock, text_block
from .assistant import AssistantTurn, PastCall
from .content import ToolResult
from .turns import UserContent
from .warnings import Warnings

FAILED = "[The tool call failed.]"
_OUTCOME_UNKNOWN = "No result was recorded. The outcome is unknown: it may or may not have run."


@dataclass(slots=True)
class Reminder:
    """A message in DeepSeek's `latest_reminder` role."""

    position: int
    text: str


AnsweredCall = tuple[PastCall, ToolResult]
Tail = list[UserContent | ToolResult | Reminder]
"""What follows the results: the user's content, and results that answer no call."""
TurnPair = tuple[list[AssistantBlock], list[AnsweredCall], Tail]
"""An assistant turn's content, its calls with their results, and the rest of the user turn."""


class Round:
    """The assistant's messages, and the results and user content that come after them."""

    __slots__ = ("_tail", "_unanswered", "_warnings", "assistant_turns", "has_user_content")

    def __init__(self, warnings: Warnings) -> None:
        self.assistant_turns: list[AssistantTurn] = []
        self.has_user_content = False  # or results. The next reply then starts a new round
        self._tail: Tail = []
        self._unanswered: dict[str, list[PastCall]] = {}  # by id
        self._warnings = warnings

    @property
    def awaits_results(self) -> bool:
        return any(self._unanswered.values())

    def add_assistant(self, turn: AssistantTurn) -> None:
        self.assistant_turns.append(turn)
        for call in turn.calls:
            self._unanswered.setdefault(call.id, []).append(call)

    def add_content(self, content: UserContent | Reminder) -> None:
        self.has_user_content = True
        self._tail.append(content)

    def add_result(self, result: ToolResult) -> None:
        self.has_user_content = True
        call = self._claim(result)
        if call is None:
            self._tail.append(result)
            return
        call.result = result
        if self._tail:
            problem = "is a tool result after other content"
            self._warnings.repair(result.position, problem, "it goes first")

    def _claim(self, result: ToolResult) -> PastCall | None:
        """Find the call that a result answers: by id or, where one is missing, by name or order."""
        same_id = self._unanswered.get(result.call_id)
        if result.call_id and same_id:
            return same_id.pop(0)
        queues = [self._unanswered.get("", [])]
        if not result.call_id:
            queues += self._unanswered.values()
        for queue in queues:
            for call in queue:
                if result.name in ("", call.name):
                    queue.remove(call)
                    return call
        return None

    def pairs(self) -> list[TurnPair]:
        """Return the round as alternating turns, in which every call has a result."""
        turns = self.assistant_turns
        if len(turns) == 1:
            plain_talk: TurnPair = turns[0].blocks, [], self._tail
            return [self._pair(turns, self._tail) if turns[0].calls else plain_talk]
        pairs, start, answered = [], 0, False
        for end, turn in enumerate(turns[:-1], start=1):
            answered = answered or any(call.result for call in turn.calls)
            has_valid_call = any(call.arguments is not None for call in turn.calls)
            if has_valid_call and not answered:  # the model went on without a result
                pairs.append(self._pair(turns[start:end], []))
                start = end
        return [*pairs, self._pair(turns[start:], self._tail)]

    def _pair(self, turns: list[AssistantTurn], tail: Tail) -> TurnPair:
        blocks: list[AssistantBlock] = []
        calls: list[AnsweredCall] = []
        for turn in turns:
            if calls and turn.blocks:
                self._warnings.repair(turn.position, "follows a tool call", "it goes first")
            blocks += turn.blocks
            for call in turn.calls:
                if result := self._outcome(call):
                    calls.append((call, result))
        return blocks, calls, tail

    def _outcome(self, call: PastCall) -> ToolResult | None:
        """Return what to send as a call's result, or None to leave the call out."""
        if call.arguments is None:
            remedy = "it is sent with no arguments" if call.result else "it is left out"
            self._warnings.repair(call.position, "has an invalid tool call", remedy)
        elif call.result is None:
            remedy = "the model is told that the outcome is unknown"
            self._warnings.repair(call.position, "has a tool call with no result", remedy)
            unknown: list[UserContent] = [text_block(_OUTCOME_UNKNOWN)]
            return ToolResult(call.position, call.id, call.name, unknown, failed=True)
        return call.result
