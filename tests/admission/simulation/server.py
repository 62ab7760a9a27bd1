"""The service in a simulation. It keeps its own bill, and a record of each attempt."""

import asyncio
import json
import re
import time
from dataclasses import dataclass

import httpx

from langchain_deepseek_messages import ChatDeepSeekMessages
from tests.admission.simulation.plan import OVERLOADED, Job, cost
from tests.support import closing, delta, end, opening, sse, start

LATENCY = 0.05
_TOO_MANY = "Your current concurrency is 9, which exceeds your concurrency limit of %d based on"
_STREAM = {"content-type": "text/event-stream"}
_OVERLOAD = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
_estimate = ChatDeepSeekMessages(base_url="http://127.0.0.1").get_num_tokens_from_messages


@dataclass(eq=False)
class Attempt:
    job: Job
    sent_at: float
    status: int | None = 200
    closed_at: float | None = None
    cost: float = 0.0
    """What the client has been told that it costs or, until then, should assume."""


class Server(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, plan, on_request=lambda job: None):
        self.plan = plan
        self.calls = plan.calls
        self.open = set()
        self.not_before = {}
        """By key, the end of the `Retry-After` that it was given."""
        self._on_request = on_request
        self._began_at = time.monotonic()

    def now(self):
        return time.monotonic() - self._began_at

    def handle_request(self, request):
        attempt, response = self._respond(request)
        if attempt.status != 200:
            time.sleep(LATENCY)
        return self._finish(attempt, response)

    async def handle_async_request(self, request):
        attempt, response = self._respond(request)
        try:
            if attempt.status != 200:
                await asyncio.sleep(LATENCY)
        except asyncio.CancelledError:
            attempt.cost = _cost_of_input(request)
            self.close_attempt(attempt)
            raise
        return self._finish(attempt, response)

    def close_attempt(self, attempt):
        attempt.closed_at = self.now()
        self.open.discard(attempt)

    def _finish(self, attempt, response):
        if attempt.status != 200:
            self.close_attempt(attempt)
        if response is None:
            raise httpx.ConnectError("The host is down.")
        if seconds := response.headers.get("retry-after"):
            self.not_before[attempt.job.tenant.key] = self.now() + int(seconds)
        return response

    def _respond(self, request):
        job = self.calls[int(re.search(rb"Call (\d+)\.", request.content)[1])]
        self._on_request(job)
        attempt = Attempt(job, self.now())
        response, is_stream = self._refusal(job), json.loads(request.content)["stream"]
        headers = _STREAM if is_stream else {}
        if response is False:
            attempt.cost = _cost_of_input(request)
            body = _Body(self, attempt, is_stream=is_stream)
            response = httpx.Response(200, headers=headers, stream=body)
        attempt.status = response and response.status_code
        if attempt.status == OVERLOADED:
            content = sse([start(), _OVERLOAD]) if is_stream else json.dumps(_OVERLOAD)
            response = httpx.Response(200, headers=headers, content=content)
        job.attempts.append(attempt)
        self.open.add(attempt)
        return attempt, response

    def _refusal(self, job):
        """Return an error, None for a failed connection, or False to answer."""
        outage, limit = self.plan.outage, self.plan.server_limit
        if outage and outage.begins_at <= self.now() < outage.ends_at:
            headers = {"retry-after": str(outage.retry_after)} if outage.retry_after else {}
            outage.retry_after = None
            return outage.status and httpx.Response(outage.status, headers=headers)
        if limit and sum(self._is_generating(each, job.tenant.key) for each in self.open) >= limit:
            return httpx.Response(429, text=_TOO_MANY % limit)
        return httpx.Response(500) if job.fault == "500" else False

    def _is_generating(self, attempt, key):
        job = attempt.job
        is_unfinished = job.fault == "stall" or self.now() < attempt.sent_at + job.seconds
        return attempt.status == 200 and job.tenant.key == key and is_unfinished


def _cost_of_input(request):
    prompt = json.loads(request.content)["messages"][0]["content"][0]["text"]
    return cost(_estimate([prompt]), 0)


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, server, attempt, *, is_stream):
        self.is_stream = is_stream
        self._server, self._attempt, self._job = server, attempt, attempt.job
        is_first = all(earlier.status != 200 for earlier in attempt.job.attempts)
        self._fault = attempt.job.fault if is_first else None

    def __iter__(self):
        for piece in self._pieces():
            if isinstance(piece, bytes):
                yield piece
            else:
                time.sleep(piece)

    async def __aiter__(self):
        for piece in self._pieces():
            if isinstance(piece, bytes):
                yield piece
            else:
                await asyncio.sleep(piece)

    def close(self):
        self._server.close_attempt(self._attempt)

    async def aclose(self):
        self.close()

    def _pieces(self):
        """Yield bytes, and the seconds to wait between them."""
        job, attempt = self._job, self._attempt
        if self._fault == "stall":
            yield self._server.plan.timeout
            raise httpx.ReadTimeout("Nothing came.")
        usage = {"input_tokens": job.input_tokens, "output_tokens": job.output_tokens}
        if self.is_stream:
            first = [start(**usage), opening(0, type="text", text="")]
            attempt.cost = cost(**usage)
            yield sse([*first, delta(0, "text_delta", text="Hel")])
        yield max(0, attempt.sent_at + job.seconds - self._server.now())
        if self._fault == "cut":
            raise httpx.RemoteProtocolError("The connection broke.")
        attempt.cost = cost(**usage)
        if self.is_stream:
            yield sse([delta(0, "text_delta", text="lo"), closing(0), *end(**usage)])
        else:
            content = [{"type": "text", "text": "Hello"}]
            message = {"content": content, "stop_reason": "end_turn", "usage": usage}
            yield json.dumps(message).encode()
