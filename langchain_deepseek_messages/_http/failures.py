"""Turns error statuses, error bodies and httpx's exceptions into our errors."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx
from pydantic_core import from_json

from .. import errors
from . import descriptors
from .endpoint import Endpoint
from .error_text import add_facts, is_overflow
from .libraries import classes_named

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
    add_facts(error, text)
    return error


def _kind(status: int, error_type: str, text: str) -> _Kind:
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if is_overflow(text):  # which some gateways pass on as a 500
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
