"""Cuts a message's content back into the blocks that its envelope describes."""

from .._wire.json import Json
from ..replay import ReplayBlock


class WebContent:
    """A message's server tool blocks and citations, to be put back in their places."""

    def __init__(self, blocks: list[Json]) -> None:
        self.citations: dict[int, list[Json]] = {}  # by where their text starts
        self._blocks: dict[tuple[str, str], list[Json]] = {}
        start = 0
        for block in blocks:
            if "citations" in block:
                self.citations[start] = block["citations"]
            elif "tool_use_id" in block:
                self._add("server_tool_result", block["tool_use_id"], block)
            elif block["type"] == "server_tool_use":
                self._add("server_tool_use", block["id"], block)
            start += len(block["text"]) if block["type"] == "text" else 0

    def _add(self, kind: str, call_id: str, block: Json) -> None:
        self._blocks.setdefault((kind, call_id), []).append(block)

    def take(self, entry: ReplayBlock) -> list[Json]:
        queue = self._blocks.get((entry["kind"], entry["id"]))
        return [queue.pop(0)] if queue else []

    def rest(self) -> list[Json]:
        return [block for queue in self._blocks.values() for block in queue]


def lay_out(
    entries: list[ReplayBlock], reasoning: str, text: str, web: WebContent | None, *, signed: bool
) -> list[Json]:
    """Return the reply's blocks, other than its calls. No content comes from the envelope."""
    blocks: list[Json] = []
    reasoning_end = text_end = 0
    for entry in entries:
        kind = entry["kind"]
        if kind == "thinking":
            start, reasoning_end = reasoning_end, reasoning_end + entry["length"]
            thought = reasoning[start:reasoning_end]
            if signed and "signature" in entry:
                blocks.append({"type": kind, "thinking": thought, "signature": entry["signature"]})
            elif thought:
                blocks.append({"type": kind, "thinking": thought})
        elif kind == "text" and entry["length"]:
            start, text_end = text_end, text_end + entry["length"]
            blocks.append({"type": kind, "text": text[start:text_end]})
            if web and start in web.citations:
                blocks[-1]["citations"] = web.citations[start]
        elif web and kind != "text":
            blocks += web.take(entry)
    return blocks + web.rest() if web else blocks
