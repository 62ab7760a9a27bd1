"""Pairs tool calls with their results, and repairs what the service would refuse.

A repair depends only on its own round, so it gives the same bytes on every later turn.
"""

from collections import deque

from .._wire.json import Json
from .assistant import AssistantTurn, Call
from .content import Part, Result, text_block
from .media import Attachment
from .report import Report
from .tools import wire_name

FAILED = "[The tool call failed.]"
_OUTCOME_UNKNOWN = "No result was recorded. The outcome is unknown: it may or may not have run."
_DOCUMENT_FOLLOWS = "[A document that the tool returned follows the tool results.]"


class Round:
    """The assistant's messages, and the results and user content that come after them."""

    __slots__ = ("_report", "_unanswered", "assistant_turns", "has_user_content", "user_parts")

    def __init__(self, report: Report) -> None:
        self.assistant_turns: list[AssistantTurn] = []
        self.user_parts: list[Part] = []
        self.has_user_content = False  # whether the assistant's part is over
        self._unanswered: dict[str, deque[Call]] = {}  # by id
        self._report = report

    def add_turn(self, turn: AssistantTurn) -> None:
        self.assistant_turns.append(turn)
        for call in turn.calls:
            self._unanswered.setdefault(call.id, deque()).append(call)

    def add_part(self, part: Part) -> None:
        self.has_user_content = True
        self.user_parts.append(part)

    def add_result(self, result: Result, position: int) -> None:
        self.has_user_content = True
        call = self._claim(result)
        if call is None:
            problem = "is a tool result with no call before it"
            self._report.repair(position, problem, "it is sent as labelled text")
            self.user_parts += _as_labelled_text(result)
            return
        call.result = result
        if self.user_parts:
            self._report.repair(position, "is a tool result after other content", "it goes first")

    def _claim(self, result: Result) -> Call | None:
        """Match by id. Where an id is missing on either side, match by name or by order."""
        if result.call_id and (queue := self._unanswered.get(result.call_id)):
            return queue.popleft()
        queues = [self._unanswered.get("", deque())]
        if not result.call_id:
            queues += self._unanswered.values()
        for queue in queues:
            for call in queue:
                if result.name in ("", call.name):
                    queue.remove(call)
                    return call
        return None

    def turns(self) -> list[tuple[list[Json], list[Part]]]:
        """Return pairs of an assistant turn's blocks and those of the user turn after it."""
        if (
            len(self.assistant_turns) == 1 and not self._unanswered
        ):  # plain talk, with nothing to pair
            return [(self.assistant_turns[0].blocks, self.user_parts)]
        pairs, start, answered = [], 0, False
        for index, turn in enumerate(self.assistant_turns[:-1], start=1):
            answered = answered or any(call.result for call in turn.calls)
            waiting = any(call.arguments is not None for call in turn.calls)
            if waiting and not answered:  # the model has since been told that nothing came back
                pairs.append(self._pair(self.assistant_turns[start:index], []))
                start = index
        return [*pairs, self._pair(self.assistant_turns[start:], self.user_parts)]

    def _pair(
        self, assistant_turns: list[AssistantTurn], tail: list[Part]
    ) -> tuple[list[Json], list[Part]]:
        blocks: list[Json] = []
        calls: dict[str, Json] = {}
        results: list[Part] = []
        documents: list[Part] = []
        for turn in assistant_turns:
            if calls and turn.blocks:
                self._report.repair(turn.position, "follows a tool call", "it goes first")
            blocks += turn.blocks
            for call in turn.calls:
                if result := self._outcome(call, turn.position):
                    call_id = self._unique_id(call.id, calls, turn.position)
                    calls[call_id] = _call_block(call, call_id)
                    results.append(_result_block(result, call_id, documents))
        return [*blocks, *calls.values()], results + documents + tail

    def _outcome(self, call: Call, position: int) -> Result | None:
        """Return what to send as a call's result, or None to leave the call out."""
        if call.arguments is None:
            remedy = "it is sent with no arguments" if call.result else "it is left out"
            self._report.repair(position, "has an invalid tool call", remedy)
        elif call.result is None:
            remedy = "the model is told that the outcome is unknown"
            self._report.repair(position, "has a tool call with no result", remedy)
            return Result(call.id, call.name, [text_block(_OUTCOME_UNKNOWN)], failed=True)
        return call.result

    def _unique_id(self, call_id: str, taken: dict[str, Json], position: int) -> str:
        if call_id and call_id not in taken:
            return call_id
        self._report.repair(position, "has a missing or repeated tool call id", "it gets a new one")
        call_id = f"{call_id or 'call'}_{position}_{len(taken)}"
        while call_id in taken:
            call_id += "_"
        return call_id


def _call_block(call: Call, call_id: str) -> Json:
    name = wire_name(call.name)
    return {"type": "tool_use", "id": call_id, "name": name, "input": call.arguments or {}}


def _result_block(result: Result, call_id: str, documents: list[Part]) -> Json:
    """Build a result. It cannot hold documents, so those are moved to `documents`."""
    block: Json = {"type": "tool_result", "tool_use_id": call_id}
    if len(result.parts) == 1 and isinstance(result.parts[0], dict) and not result.failed:
        block["content"] = result.parts[0]["text"]
        return block
    parts: list[Part] = [text_block(FAILED)] if result.failed else []  # is_error is ignored
    for part in result.parts:
        if isinstance(part, Attachment) and part.kind == "document":
            documents.append(part)
            part = text_block(_DOCUMENT_FOLLOWS)
        parts.append(part)
    block["content"] = _simplest(parts)
    return block | {"is_error": True} if result.failed else block


def _simplest(parts: list[Part]) -> str | list[Part]:
    texts = [part["text"] for part in parts if isinstance(part, dict)]
    return "\n\n".join(texts) if len(texts) == len(parts) else parts


def _as_labelled_text(result: Result) -> list[Part]:
    tool = f"the tool {result.name!r}" if result.name else "a tool"
    label = f"[{'Error from' if result.failed else 'Result of'} an earlier call to {tool}]"
    return [text_block(label), *result.parts, text_block("[End of result]")]
