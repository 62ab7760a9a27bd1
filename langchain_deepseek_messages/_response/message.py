"""The one message that the caller gets, from the replies of a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, assert_never

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from .._support.reporting import warn
from .._wire.blocks import standard_block, standard_citation
from .._wire.json import Json
from ..errors import ReplyWarning
from ..replay import ENVELOPE_KEY, ReplayBlock, ReplayEnvelope, build_envelope
from .parts import Part, TextPart, ThinkingPart, ToolCallPart, WebPart
from .reply import ModelReply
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


_OPENAI_FINISH_REASONS = {
    "stop": "stop",
    "length": "length",
    "context_exceeded": "length",
    "tool_call": "tool_calls",
    "refusal": "content_filter",
}


def generation_info(metadata: Json) -> Json:
    """Give the finish reason in OpenAI's words, which is where tools such as ragas look."""
    reason = _OPENAI_FINISH_REASONS.get(metadata["normalized_finish_reason"])
    return {"finish_reason": reason or metadata["finish_reason"]}


def opening_metadata(reply: ModelReply, model: str) -> Json:
    return {"model_provider": PROVIDER, "model_name": reply.model or model}


@dataclass(eq=False)
class CallResult:
    """Everything that a call has received: one reply, or more after follow-ups."""

    model: str
    as_blocks: bool
    choose_id: Callable[[str], str | None] = lambda reply_id: None
    replies: list[ModelReply] = field(default_factory=list)
    private_replies: list[ModelReply] = field(default_factory=list)  # paid for, but not shown
    summary: Json = field(default_factory=dict)
    """The metadata that tells of the whole call."""
    reasoning_window: int | None = None
    _ids: dict[str, str | None] = field(default_factory=dict)

    @property
    def parts(self) -> list[Part]:
        return [part for reply in self.replies for part in reply.parts]

    @property
    def refusal(self) -> Json | None:
        """LangChain's standard block, if moderation refused the reply."""
        last = self.replies[-1]
        if last.stop_reason != "refusal":
            return None
        details = last.details.get("stop_details", {})
        block = {"type": "refusal", "refusal": str(details.get("explanation") or "")}
        category = details.get("category")
        return {**block, "extras": {"category": category}} if category else block

    def id_for(self, first: ModelReply) -> str | None:
        """Return the message's id, which comes from its first reply."""
        if first.id not in self._ids:
            self._ids[first.id] = self.choose_id(first.id)
        return self._ids[first.id]

    def add(self, reply: ModelReply, *, is_shown: bool) -> None:
        """Take a reply that has just begun."""
        if is_shown:
            self._set_aside_broken_reply(was_shown=reply.listener.is_watched)
            reply.first_index = len(self.parts)
        (self.replies if is_shown else self.private_replies).append(reply)

    def adopt(self, reply: ModelReply) -> None:
        """Make a private reply part of the message."""
        taken = {part.id for part in self.parts if isinstance(part, ToolCallPart)}
        for call in reply.calls:
            while call.id in taken:  # some hosts number the calls of every reply from 0
                call.id += "_"
        for index, part in enumerate(reply.parts, start=len(self.parts)):
            part.index = index
        self.private_replies.remove(reply)
        self.replies.append(reply)

    def _set_aside_broken_reply(self, *, was_shown: bool) -> None:
        """Make way for a retry. Thinking that was shown is in the caller's chunks, so it stays."""
        if not (self.replies and self.replies[-1].is_broken):
            return
        broken = self.replies[-1]
        thoughts = [part for part in broken.parts if isinstance(part, ThinkingPart) and part.pieces]
        for thought in thoughts:
            thought.is_abandoned = True
        if was_shown and thoughts:
            broken.parts = [*thoughts]
        else:
            self.replies.pop()

    def closing_fields(self) -> dict[str, Any]:
        """Return the fields that are known only at the end, and must appear only once."""
        last = self.replies[-1]
        # Summarization takes this for the size of the thread, so a retry must not double it.
        replies = self.replies + self.private_replies
        usage = sum_usage(reply.usage for reply in replies if not reply.is_broken or reply is last)
        metadata = {
            "id": self.replies[0].id,
            **_finish_fields(last),
            "usage": usage,
            **last.details,
            **self.summary,
        }
        if last.request_id:
            metadata["request_id"] = last.request_id
        if self.as_blocks:
            metadata["output_version"] = "v1"
        return {
            "additional_kwargs": {ENVELOPE_KEY: self._envelope()},
            "response_metadata": metadata,
            "usage_metadata": usage_metadata(usage),
        }

    def _envelope(self) -> ReplayEnvelope:
        envelope = build_envelope(self.model, [_replay_block(part) for part in self.parts])
        if self.refusal:
            envelope["refused"] = True
        if self.reasoning_window is not None:
            envelope["reasoning_window"] = self.reasoning_window
        return envelope

    def to_message(self) -> AIMessage:
        first = self.replies[0]
        parts = [p for p in self.parts if not (isinstance(p, ToolCallPart) and p.is_abandoned)]
        if self.refusal:  # nothing that failed review is returned
            parts = [replace(part, pieces=[]) for part in parts if isinstance(part, ToolCallPart)]
        fields = self.closing_fields()
        fields["response_metadata"] |= opening_metadata(first, self.model)
        reasoning = "" if self.as_blocks else _joined(parts, ThinkingPart)
        if reasoning:
            fields["additional_kwargs"]["reasoning_content"] = reasoning
        calls = [_standard_call(part) for part in parts if isinstance(part, ToolCallPart)]
        return AIMessage(
            content=self._content(parts),
            id=self.id_for(first),
            tool_calls=[call for call in calls if call["type"] == "tool_call"],
            invalid_tool_calls=[call for call in calls if call["type"] != "tool_call"],
            **fields,
        )

    def _content(self, parts: list[Part]) -> str | list[Any]:
        if refusal := self.refusal:
            return [refusal]
        if self.as_blocks:
            return list(filter(None, map(_standard, parts)))
        text = _joined(parts, TextPart)
        # Web blocks that nobody asked for still have to be kept.
        web = [standard_block(part.wire) for part in parts if isinstance(part, WebPart)]
        return [*web, text] if web else text


def _finish_fields(reply: ModelReply) -> Json:
    if reply.is_broken:
        return {"normalized_finish_reason": "error"}
    return {
        "stop_reason": reply.stop_reason,
        "finish_reason": reply.stop_reason,
        "normalized_finish_reason": _FINISH_REASONS.get(reply.stop_reason or "", "other"),
        "finish_state": "suspended" if reply.stop_reason == "pause_turn" else "complete",
    }


def _joined(parts: Sequence[Part], kind: type[TextPart | ThinkingPart]) -> str:
    return "".join(part.text for part in parts if isinstance(part, kind))


def _replay_block(part: Part) -> ReplayBlock:
    match part:
        case TextPart():
            return {"kind": "text", "length": len(part.text)}
        case ThinkingPart(is_abandoned=True):
            return {"kind": "thinking", "length": len(part.text), "abandoned": True}
        case ThinkingPart(signature=str(signature)):
            return {"kind": "thinking", "length": len(part.text), "signature": signature}
        case ThinkingPart():
            return {"kind": "thinking", "length": len(part.text)}
        case ToolCallPart(is_abandoned=True):
            return {"kind": "tool_use", "id": part.id, "abandoned": True}
        case ToolCallPart():
            return {"kind": "tool_use", "id": part.id}
        case WebPart():
            return {"kind": part.kind, "id": part.id}
    assert_never(part)


def _standard(part: Part) -> Json | None:
    """Return a part as LangChain's standard block, unless it is empty."""
    match part:
        case TextPart():
            cited = [standard_citation(citation) for citation in part.citations]
            text = {"type": "text", "text": part.text, **({"annotations": cited} if cited else {})}
            return text if part.pieces else None
        case ThinkingPart():
            return {"type": "reasoning", "reasoning": part.text} if part.pieces else None
        case ToolCallPart():
            return _standard_call(part)
        case WebPart():
            return standard_block(part.wire)
    assert_never(part)


def _standard_call(call: ToolCallPart) -> Json:
    identity = {"id": call.id, "name": call.name}
    if call.error:
        return {"type": "invalid_tool_call", **identity, "args": call.text, "error": call.error}
    return {"type": "tool_call", **identity, "args": call.arguments}


def review_result(result: LLMResult) -> LLMResult:
    """Take out what moderation refused, and warn of a cached reply whose calls cannot run.

    This comes last, since LangChain may have summed the result from chunks, or found it in a cache.
    """
    for generations in result.generations:
        message = getattr(generations[0], "message", None) if generations else None
        if not isinstance(message, AIMessage):
            continue
        if message.response_metadata.get("stop_reason") == "refusal":
            info = generations[0].generation_info
            generations[0] = ChatGeneration(message=_only_refusal(message), generation_info=info)
        elif message.invalid_tool_calls and not message.tool_calls and is_from_llm_cache(message):
            warn(
                "The LLM cache returned a reply with no valid tool call. Clear the cache to ask "
                "again.",
                ReplyWarning,
            )
    return result


def is_from_llm_cache(reply: BaseMessage) -> bool:
    """Return True if the reply has the mark that LangChain puts on a cache hit."""
    return dict(getattr(reply, "usage_metadata", None) or {}).get("total_cost") == 0


def _only_refusal(message: AIMessage) -> AIMessage:
    refusals = [
        {name: value for name, value in block.items() if name != "index"}
        for block in message.content
        if isinstance(block, dict) and block.get("type") == "refusal"
    ]
    extra = message.additional_kwargs
    fields = {
        "content": refusals or [{"type": "refusal", "refusal": ""}],  # events v3 drops the block
        "additional_kwargs": {name: extra[name] for name in extra if name != "reasoning_content"},
        "invalid_tool_calls": [{**call, "args": ""} for call in message.invalid_tool_calls],
    }
    return message.model_copy(update=fields)
