"""One request of a call: what it asks for, and how it is written as bytes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from langchain_core.messages import BaseMessage

from .._config.call_config import CallConfig
from .._request.body import build_body, native_input
from .._request.fingerprint import Fingerprint, build_fingerprint, cut_points
from .._request.history import Conversation
from .._request.pending_warnings import Warnings
from .._request.tool_choice import ToolChoice
from .._request.turns import Blocks, WireTurn, with_blocks
from .._response.reply import ModelReply
from .._wire.blocks import thinking_block
from .._wire.json import Json, encode, mend_surrogates
from ..errors import HistoryWarning, InvalidRequestError
from ..promptcompat._prompt_mode import PromptReply, prompt_input

_PLACEHOLDER = thinking_block(".")


@dataclass(frozen=True)
class RequestPlan:
    """All that can differ between two requests of one call."""

    conversation: Conversation
    tool_choice: ToolChoice
    thinking: bool
    max_tokens: int
    dropped_reasoning: int
    """How many leading turns go without their reasoning."""
    purpose: Literal["answer", "correction", "pick_tool"] = "answer"
    """Only an answer is shown as it comes."""
    feedback: tuple[BaseMessage, ...] = ()
    """The call's earlier replies and what was wrong with them, which end the conversation."""
    title: bool = True
    """False leaves out the title that the settings may ask for."""
    thinking_placeholder: bool = False
    omitted: Mapping[str, str] = field(default_factory=dict)
    """The attachments that the service has refused, by label, each with the reason."""
    suspected: tuple[str, ...] = ()
    """The labels of images left out, to find one that the service refused without naming it."""
    stale_uploads: frozenset[str] = frozenset()
    """The ids of our uploads that the service no longer has."""


@dataclass(frozen=True)
class Body:
    """A request as it is sent."""

    fields: Json
    """With each attachment in place of its block."""
    blocks: Blocks
    content: bytes
    turns: slice
    """Where in the content the messages are."""
    fingerprint: Fingerprint


class ToolMode(NamedTuple):
    """How tools travel: as the API's own blocks, or as text in the prompt."""

    model_input: Callable[..., Json]
    """Returns the fields that the model reads, from a conversation, a choice and `thinking`."""
    reply_class: type[ModelReply]
    is_native: bool
    """Whether the service knows of the tools, and so can force a call. A prompt can only ask."""


def tool_mode(config: CallConfig) -> ToolMode:
    if config.settings.tool_mode == "prompt":
        return ToolMode(prompt_input, PromptReply, is_native=False)
    return ToolMode(partial(native_input, config=config), ModelReply, is_native=True)


def body_fields(
    request: RequestPlan, config: CallConfig, warnings: Warnings, user_id: str | None
) -> Json:
    """Return the request's fields, with its attachments still to be resolved."""
    conversation, thinking = request.conversation, request.thinking
    if count := request.dropped_reasoning:
        note = "The thread does not fit the context, so its oldest reasoning is left out."
        warnings.note(HistoryWarning, note)
        old, recent = conversation.turns[:count], conversation.turns[count:]
        conversation = replace(conversation, turns=[*map(_without_reasoning, old), *recent])
    model_input = tool_mode(config).model_input(
        conversation, request.tool_choice, thinking=thinking
    )
    if request.thinking_placeholder:
        model_input["messages"] = with_placeholders(model_input["messages"])
    fields = build_body(config, user_id, thinking=thinking, max_tokens=request.max_tokens)
    if not request.title:
        fields.pop("title", None)
    return fields | model_input


def thoughts_of(turn: WireTurn) -> list[str]:
    blocks = turn["content"] if turn["role"] == "assistant" else ()
    return [block["thinking"] for block in blocks if block["type"] == "thinking"]


def _without_reasoning(turn: WireTurn) -> WireTurn:
    if turn["role"] != "assistant" or not any(thoughts_of(turn)):
        return turn
    rest = [block for block in turn["content"] if block["type"] != "thinking"]
    return {"role": "assistant", "content": [thinking_block(""), *rest]}


def with_placeholders(turns: list[Json]) -> list[Json]:
    """Put an unsigned full stop in each blank thinking block."""
    return [
        {**turn, "content": [_PLACEHOLDER if _is_blank(b) else b for b in turn["content"]]}
        if turn["role"] == "assistant"
        else turn
        for turn in turns
    ]


def _is_blank(block: Json) -> bool:
    return block["type"] == "thinking" and not block["thinking"].strip()


def serialize(fields: Json, blocks: Blocks, warnings: Warnings, previous_turns: int = 0) -> Body:
    """Write the fields as JSON, with these blocks in place of their attachments.

    It is written in the pieces that its fingerprint needs, so that nothing is encoded twice.
    """
    write, messages = _writer(warnings), fields["messages"]
    if blocks:
        messages = with_blocks(messages, blocks)
    points = cut_points(messages, previous_turns)
    bounds = zip(points, pairwise([0, *points.values()]), strict=True)
    segments = {turns: write(messages[start:end])[1:-1] for turns, (start, end) in bounds}
    tools = [write(tool) for tool in fields.get("tools", ())]
    head = write({name: item for name, item in fields.items() if name not in ("messages", "tools")})
    pieces = [head[:-1], b',"messages":[', b",".join(segments.values()), b"]"]
    if tools:
        pieces += [b',"tools":[', b",".join(tools), b"]"]
    fingerprint = build_fingerprint(fields, segments, tools, previous_turns)
    start = len(pieces[0]) + len(pieces[1])
    turns = slice(start, start + len(pieces[2]))
    return Body(fields, blocks, b"".join([*pieces, b"}"]), turns, fingerprint)


def _writer(warnings: Warnings) -> Callable[[object], bytes]:
    def stand_in(value: Any) -> object:
        # Anything that JSON lacks is an object in a past call's arguments.
        return mend_surrogates(str(value))

    def write(value: object) -> bytes:
        try:
            return encode(value, stand_in, on_surrogates=warnings.mended_surrogates)
        except (RecursionError, ValueError) as cause:
            raise InvalidRequestError(
                "The request cannot be written as JSON: something in it is circular, nested too "
                "deep, or binary."
            ) from cause

    return write
