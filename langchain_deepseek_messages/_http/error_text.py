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
_LACKS_THINKING = re.compile(r"(?:thinking|reasoning_content)\W[^.]{0,60}must be passed back")

_OVERFLOW_PHRASES = (
    "maximum context length",  # DeepSeek, vLLM, SGLang, OpenRouter
    "prompt is too long",  # Anthropic
    "exceed context limit",
    "exceeds the available context size",  # llama.cpp
    "context size has been exceeded",
    "contextwindowexceedederror",  # LiteLLM
    "range of input length should be",  # Bailian
    "longer than the model's context length",  # SGLang
    "longer than the maximum model length",  # vLLM
    "too long to fit into the model",
    "exceeded max context length",  # Ollama
    "input length exceeds the context length",
    "input is too long",  # Bedrock
    "too many input tokens",
    "exceed max message tokens",  # Volcengine
    "exceeds the context window",
)
_LIMIT = [
    r"maximum context length (?:is|of) (\d+)",
    r"tokens > (\d+) maximum",
    r"context (?:size|length) \(?(\d+)",
    r"maximum model length of (\d+)",
    r"should be \[1, (\d+)\]",
    r"max input tokens: (\d+)",
]
_INPUT = [
    r"(\d+) (?:in the messages|input tokens|tokens from the input)",
    r"prompt is too long: (\d+)",
    r"(?:request|input) \((\d+) tokens",
    r"prompt \((?:total )?length (\d+)",
    r"input token count: (\d+)",
]


def is_overflow(text: str) -> bool:
    return any(phrase in text for phrase in _OVERFLOW_PHRASES)


def add_facts(error: DeepSeekError, text: str) -> None:
    """Fill in the fields that an error of this kind has."""
    lower = text.lower()
    if isinstance(error, ContextWindowExceededError):
        error.limit, error.input_tokens = _first_number(_LIMIT, lower), _first_number(_INPUT, lower)
    elif isinstance(error, RateLimitError):
        error.concurrency_limit = _first_number([r"concurrency limit of (\d+)"], lower)
    elif isinstance(error, InvalidRequestError):
        error.lacks_thinking = _LACKS_THINKING.search(lower) is not None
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
