"""Applies a stream's block events to a reply.

Gateways are untidy about indexes and about opening and closing blocks. Whatever still has one
meaning is read, and logged.
"""

import json
import uuid

from .._wire.blocks import RESULT_TYPES
from .._wire.json import Json, parse_arguments
from .fields import malformed, non_empty, optional, required
from .parts import Part, TextPart, ThinkingPart, ToolCallPart, WebPart
from .reply import ModelReply

_Prose = type[TextPart] | type[ThinkingPart]
_PROSE_DELTAS: dict[str, tuple[str, _Prose]] = {
    "text_delta": ("text", TextPart),
    "thinking_delta": ("thinking", ThinkingPart),
}


class _UnknownBlock:
    """A block of a type that we do not know. Its deltas are passed over."""


_Block = Part | _UnknownBlock


class BlockReader:
    def __init__(self, reply: ModelReply) -> None:
        self.open: dict[int | None, _Block] = {}
        self._reply = reply
        self._closed: dict[int | None, _Block] = {}
        self._latest_prose: dict[type, TextPart | ThinkingPart] = {}
        self._stopped_calls: list[ToolCallPart] = []
        self._starts = 0

    @property
    def has_blocks(self) -> bool:
        return bool(self._starts or self._latest_prose)

    def has_used(self, event: Json) -> bool:
        index = optional(event, "index", int)
        return index in self.open or index in self._closed

    def start(self, event: Json) -> None:
        index, wire = optional(event, "index", int), required(event, "content_block", dict)
        earlier = self.open.get(index)
        if (
            isinstance(earlier, ToolCallPart)
            and earlier.id == wire.get("id")
            and not earlier.pieces
        ):
            return self._reply.tolerate("a call that starts twice")
        if index != self._starts:
            self._reply.tolerate("untidy block indexes")
        if earlier is not None:
            self._close(index)
        self._starts += 1
        self.open[index] = self._open_block(wire)
        self._move_on(wire)
        return None

    def delta(self, event: Json) -> bool:
        """Apply a delta, and say whether it was progress."""
        index, delta = optional(event, "index", int), required(event, "delta", dict)
        block, kind = self.open.get(index) or self._stray_block(index), required(delta, "type", str)
        if type(block) is _UnknownBlock:
            return True
        if kind in _PROSE_DELTAS:
            name, prose = _PROSE_DELTAS[kind]
            text = required(delta, name, str)
            if text:
                latest = self._latest_prose.get(prose)
                is_in_place = latest is block
                self._reply.append(
                    latest if latest and is_in_place else self._home_of(text, prose, block), text
                )
            return bool(text)
        if kind == "input_json_delta":
            return self._add_arguments(block, required(delta, "partial_json", str))
        return self._annotate(block, kind, delta)

    def stop(self, event: Json) -> None:
        index = optional(event, "index", int)
        if index is None and len(self.open) == 1:
            index = next(iter(self.open))
        if index not in self.open:
            self._reply.tolerate("a stop for a block that is not open")
            return
        if isinstance(block := self.open[index], ToolCallPart):
            self._stopped_calls.append(block)
        self._close(index)

    def _move_on(self, started: Json) -> None:
        """Note that a block follows the stopped calls. Parts and closes that we infer never do."""
        for call in self._stopped_calls:
            call.has_moved_on = call.id != started.get("id")
        self._stopped_calls.clear()

    def _stray_block(self, index: int | None) -> _Block | None:
        """Return the block that a delta with no open index can only mean, if there is one."""
        self._reply.tolerate("a delta for a block that is not open")
        if index is None and len(self.open) == 1:
            return next(iter(self.open.values()))
        return self._closed.get(index)

    def _home_of(self, text: str, prose: _Prose, block: _Block | None) -> Part:
        """Return the part for text or thinking that came in a block of another kind, or in none."""
        if type(block) is prose:  # the envelope's lengths could not tell the two blocks apart
            raise malformed("two blocks of one kind are interleaved")
        self._reply.tolerate("a delta in a block of another kind")
        if isinstance(block, ToolCallPart) and text.strip():
            block.has_stray_text = True
        latest = self._latest_prose.get(prose)
        is_current = latest is not None and (
            not self._reply.parts or self._reply.parts[-1] is latest
        )
        return latest if latest and is_current else self._new_prose(prose)

    def _add_arguments(self, block: _Block | None, fragment: str) -> bool:
        if not fragment:
            return False
        if not isinstance(block, ToolCallPart | WebPart):
            raise malformed("arguments come for no call")
        self._reply.append(block, fragment)
        return True

    def _annotate(self, block: _Block | None, kind: str, delta: Json) -> bool:
        if kind == "signature_delta" and isinstance(block, ThinkingPart):
            block.signature = (block.signature or "") + required(delta, "signature", str)
        elif kind == "citations_delta" and isinstance(block, TextPart):
            block.citations.append(required(delta, "citation", dict))
        else:
            self._reply.tolerate("a delta of an unknown or misplaced kind")
            if isinstance(block, ToolCallPart) and delta.get("partial_json"):
                block.has_unread_arguments = True
            return False
        return True

    def _open_block(self, wire: Json) -> _Block:
        kind = required(wire, "type", str)
        if kind in ("text", "thinking"):
            return self._open_prose(kind, wire)
        if kind == "tool_use":
            call_id = optional(wire, "id", str) or f"call_{uuid.uuid4().hex[:24]}"
            call = self._reply.open_call(call_id, optional(wire, "name", str) or "")
            call.arguments = optional(wire, "input", dict) or {}
            return call
        if kind == "server_tool_use":
            non_empty(wire, "name")
            optional(wire, "input", dict)
            return self._reply.open_web("server_tool_use", non_empty(wire, "id"), wire)
        if kind in RESULT_TYPES:
            return self._reply.open_web("server_tool_result", non_empty(wire, "tool_use_id"), wire)
        self._reply.skipped_types.append(kind[:40])
        return _UnknownBlock()

    def _new_prose(self, prose: _Prose) -> TextPart | ThinkingPart:
        part = self._reply.open_text() if prose is TextPart else self._reply.open_thinking()
        self._latest_prose[prose] = part
        return part

    def _open_prose(self, kind: str, wire: Json) -> Part:
        part = self._new_prose(TextPart if kind == "text" else ThinkingPart)
        if isinstance(part, ThinkingPart):
            part.signature = optional(wire, "signature", str)
        else:
            for citation in optional(wire, "citations", list) or ():
                part.citations.append(required({"citation": citation}, "citation", dict))
        if text := optional(wire, kind, str):
            self._reply.append(part, text)
        return part

    def _close(self, index: int | None) -> None:
        block = self._closed[index] = self.open.pop(index)
        if isinstance(block, _UnknownBlock):
            return
        if isinstance(block, ToolCallPart) and not block.pieces and block.arguments:
            # It came whole. This spaces it as the service does, and keeps an infinity in sight.
            self._reply.append(block, json.dumps(block.arguments, ensure_ascii=False))
        elif isinstance(block, WebPart) and block.pieces:
            block.wire["input"] = parse_arguments(block.text) or {}
        self._reply.close(block)
