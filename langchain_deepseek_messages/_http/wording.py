"""Reads the facts out of what a service says in an error. This is the only place that does."""

import re

from ..errors import ContextWindowExceededError, DeepSeekError, InvalidRequestError, RateLimitError

_STALE_FILES = re.compile(
    r"(?:file_ids do not exist[a-z ]*|file data not found for file_id|invalid file_id)([^()]*)"
)
_REFUSED_IMAGE = re.compile(
    r"(?:unsupported|invalid|download|fetch|decode|process|load|read) (?:the |an )?image"
    r"|image(?:\[\d+\]:| is too| too| size| dimension| exceeds| could not| cannot)"
    r"|failed to recognize the file"
)
_IMAGE_PLACE = re.compile(r"messages[.\[][\w.\[\]]{0,80}image\[\d{1,9}\]")
_LIMIT = [r"maximum context length is (\d+)", r"tokens > (\d+) maximum"]
_INPUT = [r"(\d+) in the messages", r"prompt is too long: (\d+)"]


def add_facts(error: DeepSeekError, text: str) -> None:
    """Fill in the fields that an error of this kind has."""
    lower = text.lower()
    if isinstance(error, ContextWindowExceededError):
        error.limit, error.input_tokens = _first_number(_LIMIT, lower), _first_number(_INPUT, lower)
    elif isinstance(error, RateLimitError):
        error.concurrency_limit = _first_number([r"concurrency limit of (\d+)"], lower)
    elif isinstance(error, InvalidRequestError):
        if stale := _STALE_FILES.search(text):
            error.stale_file_ids = tuple(re.findall(r"[\w-]+", stale[1]))
        elif _REFUSED_IMAGE.search(lower):
            place = _IMAGE_PLACE.search(lower)
            error.refused_image = tuple(map(int, re.findall(r"\d+", place[0] if place else "")))


def _first_number(patterns: list[str], text: str) -> int | None:
    for pattern in patterns:
        if found := re.search(pattern.replace(r"(\d+)", r"(?<!\d)(\d{1,12})"), text):
            return int(found[1])
    return None
