"""Cuts a message's content back into the blocks that its envelope describes."""

from .._json import Json
from ..replay import ReplayBlock, ReplayEnvelope, total_length


def lay_out(blocks: list[Json], envelope: ReplayEnvelope, *, signed: bool) -> list[Json]:
    """Return the reply's blocks, other than its calls. All content comes from `blocks`."""
    content = _Content(blocks)
    entries = envelope["blocks"]
    if total_length(entries, "text") != len(content.text):
        entries = _with_one_text_slot(entries, len(content.text))
    laid_out = []
    for entry in entries:
        if entry["kind"] != "tool_use" and (block := content.take(entry, signed=signed)):
            laid_out.append(block)
    return laid_out + [block for queue in content.web.values() for block in queue]


def _with_one_text_slot(entries: list[ReplayBlock], length: int) -> list[ReplayBlock]:
    """Edited text no longer fits its slots, so all of it goes into the last."""
    slots = [place for place, entry in enumerate(entries) if entry["kind"] == "text"]
    last = slots[-1] if slots else len(entries)
    before = [entry for entry in entries[:last] if entry["kind"] != "text"]
    return [*before, {"kind": "text", "length": length}, *entries[last + 1 :]]


class _Content:
    """A message's reasoning, text and web blocks, to be handed out piece by piece."""

    __slots__ = ("_citations", "_reasoning", "_reasoning_used", "_text_used", "text", "web")

    def __init__(self, blocks: list[Json]) -> None:
        self.text = self._reasoning = ""
        self.web: dict[tuple[str, str], list[Json]] = {}
        self._citations: dict[int, list[Json]] = {}  # by where their text starts
        self._text_used = self._reasoning_used = 0
        for block in blocks:
            if block["type"] == "thinking":
                self._reasoning += block["thinking"]
            elif block["type"] == "text":
                if "citations" in block:
                    self._citations[len(self.text)] = block["citations"]
                self.text += block["text"]
            elif block["type"] == "server_tool_use":
                self.web.setdefault(("server_tool_use", block["id"]), []).append(block)
            else:
                self.web.setdefault(("server_tool_result", block["tool_use_id"]), []).append(block)

    def take(self, entry: ReplayBlock, *, signed: bool) -> Json | None:
        if entry["kind"] == "thinking":
            return self._take_thinking(entry, signed=signed)
        if entry["kind"] == "text":
            return self._take_text(entry["length"])
        queue = self.web.get((entry["kind"], entry["id"]))
        return queue.pop(0) if queue else None

    def _take_thinking(self, entry: ReplayBlock, *, signed: bool) -> Json | None:
        start = self._reasoning_used
        self._reasoning_used += entry["length"]
        block = {"type": "thinking", "thinking": self._reasoning[start : self._reasoning_used]}
        if signed and "signature" in entry:
            block["signature"] = entry["signature"]
        elif not entry["length"]:
            return None
        return block

    def _take_text(self, length: int) -> Json | None:
        start = self._text_used
        self._text_used += length
        block: Json = {"type": "text", "text": self.text[start : self._text_used]}
        if start in self._citations:
            block["citations"] = self._citations[start]
        return block if length else None
