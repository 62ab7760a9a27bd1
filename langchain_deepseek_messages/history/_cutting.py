"""Cuts the middle out of messages that are too large to keep."""

from collections.abc import Callable
from typing import Any

from langchain_core.messages import BaseMessage

from .._request.content import TEXT_TYPES, blocks_of
from .._request.media import MEDIA_TYPES, is_record, read_media
from .._request.roles import standardize
from .._support.warn import warn
from .._wire.blocks import text_block
from .._wire.json import Json, encode
from ..errors import HistoryWarning, UnsupportedContentError
from ._rounds import Round

Counter = Callable[[list[BaseMessage]], int]

_MIN_CHARACTERS = 200  # a shorter text would gain little over the note


def cuts_to_fit(round: Round, tokens: int, count: Counter) -> dict[int, int]:
    """Return the characters to keep of each long tool result, by its place in the round.

    The round may still be too large, as its other messages are left alone.
    """
    lengths = {
        place: len(_split(message)[0])
        for place, message in enumerate(round)
        if standardize(message, 0)[0] == "tool"
    }
    characters = max(lengths.values(), default=0)
    cuts: dict[int, int] = {}
    while characters > _MIN_CHARACTERS and (size := count(with_cuts(round, cuts))) > tokens:
        characters = max(int(characters * min(tokens / size, 0.9)), _MIN_CHARACTERS)
        too_long = characters + _MIN_CHARACTERS
        cuts = {place: characters for place, length in lengths.items() if length > too_long}
    return cuts


def cuts_to_save(
    messages: list[BaseMessage], tokens: int, characters: int, count: Counter
) -> list[BaseMessage]:
    """Return the fewest messages that save these tokens when cut, or else all that save any."""
    long = [each for each in messages if len(_split(each)[0]) > characters + _MIN_CHARACTERS]
    savings = [(count([each]) - count([cut(each, characters)]), each) for each in long]
    chosen = []
    for saving, message in sorted(savings, key=lambda pair: -pair[0]):
        if tokens > 0:
            chosen.append(message)
            tokens -= saving
    return chosen


def with_cuts(round: Round, cuts: dict[int, int]) -> Round:
    return [cut(each, cuts[place]) if place in cuts else each for place, each in enumerate(round)]


def cut(message: BaseMessage, characters: int) -> BaseMessage:
    """Keep this much of a message's text, four fifths of it from the start, and its media."""
    text, media = _split(message)
    if len(text) <= characters:
        return message
    end = characters // 5
    note = f"[{len(text) - characters:,} characters are left out here: the text was too long.]"
    kept = f"{text[: characters - end]}\n\n{note}\n\n{text[len(text) - end :]}"
    content: Any = [text_block(kept), *media] if media else kept
    return message.model_copy(update={"content": content})


def warn_of_cut() -> None:
    warn("A message is too large to keep, so its middle is left out.", HistoryWarning)


def _split(message: BaseMessage) -> tuple[str, list[Json]]:
    """Return all that is sent as text, and the other blocks."""
    read = [(_text(kind, block), block) for kind, block in blocks_of(message.content)]
    texts = [text for text, _ in read if text is not None]
    return "\n".join(texts), [block for text, block in read if text is None]


def _text(kind: str, block: Json) -> str | None:
    if kind in TEXT_TYPES:
        return str(block.get("text"))
    if kind not in MEDIA_TYPES or is_record(block):
        return encode(block).decode()
    try:
        content = read_media(block, 0, 0)[-1]
    except UnsupportedContentError:
        return None
    return content if isinstance(content, str) else None  # a text document is sent inline
