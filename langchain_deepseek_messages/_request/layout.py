"""Cuts a message's content back into the blocks that its envelope describes."""

from typing import assert_never

from .._wire.blocks import AssistantBlock, TextBlock, ThinkingBlock, WebBlock
from .._wire.json import Json
from ..replay import ReplayBlock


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
