"""The steps by which a flow uses the network."""

from collections.abc import Awaitable
from dataclasses import dataclass

import httpx

from .._flow.steps import Step
from .requests import HttpRequest
from .session import AsyncSession, Session


@dataclass
class Send(Step[httpx.Response]):
    """Send a request, and return its response with the body still to be read."""

    request: HttpRequest

    def run(self, session: Session) -> httpx.Response:
        return session.send(self.request)

    def arun(self, session: AsyncSession) -> Awaitable[httpx.Response]:
        return session.send(self.request)


@dataclass
class Read(Step[bytes]):
    """Return the next bytes of the body, or none at its end."""

    limit: float | None = None
    """Shortens the time-out."""
    pause: float | None = None
    """Lets this many seconds of the body arrive first, and returns all that has."""

    def run(self, session: Session) -> bytes:
        return session.read(self.limit, self.pause)

    def arun(self, session: AsyncSession) -> Awaitable[bytes]:
        return session.read(self.limit, self.pause)
