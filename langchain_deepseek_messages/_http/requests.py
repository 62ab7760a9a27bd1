"""A request, before it is given to httpx."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import httpx

_SLOWEST_UPLOAD_BYTES_PER_SECOND = 50_000


_parse_url = lru_cache(maxsize=256)(httpx.URL)


@dataclass(frozen=True, slots=True)
class HttpRequest:
    method: str
    url: str
    headers: Mapping[str, str] = field(repr=False)
    timeout: float
    payload: Mapping[str, Any] = field(repr=False)  # httpx's content, params, data and files

    def for_client(self, client: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        return client.build_request(
            self.method, self.url, headers=self.headers, timeout=self.timeout, **self.payload
        )

    def for_transport(self) -> httpx.Request:
        """Build a request without a Client, which saves about 10% of a short call."""
        limits = {"timeout": dict.fromkeys(("connect", "read", "write", "pool"), self.timeout)}
        url = _parse_url(self.url)
        return httpx.Request(
            self.method, url, headers=self.headers, extensions=limits, **self.payload
        )


def head_seconds(request: httpx.Request, timeout: float) -> float:
    """Return how long sending a request and getting the head of its response may take.

    httpx's own time-out starts again with every interim response, such as HTTP 102.
    """
    return (
        timeout + int(request.headers.get("content-length", 0)) / _SLOWEST_UPLOAD_BYTES_PER_SECOND
    )
