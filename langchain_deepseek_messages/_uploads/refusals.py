"""Works out which of the tools' images the service refuses, and remembers what it has refused."""

import time
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from .._request.media import Attachment
from .._support.lru import LruCache
from ..errors import DeepSeekError

REFUSAL_SECONDS = 86_400
_MAX_SINGLE_GUESSES = 8

_refusals = LruCache[tuple[float, type[DeepSeekError], str]](10_000)


def remember_refusal(key: Hashable, error: DeepSeekError, seconds: float) -> None:
    """Spare later turns the failed attempt, and keep their prompt the same."""
    _refusals.put(key, (time.monotonic() + seconds, type(error), str(error)))


def recall_refusal(key: Hashable) -> DeepSeekError | None:
    refusal = _refusals.get(key)
    if refusal is None:
        return None
    until, kind, message = refusal
    return kind(message) if time.monotonic() < until else None


class ImageSuspects:
    """The images to leave out of the next try, after the service has refused one."""

    def __init__(self) -> None:
        self._named: list[Attachment] = []
        self._guess: Sequence[Attachment] = ()
        self._guesses: Iterator[Sequence[Attachment]] | None = None

    def __iter__(self) -> Iterator[Attachment]:
        return iter([*self._named, *self._guess])

    def narrow(self, path: Sequence[int], turns: list[Any], sent: list[Attachment]) -> bool:
        """Choose what to leave out next. Return False if nothing that a tool sent is to blame.

        Args:
            path: The numbers in the error's location: the turn, perhaps the block, the image.
            turns: The request's messages.
            sent: The request's images.
        """
        named = _image_at(path, turns, set(sent).difference(self))
        if named is not None:
            self._named.append(named)
            return named.placeholder is not None
        if self._guesses is None:
            self._guesses = _guesses([image for image in sent if image.placeholder])
        self._guess = next(self._guesses, ())
        return bool(self._guess)


def _guesses(images: list[Attachment]) -> Iterator[Sequence[Attachment]]:
    """Yield each of the newest alone, and then all. A refused request costs nothing."""
    for image in reversed(images[-_MAX_SINGLE_GUESSES:]):
        yield [image]
    if len(images) > 1:
        yield images


def _image_at(path: Sequence[int], turns: list[Any], sent: set[Attachment]) -> Attachment | None:
    try:
        turn, *block, number = path
        content = turns[turn]["content"]
        return _images_in([content[block[0]]] if block else content, sent)[number]
    except (IndexError, ValueError):
        return None


def _images_in(blocks: Any, sent: set[Attachment]) -> list[Attachment]:
    images: list[Attachment] = []
    for block in blocks if isinstance(blocks, list) else ():
        if isinstance(block, dict):
            images += _images_in(block.get("content"), sent)
        elif isinstance(block, Attachment) and block in sent:
            images.append(block)
    return images
