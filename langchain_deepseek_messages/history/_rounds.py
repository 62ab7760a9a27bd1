"""Splits a history into rounds, and shortens a round that is too large.

A history may be divided only between rounds, since a tool call must stay with its results.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from .._request.content import TEXT_TYPES, blocks_of
from .._request.media import MEDIA_TYPES, is_record, read_media
from .._request.messages import standardize
from .._support.reporting import warn
from .._wire.blocks import text_block
from .._wire.json import Json, encode
from ..errors import HistoryWarning, UnsupportedContentError

Round = list[BaseMessage]
"""A user's request, or a reply with the results of its calls, and any system messages after it."""
Counter = Callable[[list[BaseMessage]], int]

_MIN_CHARACTERS = 200  # a shorter text would gain little over the note


def kind_of(message: BaseMessage) -> str:
    """Return `system`, `human`, `ai` or `tool`, by what the message is to the service."""
    kind = standardize(message, 0)[0]
    if kind == "human" and _holds_results(message.content):
        return "tool"
    return "human" if kind == "chat" else kind  # a reminder belongs to the request after it


def _holds_results(content: Any) -> bool:
    """Anthropic's format puts tool results in a message of the user's."""
    if isinstance(content, str):
        return False
    return any(kind == "tool_result" for kind, _ in blocks_of(content))


def is_system(message: BaseMessage) -> bool:
    return standardize(message, 0)[0] == "system"


def split_rounds(messages: Iterable[BaseMessage]) -> tuple[list[BaseMessage], list[Round]]:
    """Return the leading system messages, and the rounds."""
    prompt: list[BaseMessage] = []
    rounds: list[Round] = []
    previous = None
    for message in messages:
        kind = kind_of(message)
        if kind == "system":
            (rounds[-1] if rounds else prompt).append(message)
            continue
        if not rounds or kind not in (previous, "tool"):
            rounds.append([])
        elif kind == "tool" and len(rounds) > 1 and is_request(rounds[-1]):
            interruption = rounds.pop()  # the user spoke between a call and its result
            rounds[-1] += interruption
        rounds[-1].append(message)
        previous = kind
    return prompt, rounds


def is_request(round: Round) -> bool:
    return kind_of(round[0]) == "human"


def said_by_user(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [message for message in messages if kind_of(message) == "human"]


def has_user_request(messages: Sequence[BaseMessage]) -> bool:
    """Return True if a human message is the user's own. Middleware marks those that it adds."""
    return any("lc_source" not in each.additional_kwargs for each in said_by_user(messages))


def from_newest_user_message(request: list[BaseMessage]) -> list[BaseMessage]:
    """Return the end of a request: the user's last message, and what middleware added after it."""
    own = (place for place, each in enumerate(request) if has_user_request([each]))
    return request[max(own, default=-1) :]


def flatten(rounds: Iterable[Round]) -> list[BaseMessage]:
    return [message for round in rounds for message in round]


def parts_counter(count_request: Counter) -> Counter:
    """Leave out what a model of ours adds to every count, such as its `system` and bound tools."""
    fixed = count_request([])
    return lambda messages: max(count_request(messages) - fixed, 0)


def cuts_to_fit(round: Round, tokens: int, count: Counter) -> dict[int, int]:
    """Return the characters to keep of each long tool result, by its place in the round.

    The round may still be too large, as its other messages are left alone.
    """
    lengths = {
        place: len(_split(message).text)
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
    long = [each for each in messages if len(_split(each).text) > characters + _MIN_CHARACTERS]
    savings = [count([each]) - count([cut(each, characters)]) for each in long]
    chosen = []
    for place in sorted(range(len(long)), key=savings.__getitem__, reverse=True):
        if tokens > 0:
            chosen.append(long[place])
            tokens -= savings[place]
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


class _Content(NamedTuple):
    text: str
    """All that is sent as text."""
    media: list[Json]


def _split(message: BaseMessage) -> _Content:
    read = [(_text(kind, block), block) for kind, block in blocks_of(message.content)]
    texts = [text for text, _ in read if text is not None]
    return _Content("\n".join(texts), [block for text, block in read if text is None])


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
