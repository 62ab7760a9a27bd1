"""A response as a list of things to do, which the transport and the server both carry out."""

import json
import threading
import uuid
from collections.abc import Callable, Generator, Iterator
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
    endings: list[Callable[[], object]] = field(default_factory=list)
    """What to do once the response has ended, such as freeing its slot."""

    def on_end(self) -> None:
        endings, self.endings = self.endings, []
        for ending in endings:
            ending()

    def play(self) -> Generator[Action, None, None]:
        """Yield the actions. The slot is free by the time that the client can tell."""
        try:
            yield from self.actions[:-1]
        finally:
            self.on_end()
        yield from self.actions[-1:]

    def __post_init__(self) -> None:
        defaults = {"content-type": "application/json", "x-ds-trace-id": uuid.uuid4().hex}
        self.headers = defaults | {name.lower(): value for name, value in self.headers.items()}


class Slots:
    """Counts requests from their arrival to the end of their response."""

    def __init__(self) -> None:
        self.peak = 0
        self._taken: set[object] = set()
        self._lock = threading.RLock()

    def serve(self, limit: int | None, respond: Callable[[], Outgoing], refusal: str) -> Outgoing:
        """Respond within a slot, or raise the 429, whose text may use `count` and `limit`."""
        token = object()
        with self._lock:
            if limit is not None and len(self._taken) >= limit:
                raise RejectedError(refusal.format(count=len(self._taken) + 1, limit=limit), 429)
            self._taken.add(token)
            self.peak = max(self.peak, len(self._taken))
        try:
            outgoing = respond()
        except BaseException:
            self._taken.discard(token)
            raise
        outgoing.endings.append(lambda: self._taken.discard(token))
        return outgoing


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
