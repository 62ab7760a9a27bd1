"""Pairs past tool calls with their results, and writes both as wire blocks.

A round is the assistant's messages, and what follows them up to its next reply. A repair depends
only on its own round, so it gives the same bytes on every later turn.
"""

from dataclasses import dataclass

from .._wire.blocks import AssistantBlock, ToolUseBlock, text_block
from .assistant import AssistantTurn, PastCall
from .content import ToolResult
from .media import Attachment
from .pending_warnings import Warnings
from .tools import wire_name
from .turns import ToolResultBlock, UserBlock, UserContent

FAILED = "[The tool call failed.]"
_OUTCOME_UNKNOWN = "No result was recorded. The outcome is unknown: it may or may not have run."

_FOLLOWS = {
    "document": "[A document that the tool returned follows the tool results.]",
    "image": "[An image that the tool returned follows the tool results.]",
}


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


def write_calls(
    calls: list[AnsweredCall], warnings: Warnings, *, moves_images: bool
) -> tuple[list[ToolUseBlock], list[UserBlock]]:
    """Return the blocks that end an assistant turn, and those that start the next user turn."""
    uses: dict[str, ToolUseBlock] = {}
    results: list[UserBlock] = []
    moved: list[UserBlock] = []
    for call, result in calls:
        call_id = call.id if call.id and call.id not in uses else _new_id(call, uses, warnings)
        name, arguments = wire_name(call.name), call.arguments or {}
        uses[call_id] = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        results.append(_result_block(result, call_id, moved, moves_images=moves_images))
    return list(uses.values()), results + moved


def write_stray_result(result: ToolResult, warnings: Warnings) -> list[UserContent]:
    """Return a result that answers no call, as labelled text."""
    problem = "is a tool result with no call before it"
    warnings.repair(result.position, problem, "it is sent as labelled text")
    tool = f"the tool {result.name!r}" if result.name else "a tool"
    label = f"[{'Error from' if result.failed else 'Result of'} an earlier call to {tool}]"
    return [text_block(label), *result.parts, text_block("[End of result]")]


def _new_id(call: PastCall, taken: dict[str, ToolUseBlock], warnings: Warnings) -> str:
    warnings.repair(call.position, "has a missing or repeated tool call id", "it gets a new one")
    call_id = f"{call.id or 'call'}_{call.position}_{len(taken)}"
    while call_id in taken:
        call_id += "_"
    return call_id


def _result_block(
    result: ToolResult, call_id: str, moved: list[UserBlock], *, moves_images: bool
) -> ToolResultBlock:
    """Build a result. The attachments that it cannot hold are added to `moved`."""
    if len(result.parts) == 1 and isinstance(result.parts[0], dict) and not result.failed:
        return {"type": "tool_result", "tool_use_id": call_id, "content": result.parts[0]["text"]}
    # The service ignores `is_error`, so the content has to say it.
    parts: list[UserContent] = [text_block(FAILED)] if result.failed else []
    for part in result.parts:
        if isinstance(part, Attachment) and (moves_images or part.kind == "document"):
            moved.append(part)
            part = text_block(_FOLLOWS[part.kind])
        parts.append(part)
    texts = [part["text"] for part in parts if isinstance(part, dict)]
    content = "\n\n".join(texts) if len(texts) == len(parts) else parts
    block: ToolResultBlock = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    if result.failed:
        block["is_error"] = True
    return block
