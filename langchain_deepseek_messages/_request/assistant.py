"""Reads an assistant message from any provider, in any content shape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage

from .._wire.json import Json
from .._wire.web import wire_block, wire_citations
from ..errors import HistoryWarning
from ..replay import ENVELOPE_KEY, ReplayBlock, UnusableEnvelopeError, align
from .content import (
    AUDIO_VIDEO_TYPES,
    CALL_TYPES,
    REASONING_TYPES,
    TEXT_TYPES,
    Result,
    blocks_of,
    text_block,
    unsupported,
)
from .layout import WebContent, lay_out
from .report import Report
from .roles import read_openai_call


@dataclass(slots=True, eq=False)
class Call:
    id: str
    name: str
    arguments: Json | None  # None if they were not a JSON object
    result: Result | None = None


@dataclass(slots=True)
class AssistantTurn:
    """An assistant message: its thinking, text and web blocks in order, and its calls."""

    position: int
    blocks: list[Json]
    calls: list[Call]


class AssistantReader:
    """`same_model` says whether a name in an envelope means the model now being called."""

    def __init__(self, report: Report, same_model: Callable[[str], bool]) -> None:
        self._report = report
        self._same_model = same_model

    def read(self, message: AIMessage, position: int) -> AssistantTurn:
        content, extra = message.content, message.additional_kwargs
        if isinstance(content, str):
            blocks, inline_calls, thought, text = None, None, "", content
        else:
            blocks, inline_calls = self._read_blocks(content, position, own=ENVELOPE_KEY in extra)
            thought, text = _joined(blocks, "thinking"), _joined(blocks, "text")
        # After events v3 the reasoning is in both places.
        beside = self._side_reasoning(extra, position) if extra and not thought else ""
        calls = _read_calls(message, inline_calls)
        if (envelope := extra.get(ENVELOPE_KEY)) is not None:
            try:
                model, entries = align(envelope, thought or beside, text)
            except UnusableEnvelopeError as problem:
                note = f"The replay envelope of messages[{position}] {problem}: it goes unsigned."
                self._report.note(HistoryWarning, note)
            else:
                if message.invalid_tool_calls:
                    _restore_order(calls, entries)
                web, signed = WebContent(blocks) if blocks else None, self._same_model(model)
                blocks = lay_out(entries, thought or beside, text, web, signed=signed)
                return AssistantTurn(position, blocks, calls)
        if blocks is None:
            blocks = [text_block(str(said))] if (said := text or extra.get("refusal")) else []
        return AssistantTurn(position, [_thinking(beside), *blocks] if beside else blocks, calls)

    def _read_blocks(
        self, content: list[Any], position: int, *, own: bool
    ) -> tuple[list[Json], list[Json]]:
        blocks: list[Json] = []
        calls: list[Json] = []
        for kind, block in blocks_of(content):
            if kind in CALL_TYPES:
                calls.append(block)
                continue
            found = self._read_block(kind, block, position, own=own)
            if found and calls and not own:
                self._report.repair(position, "has content after a tool call", "it goes first")
            blocks += found
        return blocks, calls

    def _read_block(self, kind: str, block: Json, position: int, *, own: bool) -> list[Json]:
        if kind in TEXT_TYPES or kind == "refusal":
            text = block.get("text") or block.get("refusal")
            citations = wire_citations(block.get("annotations")) if own else []
            cited = {"citations": citations} if citations else {}
            return [text_block(str(text)) | cited] if text else []
        if kind in REASONING_TYPES:
            return [_thinking(text) for text in self._reasoning_texts(block, position)]
        if kind in AUDIO_VIDEO_TYPES:
            raise unsupported(kind, position)
        if web_block := wire_block(block):
            return [web_block]
        problem = f"has a {kind[:40]!r} block that cannot be replayed"
        self._report.repair(position, problem, "it is left out")
        return []

    def _side_reasoning(self, extra: Json, position: int) -> str:
        reasoning = extra.get("reasoning_content") or extra.get("reasoning")
        if isinstance(reasoning, dict):
            return "\n\n".join(self._reasoning_texts(reasoning, position))
        return reasoning if isinstance(reasoning, str) else ""

    def _reasoning_texts(self, block: Json, position: int) -> list[str]:
        extras = block.get("extras")
        encrypted = isinstance(extras, dict) and extras.get("encrypted_content")
        if encrypted or block.get("encrypted_content") or block.get("type") == "redacted_thinking":
            self._report.repair(position, "has encrypted reasoning", "that part is left out")
        texts: list[str] = []
        for name in ("thinking", "reasoning", "reasoning_content", "summary", "content", "text"):
            value = block.get(name)
            for item in value if isinstance(value, list) else [value]:
                text = item.get("text") if isinstance(item, dict) else item
                if text and isinstance(text, str):
                    texts.append(text)
        return texts


def _joined(blocks: list[Json], kind: str) -> str:
    return "".join([block[kind] for block in blocks if block["type"] == kind])


def _thinking(text: str) -> Json:
    return {"type": "thinking", "thinking": text}


def _read_calls(message: AIMessage, inline_calls: list[Json] | None) -> list[Call]:
    given: list[Any] = message.tool_calls + message.invalid_tool_calls
    if not given and (inline_calls or "function_call" in message.additional_kwargs):
        given = _unlisted_calls(message, inline_calls or [])
    calls = []
    for call in given:
        arguments = call["args"] if isinstance(call.get("args"), dict) else None
        calls.append(Call(call.get("id") or "", call.get("name") or "unknown", arguments))
    return calls


def _unlisted_calls(message: AIMessage, inline_calls: list[Json]) -> list[Json]:
    """Find the calls of a message whose `tool_calls` was never filled in."""
    extra = message.additional_kwargs
    if isinstance(legacy := extra.get("function_call"), dict):
        inline_calls = [legacy]
    elif ENVELOPE_KEY in extra or "model_provider" in message.response_metadata:
        return []  # a chat model filled it in, so somebody has removed these calls
    return [
        read_openai_call({"args": call.get("input"), **call, "name": str(call.get("name") or "")})
        for call in inline_calls
    ]


def _restore_order(calls: list[Call], entries: list[ReplayBlock]) -> None:
    """Valid and invalid calls are in separate lists; only the envelope knows how they mixed."""
    ranks = {block.get("id"): rank for rank, block in enumerate(entries)}
    calls.sort(key=lambda call: ranks.get(call.id, len(entries)))
