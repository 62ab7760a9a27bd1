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
_MAX_TOKENS_PHRASES = (
    "cannot be greater than max_model_len",  # vLLM
    "max_completion_tokens is too large",  # SGLang
    "max_completion_tokens' is too large",
    "maximum allowed number of output tokens",  # Anthropic
)
_COUNTS_THE_OUTPUT = re.compile(r"\d output tokens|in the (?:output|completion)|for the completion")
_LIMIT = [
    r"max_model_len[a-z_=( ]{0,24}(\d+)",
    r"at most (\d+) completion tokens",
    r"max_tokens: \d{1,12} > (\d+)",
    r"maximum context length (?:is|of) (\d+)",
    r"tokens > (\d+) maximum",
    r"context limit: [\d +]{1,30}> (\d+)",
    r"context (?:size|length) \(?(\d+)",
    r"maximum model length of (\d+)",
    r"should be \[1, (\d+)\]",
    r"max input tokens: (\d+)",
]
_INPUT = [
    r"(?<!at least )(\d+) (?:in the messages|input tokens|tokens from the input)",
    r"prompt is too long: (\d+)",
    r"(?:request|input) \((\d+) tokens",
    r"prompt \((?:total )?length (\d+)",
    r"input token count: (\d+)",
    r"context limit: (\d+) \+",
]
_PART_OF_INPUT = re.compile(r"(?<!\d)(\d{1,12}) of \w{1,20} input")  # OpenRouter


def is_overflow(text: str) -> bool:
    return any(phrase in text for phrase in _OVERFLOW_PHRASES + _MAX_TOKENS_PHRASES)


def blames_max_tokens(text: str) -> bool:
    """Say whether an overflow's text suggests that a lower `max_tokens` would help."""
    lower = text.lower()
    return any(map(lower.__contains__, _MAX_TOKENS_PHRASES)) or bool(
        _COUNTS_THE_OUTPUT.search(lower)
    )


def add_facts(error: DeepSeekError, text: str) -> None:
    """Fill in the fields that an error of this kind has."""
    lower = text.lower()
    if isinstance(error, ContextWindowExceededError):
        error.limit = _first_number(_LIMIT, lower)
        in_parts = sum(map(int, _PART_OF_INPUT.findall(lower)))
        error.input_tokens = in_parts or _first_number(_INPUT, lower)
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
