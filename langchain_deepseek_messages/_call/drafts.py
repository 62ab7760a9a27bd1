"""What one request of a call asks for, and its body."""

from dataclasses import dataclass
from typing import Any

from .._request.history import Conversation
from .._request.media import Attachment
from .._request.report import Report
from .._request.tool_choice import ToolChoice
from .._structured.answer_check import AnswerCheck
from .._wire.json import Json, encode, mend_surrogates
from ..errors import InvalidRequestError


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


def serialize(body: Json, blocks: dict[Attachment, Json], report: Report) -> bytes:
    """Write a body as JSON, with these blocks in place of its attachments."""

    def stand_in(value: Any) -> object:
        # Anything else that JSON lacks is an object in a past call's arguments.
        return mend_surrogates(blocks[value] if isinstance(value, Attachment) else str(value))

    try:
        return encode(body, stand_in, on_surrogates=report.mended_surrogates)
    except (RecursionError, ValueError) as cause:
        raise InvalidRequestError(
            "The request cannot be written as JSON: something in it is circular, nested too "
            "deep, or binary."
        ) from cause
