"""What one request of a call asks for, and its body."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from .._config.call_config import CallConfig
from .._request.body import build_body
from .._request.fingerprint import Fingerprint, build_fingerprint, cut_points
from .._request.history import Conversation
from .._request.media import Attachment
from .._request.tool_choice import ToolChoice
from .._request.warnings import Warnings
from .._structured.answer_check import AnswerCheck
from .._wire.json import Json, encode, mend_surrogates
from ..errors import InvalidRequestError
from .filler import needs_filler, with_filler
from .fitting import ContextFit
from .modes import tool_mode


@dataclass(frozen=True)
class Ask:
    """The part of a request that can differ between the requests of one call."""

    conversation: Conversation
    choice: ToolChoice
    thinking: bool
    check: AnswerCheck | None
    """Judges the structured answer, if one is wanted."""
    title: bool = True
    """False leaves out the title that the settings may ask for."""


def draft_body(ask: Ask, config: CallConfig, fit: ContextFit, *, filler: bool = False) -> Json:
    """Return the request's body, with its attachments still to be resolved."""
    conversation, thinking = fit.apply(ask.conversation), ask.thinking
    fields = tool_mode(config).model_input(conversation, ask.choice, thinking=thinking)
    body = build_body(fields, config, thinking=thinking, max_tokens=fit.max_tokens, title=ask.title)
    return with_filler(body) if filler or needs_filler.get(config.root) else body


def serialize(
    body: Json, blocks: dict[Attachment, Json], warnings: Warnings, previous_turns: int = 0
) -> tuple[bytes, Fingerprint]:
    """Write a body as JSON, with these blocks in place of its attachments.

    It is written in the pieces that its fingerprint needs, so that nothing is encoded twice.
    """
    write, messages = _writer(blocks, warnings), body["messages"]
    points = cut_points(messages, previous_turns)
    bounds = zip(points, pairwise([0, *points.values()]), strict=True)
    segments = {turns: write(messages[start:end])[1:-1] for turns, (start, end) in bounds}
    tools = [write(tool) for tool in body.get("tools", ())]
    head = write({name: value for name, value in body.items() if name not in ("messages", "tools")})
    pieces = [head[:-1], b',"messages":[', b",".join(segments.values()), b"]"]
    if tools:
        pieces += [b',"tools":[', b",".join(tools), b"]"]
    return b"".join([*pieces, b"}"]), build_fingerprint(body, segments, tools, previous_turns)


def _writer(blocks: dict[Attachment, Json], warnings: Warnings) -> Callable[[object], bytes]:
    def stand_in(value: Any) -> object:
        # Anything else that JSON lacks is an object in a past call's arguments.
        return mend_surrogates(blocks[value] if isinstance(value, Attachment) else str(value))

    def write(value: object) -> bytes:
        try:
            return encode(value, stand_in, on_surrogates=warnings.mended_surrogates)
        except (RecursionError, ValueError) as cause:
            raise InvalidRequestError(
                "The request cannot be written as JSON: something in it is circular, nested too "
                "deep, or binary."
            ) from cause

    return write
