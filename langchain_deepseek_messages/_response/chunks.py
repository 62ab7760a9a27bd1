"""Writes a growing reply as LangChain chunks, whose sum is the finished message."""

from collections.abc import Sequence
from time import monotonic
from typing import Any, assert_never

from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from .._wire.blocks import standard_block, standard_citation
from .._wire.json import Json
from .message import CallResult, generation_info, opening_metadata
from .parts import Part, TextPart, ThinkingPart, ToolCallPart, WebPart
from .reply import Listener, ModelReply

# LangChain completes unfinished JSON when it adds chunks, and would run a cut call. After any
# prefix, inside a string or not, this leaves a mismatched bracket, on which its parser gives up.
SEAL = ' [cut}"[cut}'

# Chunks with arguments are costly to build and to add, so tiny fragments that come fast are joined.
_JOIN_CHARACTERS = 64
_JOIN_SECONDS = 0.02
# LangChain copies all the arguments so far for each chunk that it adds. Fragments that grow with
# the call keep that linear.
_JOIN_SHARE = 1 / 256


class ChunkWriter(Listener):
    is_watched = True

    def __init__(self, result: CallResult) -> None:
        self._written = 0
        self._ready: list[ChatGenerationChunk] = []
        self._result = result
        self._as_blocks = result.as_blocks
        self._held_call: ToolCallPart | None = None
        self._held = ""
        self._argument_length = 0
        self._released_at = 0.0

    def take(self) -> list[ChatGenerationChunk]:
        ready, self._ready = self._ready, []
        return ready

    def began(self, reply: ModelReply) -> None:
        if self._written:  # a follow-up: the message keeps its id
            return
        self._opening = opening_metadata(reply, self._result.model)
        # Copying these two costs a fraction of validating new ones for every token.
        self._blank_message = AIMessageChunk(content="", id=self._result.id_for(reply))
        self._blank_chunk = ChatGenerationChunk(message=self._blank_message)

    def opened(self, call: ToolCallPart) -> None:
        self.release()
        self._write_fragment(call, "", id=call.id, name=call.name)

    def grew(self, part: Part, text: str) -> None:
        if isinstance(part, TextPart):
            self.answer_chunks += 1
            block = {"type": "text", "text": text, "index": part.index}
            self._write([block] if self._as_blocks else text, {}, text)
        elif isinstance(part, ThinkingPart):
            if self._as_blocks:
                self._write([{"type": "reasoning", "reasoning": text, "index": part.index}], {})
            else:
                self._write("", {"reasoning_content": text})
        elif isinstance(part, ToolCallPart):
            self._hold(part, text)
        elif not isinstance(part, WebPart):  # which is written whole, when it closes
            assert_never(part)

    def closed(self, part: Part) -> None:
        self.release()
        if isinstance(part, WebPart):
            self.answer_chunks += 1
            self._write([{**standard_block(part.wire), "index": part.index}], {})
        elif isinstance(part, TextPart) and part.citations and part.pieces and self._as_blocks:
            # All at once: events v3 keeps only the last batch.
            cited = [standard_citation(citation) for citation in part.citations]
            self._write(
                [{"type": "text", "text": "", "annotations": cited, "index": part.index}], {}
            )

    def rejected(self, call: ToolCallPart) -> None:
        self._write_fragment(call, SEAL)

    def release(self) -> None:
        """Write the argument fragments that are being held."""
        if self._held_call is not None:
            self._write_fragment(self._held_call, self._held)
            self._argument_length += len(self._held)
            self._held_call, self._held = None, ""
            self._released_at = monotonic()

    def finish(self) -> None:
        if refusal := self._result.refusal:
            self._write([{**refusal, "index": len(self._result.parts)}], {})
        fields = self._result.closing_fields()
        fields["response_metadata"] |= self._metadata()
        self._write_message([] if self._as_blocks else "", chunk_position="last", **fields)
        self._ready[-1].generation_info = generation_info(fields["response_metadata"])

    def _hold(self, call: ToolCallPart, fragment: str) -> None:
        if call is not self._held_call:
            self.release()
            self._held_call = call
        self._held += fragment
        length = len(self._held)
        is_due = length >= _JOIN_CHARACTERS or monotonic() - self._released_at > _JOIN_SECONDS
        if is_due and length >= self._argument_length * _JOIN_SHARE:
            self.release()

    def _write_fragment(self, call: ToolCallPart, arguments: str, **identity: str) -> None:
        self.answer_chunks += 1
        fragment = {"type": "tool_call_chunk", "args": arguments, "index": call.index, **identity}
        content: str | list[Json] = [fragment] if self._as_blocks else ""
        if identity:
            metadata = self._metadata()
            self._write_message(content, tool_call_chunks=[fragment], response_metadata=metadata)
        else:  # validation would only try to parse the fragment by itself
            self._write(content, {}, calls=[{**fragment, "id": None, "name": None}])

    def _write_message(self, content: str | list[Any], **fields: Any) -> None:
        message = AIMessageChunk(content=content, id=self._blank_message.id, **fields)
        self._push(message, "")

    def _write(
        self,
        content: str | list[Json],
        additional_kwargs: Json,
        text: str = "",
        calls: Sequence[Json] = (),
    ) -> None:
        fields = {
            "content": content,
            "additional_kwargs": additional_kwargs,
            "response_metadata": self._metadata(),
            "tool_calls": [],
            "invalid_tool_calls": [],
            "tool_call_chunks": [*calls],
        }
        self._push(self._blank_message.model_copy(update=fields), text)

    def _push(self, message: AIMessageChunk, text: str) -> None:
        self._ready.append(self._blank_chunk.model_copy(update={"message": message, "text": text}))
        self._written += 1

    def _metadata(self) -> Json:
        metadata = {} if self._written else dict(self._opening)
        if self._as_blocks:
            metadata["output_version"] = "v1"
        return metadata
