"""A bare service for tests of the queue, which need thousands of cheap requests."""

import asyncio
import json
import time
import uuid

import httpx

from tests.support import HELLO, mocked, sse


def texts(count):
    return [str(number) for number in range(count)]


def failures(results):
    return [result for result in results if isinstance(result, Exception)]


class Service:
    """Answers after `seconds`, unless `fault` returns a response for the time since the start."""

    def __init__(self, seconds=1.0, fault=lambda now: None):
        self.seconds, self.fault = seconds, fault
        self.arrivals, self.prompts = [], []
        self.in_flight = self.peak = 0
        self._began, self._key = time.monotonic(), f"key-{uuid.uuid4()}"

    def model(self, **settings):
        return mocked(self._answer, **{"api_key": self._key, "max_retries": 2, **settings})

    async def _answer(self, request):
        self.arrivals.append(now := time.monotonic() - self._began)
        self.prompts.append(json.loads(request.content)["messages"][-1]["content"][0]["text"])
        if response := self.fault(now):
            await asyncio.sleep(0.05)
            return response
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        return httpx.Response(
            200, headers={"content-type": "text/event-stream"}, stream=_Body(self)
        )


class _Body(httpx.AsyncByteStream):
    def __init__(self, service):
        self._service = service

    async def __aiter__(self):
        await asyncio.sleep(self._service.seconds)
        for event in HELLO:
            yield sse([event])

    async def aclose(self):
        self._service.in_flight -= 1
