"""The one message that the caller gets, from the replies of a call."""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage

from .._support.warn import warn
from .._wire.json import Json
from .._wire.web import standard_block, standard_citation
from ..errors import ReplyWarning
from ..replay import ENVELOPE_KEY, ReplayBlock, build_envelope
from .reply import Block, Reply
from .usage import sum_usage, usage_metadata

PROVIDER = "deepseek"

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_call",
    "refusal": "refusal",
    "model_context_window_exceeded": "context_exceeded",
}
_CLOSING_DSML_TAG = re.compile(r"</\s*[|｜]+\s*DSML\s*[|｜]+[\w ]*>\s*$")


def opening_metadata(reply: Reply, model: str) -> Json:
    return {"model_provider": PROVIDER, "model_name": reply.model or model}


class Answer:
    """Everything that a call has received: one reply, or more when a tool call was forced."""

    def __init__(self, model: str, *, as_blocks: bool) -> None:
        self.model = model
        self.as_blocks = as_blocks
        self.replies: list[Reply] = []
        self.private_replies: list[Reply] = []  # paid for, but not shown

    @property
    def blocks(self) -> list[Block]:
        return [block for reply in self.replies for block in reply.blocks]

    def closing_fields(self) -> dict[str, Any]:
        """The message fields that are known only at the end, and must appear only once."""
        last = self.replies[-1]
        usage = sum_usage(reply.usage for reply in self.replies + self.private_replies)
        metadata = {
            "id": self.replies[0].id,
            "stop_reason": last.stop_reason,
            "finish_reason": last.stop_reason,
            "normalized_finish_reason": _FINISH_REASONS.get(last.stop_reason or "", "other"),
            "finish_state": "suspended" if last.stop_reason == "pause_turn" else "complete",
            "usage": usage,
            **last.details,
        }
        if last.request_id:
            metadata["request_id"] = last.request_id
        if self.as_blocks:
            metadata["output_version"] = "v1"
        envelope = build_envelope(self.model, [_replay_block(block) for block in self.blocks])
        return {
            "additional_kwargs": {ENVELOPE_KEY: envelope},
            "response_metadata": metadata,
            "usage_metadata": usage_metadata(usage),
        }

    def to_message(self) -> AIMessage:
        blocks, first = self.blocks, self.replies[0]
        fields = self.closing_fields()
        fields["response_metadata"] |= opening_metadata(first, self.model)
        if not self.as_blocks and (reasoning := _joined(blocks, "thinking")):
            fields["additional_kwargs"]["reasoning_content"] = reasoning
        calls = [_standard_call(block) for block in blocks if block.kind == "tool_use"]
        return AIMessage(
            content=self._content(blocks),
            id=first.id or None,
            tool_calls=[call for call in calls if call["type"] == "tool_call"],
            invalid_tool_calls=[call for call in calls if call["type"] != "tool_call"],
            **fields,
        )

    def _content(self, blocks: list[Block]) -> str | list[Any]:
        if self.as_blocks:
            return [standard for block in blocks if (standard := _standard(block))]
        text = _joined(blocks, "text")
        # Web blocks that nobody asked for still have to be kept.
        web = [standard_block(block.wire) for block in blocks if block.kind.startswith("server")]
        return [*web, text] if web else text

    def warn_of_gaps(self) -> None:
        for problem in _gaps(self.replies):
            warn(problem, ReplyWarning)


def _joined(blocks: Sequence[Block], kind: str) -> str:
    return "".join(block.text for block in blocks if block.kind == kind)


def _replay_block(block: Block) -> ReplayBlock:
    if block.kind not in ("thinking", "text"):
        return {"kind": block.kind, "id": block.id}
    entry: ReplayBlock = {"kind": block.kind, "length": sum(map(len, block.parts))}
    if block.signature is not None:
        entry["signature"] = block.signature
    return entry


def _standard(block: Block) -> Json | None:
    if block.kind == "tool_use":
        return _standard_call(block)
    if block.kind not in ("thinking", "text"):
        return standard_block(block.wire)
    if not block.parts:
        return None
    if block.kind == "thinking":
        return {"type": "reasoning", "reasoning": block.text}
    text: Json = {"type": "text", "text": block.text}
    if block.citations:
        text["annotations"] = [standard_citation(citation) for citation in block.citations]
    return text


def _standard_call(call: Block) -> Json:
    identity = {"id": call.id, "name": call.name}
    if call.error:
        return {"type": "invalid_tool_call", **identity, "args": call.text, "error": call.error}
    return {"type": "tool_call", **identity, "args": call.arguments}


def _gaps(replies: Sequence[Reply]) -> list[str]:
    last = replies[-1]
    gaps = [
        f"A call to {call.name[:128]!r} is in invalid_tool_calls and will not run. {call.error}"
        for reply in replies
        for call in reply.calls
        if call.error
    ]
    gaps += [
        f"The reply had a block of the unknown type {kind!r}, which was left out."
        for reply in replies
        for kind in dict.fromkeys(reply.skipped_types)
    ]
    if last.stop_reason == "max_tokens" and all(block.kind == "thinking" for block in last.blocks):
        gaps.append(
            "Thinking used up max_tokens, so the reply has no answer. Raise max_tokens, lower "
            "reasoning_effort, or set thinking=False."
        )
    if not last.calls and _CLOSING_DSML_TAG.search(_joined(last.blocks, "text")[-200:]):
        gaps.append(
            "The reply ends with DSML tool-call markup as text, which is never run. This server "
            'does not seem to parse tool calls: try tool_mode="prompt".'
        )
    return gaps
