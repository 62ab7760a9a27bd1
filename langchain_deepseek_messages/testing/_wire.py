"""A response as a list of things to do, which the transport and the server both carry out."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ._script import Stall, Status

_KEEP_ALIVE_SECONDS = 0.05
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    503: "overloaded_error",
}

Action = bytes | float | None  # send these bytes, wait these seconds, or drop the connection


@dataclass
class Outgoing:
    status: int
    actions: list[Action]
    headers: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        defaults = {"content-type": "application/json", "x-ds-trace-id": uuid.uuid4().hex}
        self.headers = defaults | {name.lower(): value for name, value in self.headers.items()}


class RejectedError(Exception):
    """The service would refuse the request."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = Status(status, message)


def json_response(value: object) -> Outgoing:
    return Outgoing(200, [json.dumps(value).encode()])


def error_response(status: Status) -> Outgoing:
    default = "api_error" if status.code >= 500 else "invalid_request_error"
    error = {"type": _ERROR_TYPES.get(status.code, default), "message": status.message}
    body = json.dumps({"type": "error", "error": error}).encode()
    return Outgoing(status.code, [body if status.body is None else status.body], {**status.headers})


def stall_actions(stall: Stall, keep_alive: bytes) -> Iterator[Action]:
    beats = int(stall.seconds / _KEEP_ALIVE_SECONDS) if stall.keep_alive else 0
    for _ in range(beats):
        yield from (_KEEP_ALIVE_SECONDS, keep_alive)
    yield max(0.0, stall.seconds - beats * _KEEP_ALIVE_SECONDS)


def list_at(holder: object, name: str) -> list[Any]:
    """Return a list in a body. What has the wrong shape is left for DeepSeek's code to refuse."""
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if isinstance(value, list) else []


def type_of(value: object) -> str:
    return str(value.get("type")) if isinstance(value, dict) else ""
