"""Reads an assistant message from any provider, in any content shape."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, assert_never

from langchain_core.messages import AIMessage, BaseMessage

from .._wire.blocks import (
    AssistantBlock,
    TextBlock,
    ThinkingBlock,
    WebBlock,
    text_block,
    thinking_block,
    wire_block,
    wire_citations,
)
from .._wire.json import Json
from ..errors import HistoryWarning
from ..replay import ENVELOPE_KEY, ReplayBlock, UnusableEnvelopeError, align
from .content import CALL_TYPES, REASONING_TYPES, TEXT_TYPES, ToolResult, blocks_of
from .messages import read_openai_call, readable_text
from .pending_warnings import Warnings


@dataclass(slots=True, eq=False)
class PastCall:
    """A tool call in the history."""

    position: int
    id: str
    name: str
    arguments: Json | None  # None if they were not a JSON object
    result: ToolResult | None = None


@dataclass(slots=True)
class AssistantTurn:
    """An assistant message: its thinking, text and web blocks in order, and its calls."""

    position: int
    blocks: list[AssistantBlock]
    calls: list[PastCall]
    withdrawn_ids: Collection[str] = ()
    """The ids of calls that are not sent back. Their results are left out too."""
    reasoning_window: int | None = None
    """How many earlier turns kept their reasoning, if its request dropped that of older ones."""


class AssistantReader:
    """Reads past replies. `same_model` returns True for any name of the model being called."""

    def __init__(self, warnings: Warnings, same_model: Callable[[str], bool]) -> None:
        self._warnings = warnings
        self._same_model = same_model

    def read(self, message: AIMessage, position: int) -> AssistantTurn:
        extra = message.additional_kwargs
        envelope = extra.get(ENVELOPE_KEY)
        if (extra or message.response_metadata) and is_refused(message):
            # Content that moderation refused must not be sent back.
            withdrawn = {call.id for call in _read_calls(message, position, [])}
            return AssistantTurn(position, [], [], withdrawn)
        content = message.content
        inline_calls: list[Json] = []
        if isinstance(content, str):
            text = content or str(extra.get("refusal") or "")
            blocks: list[AssistantBlock] = [{"type": "text", "text": text}] if text else []
        else:
            blocks, inline_calls = self._read_blocks(content, position, own=envelope is not None)
        # After events v3 the reasoning is in both places, and must not be sent twice.
        if extra and (isinstance(content, str) or all(b["type"] != "thinking" for b in blocks)):
            reasoning = self._side_reasoning(extra, position)
            blocks = [thinking_block(reasoning), *blocks] if reasoning else blocks
        turn = AssistantTurn(position, blocks, _read_calls(message, position, inline_calls))
        if envelope is not None:
            self._apply_envelope(envelope, turn, message)
        return turn

    def _apply_envelope(self, envelope: Any, turn: AssistantTurn, message: AIMessage) -> None:
        """Restore the blocks, signatures and order of calls that the service sent."""
        content = ReplyContent(turn.blocks)
        try:
            model, entries = align(envelope, content.reasoning, content.text)
        except UnusableEnvelopeError as problem:
            note = f"The replay envelope of messages[{turn.position}] {problem}: it goes unsigned."
            self._warnings.note(HistoryWarning, note)
            return
        is_same_model = self._same_model(model)
        turn.blocks = content.lay_out(entries, signed=is_same_model)
        if is_same_model and type(envelope.get("reasoning_window")) is int:
            turn.reasoning_window = envelope["reasoning_window"]
        if message.invalid_tool_calls:
            _restore_order(turn.calls, entries)
            abandoned = [entry for entry in entries if entry.get("abandoned")]
            turn.withdrawn_ids = {entry.get("id", "") for entry in abandoned} - {""}
            turn.calls = [call for call in turn.calls if call.id not in turn.withdrawn_ids]

    def _read_blocks(
        self, content: list[Any], position: int, *, own: bool
    ) -> tuple[list[AssistantBlock], list[Json]]:
        """Return the blocks other than calls, and the calls."""
        blocks: list[AssistantBlock] = []
        calls: list[Json] = []
        for kind, block in blocks_of(content):
            if kind in CALL_TYPES:
                calls.append(block)
                continue
            found = self._read_block(kind, block, position, own=own)
            if found and calls and not own:
                self._warnings.repair(position, "has content after a tool call", "it goes first")
            blocks += found
        return blocks, calls

    def _read_block(
        self, kind: str, block: Json, position: int, *, own: bool
    ) -> list[AssistantBlock]:
        if kind in TEXT_TYPES or kind == "refusal":
            text = _text(block, with_citations=own)
            return [text] if text["text"] else []
        if kind in REASONING_TYPES:
            return [thinking_block(text) for text in self._reasoning_texts(block, position)]
        if web_block := wire_block(block):
            return [web_block]
        problem = f"has a {kind[:40]!r} block that cannot be replayed"
        readable = readable_text(kind, block)
        remedy = "it goes as text" if readable else "it is left out"
        self._warnings.repair(position, problem, remedy)
        return [text_block(readable)] if readable else []

    def _side_reasoning(self, extra: Json, position: int) -> str:
        reasoning = extra.get("reasoning_content") or extra.get("reasoning")
        if isinstance(reasoning, dict):
            return "\n\n".join(self._reasoning_texts(reasoning, position))
        return reasoning if isinstance(reasoning, str) else ""

    def _reasoning_texts(self, block: Json, position: int) -> list[str]:
        extras = block.get("extras")
        encrypted = isinstance(extras, dict) and extras.get("encrypted_content")
        if encrypted or block.get("encrypted_content") or block.get("type") == "redacted_thinking":
            self._warnings.repair(position, "has encrypted reasoning", "that part is left out")
        texts: list[str] = []
        for name in ("thinking", "reasoning", "reasoning_content", "summary", "content", "text"):
            value = block.get(name)
            for item in value if isinstance(value, list) else [value]:
                text = item.get("text") if isinstance(item, dict) else item
                if text and isinstance(text, str):
                    texts.append(text)
        return texts


def is_refused(message: BaseMessage) -> bool:
    """Return True if moderation refused this reply."""
    envelope = message.additional_kwargs.get(ENVELOPE_KEY)
    if isinstance(envelope, dict) and envelope.get("refused"):
        return True
    return message.response_metadata.get("stop_reason") == "refusal"


def _text(block: Json, *, with_citations: bool) -> TextBlock:
    text = text_block(str(block.get("text") or block.get("refusal") or ""))
    citations = wire_citations(block.get("annotations")) if with_citations else []
    if citations:
        text["citations"] = citations
    return text


def _read_calls(message: AIMessage, position: int, inline_calls: list[Json]) -> list[PastCall]:
    given: list[Any] = message.tool_calls + message.invalid_tool_calls
    if not given and (inline_calls or "function_call" in message.additional_kwargs):
        given = _unlisted_calls(message, inline_calls)
    calls = []
    for call in given:
        arguments = call["args"] if isinstance(call.get("args"), dict) else None
        name = call.get("name") or "unknown"
        calls.append(PastCall(position, call.get("id") or "", name, arguments))
    return calls


def _unlisted_calls(message: AIMessage, inline_calls: list[Json]) -> list[Json]:
    """Find the calls of a message whose `tool_calls` was never filled in."""
    extra = message.additional_kwargs
    if isinstance(extra.get("function_call"), dict):
        inline_calls = [extra["function_call"]]
    elif ENVELOPE_KEY in extra or "model_provider" in message.response_metadata:
        return []  # a chat model filled it in, so these calls were removed on purpose
    return [
        read_openai_call({**call, "name": str(call.get("name") or "")}) for call in inline_calls
    ]


def _restore_order(calls: list[PastCall], entries: list[ReplayBlock]) -> None:
    """Sort calls as the envelope has them, since a message keeps invalid ones in another list."""
    ranks = {block.get("id"): rank for rank, block in enumerate(entries)}
    calls.sort(key=lambda call: ranks.get(call.id, len(entries)))


class ReplyContent:
    """The content of one of our replies, to be split into the blocks that its envelope lists."""

    __slots__ = ("_citations", "_web", "reasoning", "text")

    def __init__(self, blocks: list[AssistantBlock]) -> None:
        self._citations: dict[int, list[Json]] = {}  # by where their text starts
        self._web: dict[tuple[str, str], list[WebBlock]] = {}  # by envelope kind and id
        texts, thoughts, length = [], [], 0
        for block in blocks:
            if block["type"] == "text":
                if "citations" in block:
                    self._citations[length] = block["citations"]
                texts.append(block["text"])
                length += len(block["text"])
            elif block["type"] == "thinking":
                thoughts.append(block["thinking"])
            elif block["type"] == "server_tool_use":
                self._web.setdefault(("server_tool_use", block["id"]), []).append(block)
            elif block["type"] != "tool_use":
                self._web.setdefault(("server_tool_result", block["tool_use_id"]), []).append(block)
        self.text, self.reasoning = "".join(texts), "".join(thoughts)

    def lay_out(self, entries: list[ReplayBlock], *, signed: bool) -> list[AssistantBlock]:
        """Return the reply's blocks, other than its calls. No content comes from the envelope."""
        blocks: list[AssistantBlock] = []
        reasoning_start = text_start = 0
        for entry in entries:
            kind = entry["kind"]
            if kind == "thinking":
                blocks += self._thinking_at(reasoning_start, entry, signed=signed)
                reasoning_start += entry["length"]
            elif kind == "text":
                blocks += self._text_at(text_start, entry["length"])
                text_start += entry["length"]
            elif kind == "server_tool_use" or kind == "server_tool_result":
                queue = self._web.get((kind, entry["id"]))
                blocks += [queue.pop(0)] if queue else []
            elif kind != "tool_use":
                assert_never(kind)
        for unplaced in self._web.values():
            blocks += unplaced
        return blocks

    def _thinking_at(self, start: int, entry: ReplayBlock, *, signed: bool) -> list[ThinkingBlock]:
        if entry.get("abandoned"):
            return []
        thought = self.reasoning[start : start + entry["length"]]
        if signed and "signature" in entry:
            return [{"type": "thinking", "thinking": thought, "signature": entry["signature"]}]
        return [{"type": "thinking", "thinking": thought}] if thought else []

    def _text_at(self, start: int, length: int) -> list[TextBlock]:
        block: TextBlock = {"type": "text", "text": self.text[start : start + length]}
        if start in self._citations:
            block["citations"] = self._citations[start]
        return [block] if length else []
