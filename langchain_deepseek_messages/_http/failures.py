"""Turns error statuses, error bodies and httpx's exceptions into our errors.

This is the only place that reads facts, such as a context size, out of a service's error text.
"""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from pydantic_core import from_json

from .. import errors
from ..errors import ContextWindowExceededError, DeepSeekError, InvalidRequestError, RateLimitError
from . import descriptors
from .endpoint import Endpoint

_MAX_QUOTED_CHARACTERS = 2000
_REQUEST_ID = re.compile(r"\(request_id: ([\w-]{1,128})\)")
_REQUEST_ID_HEADERS = ("x-ds-trace-id", "request-id", "x-request-id")

_Kind = type[errors.DeepSeekError]

_BY_STATUS: dict[int, _Kind] = {
    401: errors.AuthenticationError,
    402: errors.QuotaError,
    403: errors.PermissionDeniedError,
    404: errors.NotFoundError,
    408: errors.RequestTimeoutError,
    429: errors.RateLimitError,
    504: errors.RequestTimeoutError,
}
# For failures under HTTP 200, which have only the body to go by.
_BY_TYPE: dict[str, _Kind] = {
    "authentication_error": errors.AuthenticationError,
    "billing_error": errors.QuotaError,
    "insufficient_balance_error": errors.QuotaError,
    "invalid_request_error": errors.InvalidRequestError,
    "not_found_error": errors.NotFoundError,
    "permission_error": errors.PermissionDeniedError,
    "rate_limit_error": errors.RateLimitError,
    "request_too_large": errors.InvalidRequestError,
    "timeout_error": errors.RequestTimeoutError,
}
_BY_TEXT: dict[str, _Kind] = {
    "content exists risk": errors.ContentRefusedError,
    "insufficient balance": errors.QuotaError,
    "file count limit exceeded": errors.QuotaError,
    "storage quota exceeded": errors.QuotaError,
    "supported api model names": errors.NotFoundError,
    "unable to start processing your request": errors.RequestTimeoutError,
}
_ADVICE: dict[_Kind, str] = {
    errors.AuthenticationError: "Check api_key or DEEPSEEK_API_KEY.",
    errors.PermissionDeniedError: "Check that the key may use this endpoint and model.",
    errors.QuotaError: "Top up the account's balance, or delete files if storage is full.",
    errors.NotFoundError: "Check base_url, and the model name or file id.",
    errors.RateLimitError: "Send fewer requests at once, or try again later.",
    errors.ContextWindowExceededError: "Shorten the history or lower max_tokens.",
    errors.ContentRefusedError: "Change or remove the content that moderation refused.",
    errors.InvalidRequestError: "Correct the request; sending it again will not help.",
    errors.RequestTimeoutError: "Try again later.",
    errors.ServerError: "Try again later.",
}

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


class RequestTooLargeError(InvalidRequestError, ContextWindowExceededError):
    """A body over a size limit. It is an overflow too, so that the thread is made to shrink."""


def as_overflow(error: DeepSeekError) -> DeepSeekError:
    """Read a 413 as an overflow. That is right for a message request, and not for an upload."""
    if error.status_code != 413 or not isinstance(error, InvalidRequestError):
        return error
    overflow = RequestTooLargeError(
        "The request is over the host's size limit (HTTP 413). Shorten the history."
    )
    vars(overflow).update(vars(error))
    overflow.__cause__ = error
    return overflow


def request_id(response: httpx.Response) -> str | None:
    return next(filter(None, map(response.headers.get, _REQUEST_ID_HEADERS)), None)


def classify(response: httpx.Response, body: bytes, endpoint: Endpoint) -> errors.DeepSeekError:
    """Build the error for a failed status, an error body under HTTP 200, or an error event."""
    status = response.status_code
    error_type, text = _read_body(body)
    kind = _kind(status, error_type, text.lower())
    advice = _ADVICE[kind]
    if 300 <= status < 400:
        advice = "Redirects are never followed: set base_url to the final address."
    detail = endpoint.redact(text)
    quoted = detail.rstrip(".") or "no details given"
    if len(quoted) > _MAX_QUOTED_CHARACTERS:
        quoted = f"{quoted[:_MAX_QUOTED_CHARACTERS]} [truncated]"
    id_in_text = _REQUEST_ID.search(text)
    error = kind(
        f"The request failed (HTTP {status}): {quoted}. {advice}",
        status_code=status,
        request_id=id_in_text[1] if id_in_text else request_id(response),
        retry_after=_retry_after(response.headers.get("retry-after", "")),
    )
    error.detail = detail
    if isinstance(error, errors.ServerError):
        error.is_overloaded = error_type == "overloaded_error"
    _add_facts(error, text)
    return error


def _kind(status: int, error_type: str, text: str) -> _Kind:
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if _is_overflow(text):  # which some gateways pass on as a 500
        return errors.ContextWindowExceededError
    if status >= 500:
        return errors.ServerError
    for phrase, kind in _BY_TEXT.items():
        if phrase in text:
            return kind
    if status >= 300:
        return errors.InvalidRequestError
    return _BY_TYPE.get(error_type, errors.ServerError)


def _read_body(body: bytes) -> tuple[str, str]:
    """Return the error's type and text, from either JSON shape, or from HTML or plain text."""
    text = body.decode(errors="replace")
    with suppress(ValueError):
        match from_json(text):
            case {"error": {"message": str(message)} as error}:
                return str(error.get("type")), message
            case {"error": {"type": str(error_type)}}:
                return error_type, error_type
            case {"message": str(message), "type": str(error_type)}:
                return error_type, message
            case {"error": str(message)} | {"message": str(message)} | {"detail": str(message)}:
                return "", message
    return "", " ".join(re.sub(r"<[^<>]*>", " ", text).split())


def _retry_after(value: str) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(value)
        zone = date.tzinfo or UTC  # HTTP's dates are in UTC, whether or not they say so
        return max(0.0, date.replace(tzinfo=zone).timestamp() - time.time())
    return None


@contextmanager
def translated(
    endpoint: Endpoint, timeout: float, response: httpx.Response | None = None
) -> Iterator[None]:
    """Let only our errors out, each with the status and id of the response being read."""
    try:
        yield
    except errors.DeepSeekError as error:
        _annotate(error, response)
        raise
    except classes_named("HTTPStatusError") as cause:  # from an event hook on the caller's client
        raise classify(cause.response, b"", endpoint) from cause
    except (*classes_named("RequestError"), OSError) as cause:
        failure = _from_exception(cause, endpoint, timeout, began=response is not None)
        raise _annotate(failure, response) from cause


def _from_exception(
    cause: Exception, endpoint: Endpoint, timeout: float, *, began: bool
) -> errors.DeepSeekError:
    if isinstance(cause, (*classes_named("TimeoutException"), TimeoutError)):
        return errors.RequestTimeoutError(
            f"The request made no progress for {timeout:g} s. Try again, or raise the time-out."
        )
    detail = endpoint.redact(f"{type(cause).__name__}: {cause}".removesuffix(": "))
    if descriptors.ran_out(cause):
        return errors.TransportError(
            "The process has no file descriptor left. Close some, or raise `ulimit -n`."
        )
    if isinstance(cause, classes_named("DecodingError")):
        return errors.MalformedResponseError(f"The reply cannot be decompressed ({detail}).")
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        untrusted = errors.TransportError(
            f"The certificate of {endpoint.root} is not trusted ({detail}). If it is from your "
            "own CA, add that to the system's store, or name its file in SSL_CERT_FILE."
        )
        untrusted.is_retryable = False
        return untrusted
    if began:
        return errors.StreamClosedError(f"The connection broke mid-reply ({detail}). Try again.")
    return errors.TransportError(
        f"No response from {endpoint.root} ({detail}). Check the network and base_url."
    )


def _annotate(error: errors.DeepSeekError, response: httpx.Response | None) -> errors.DeepSeekError:
    if response is not None:
        error.status_code = response.status_code
        error.request_id = error.request_id or request_id(response)
    return error


def _is_overflow(text: str) -> bool:
    return any(phrase in text for phrase in _OVERFLOW_PHRASES + _MAX_TOKENS_PHRASES)


def blames_max_tokens(text: str) -> bool:
    """Return True if an overflow's text suggests that a lower `max_tokens` would help."""
    lower = text.lower()
    return any(map(lower.__contains__, _MAX_TOKENS_PHRASES)) or bool(
        _COUNTS_THE_OUTPUT.search(lower)
    )


def _add_facts(error: DeepSeekError, text: str) -> None:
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


def classes_named(name: str) -> tuple[Any, ...]:
    """Return the class of that name in httpx, and in httpx2 if the program has imported that.

    httpx2, which the OpenAI and Anthropic SDKs use, has httpx's API but classes of its own.
    """
    modules = (sys.modules.get(library) for library in ("httpx", "httpx2"))
    return tuple(getattr(module, name) for module in modules if hasattr(module, name))
