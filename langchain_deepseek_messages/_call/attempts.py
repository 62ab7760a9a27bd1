"""Sends the same bytes until they are answered, or may not be sent again."""

import logging
import time

from .._account.retries import with_retries
from .._account.turn import Turn
from .._flow.steps import Flow
from .._http.failures import request_id, translated
from .._http.requests import HttpRequest
from .._http.responses import drain, open_response
from .._response.reply import CallRules, Listener, ModelReply
from .._response.usage import usage_metadata
from .._support.log import logger
from .._uploads.resolver import cited_file_ids
from ..errors import DeepSeekError
from ..extensions import ExtendedBody
from .call import Call
from .modes import tool_mode
from .read import BodyReader
from .request import Body, Request
from .tokens import estimate_fields
from .warming import Warming


class Attempts:
    """Queues, sends, reads and bills each attempt at one request."""

    def __init__(self, call: Call, request: Request, body: Body, rules: CallRules) -> None:
        self._call, self._request, self._body = call, request, body
        self._rules = rules
        self._is_shown = request.purpose == "answer"
        self._listener = call.listener if self._is_shown else Listener()
        self._reply: ModelReply | None = None
        endpoint = call.api.endpoint
        self._endpoint = endpoint.with_files() if cited_file_ids(body.blocks) else endpoint

    @property
    def has_content(self) -> bool:
        """Whether any of a reply has come."""
        return bool(self._reply and self._reply.parts)

    def send(self, body: ExtendedBody) -> Flow[ModelReply]:
        """Wait for the cache, then for the budgets, then for a slot."""
        api, config = self._call.api, self._call.config
        queue = api.account.queue(config.model.name, config.settings.max_concurrent_requests)
        turn = Turn(queue, api.timeout)
        warming, reply = Warming(self._call, self._body, turn.slot), None
        if not self._request.feedback:  # a follow-up extends a request that has just ended
            yield from warming.wait()
        try:
            max_tokens = self._request.max_tokens
            turn.reserve(self._call.bill.reserve(self._count_input, max_tokens, queue))
            reply = yield from self._retry(body, turn)
        finally:
            warming.end(reply.usage if reply else None)
        if queue.in_flight:
            warming.warn_of_misses(reply.usage)
        yield from self._listener.take()
        return reply

    def _count_input(self) -> int:
        attachments = self._request.conversation.attachments
        return estimate_fields(self._body.fields, attachments, self._call.config)

    def _retry(self, body: ExtendedBody, turn: Turn) -> Flow[ModelReply]:
        shown = self._listener.answer_chunks
        return with_retries(
            lambda: self._attempt(body, turn),
            turn,
            self._call.api.max_retries,
            can_repeat=lambda error: self._listener.answer_chunks == shown,
        )

    def _attempt(self, body: ExtendedBody, turn: Turn) -> Flow[ModelReply]:
        began_at, sent_at = self._call.bill.begin_request(), time.monotonic()
        reply = tool_mode(self._call.config).reply_class(self._listener, self._rules)
        failure = None
        try:
            yield from self._exchange(body, reply, turn, sent_at)
        except DeepSeekError as error:
            failure = error
            raise
        finally:
            self._call.bill.end_request(reply, began_at)
            self._log(reply, failure, time.monotonic() - sent_at)
        return reply

    def _exchange(
        self, body: ExtendedBody, reply: ModelReply, turn: Turn, sent_at: float
    ) -> Flow[None]:
        endpoint, timeout = self._endpoint, self._call.api.timeout
        headers = {**endpoint.headers, "content-type": "application/json"}
        url, payload = f"{endpoint.root}/messages", {"content": body.content}
        response = yield from open_response(
            HttpRequest("POST", url, headers, timeout, payload), endpoint
        )
        turn.note_answer()
        reply.status, reply.request_id = response.status_code, request_id(response)
        self._call.result.add(reply, is_shown=self._is_shown)
        self._reply = reply
        reader = BodyReader(response, reply, self._call.api, turn, sent_at)
        try:
            with translated(endpoint, timeout, response):
                if self._call.config.settings.request_extensions:
                    yield from turn.with_reader(body.accept())
                yield from reader.read()
        except DeepSeekError as error:
            logger.info("The reply was cut after %d blocks, by %s", len(reply.parts), error.code)
            reply.is_broken = True
            reply.settle()  # whoever adds up the chunks so far must not get a runnable cut call
            yield from reader.hand_over()
            raise
        reply.settle()
        if reader.is_stream:
            yield from drain(response)

    def _log(self, reply: ModelReply, failure: DeepSeekError | None, seconds: float) -> None:
        if not logger.isEnabledFor(logging.INFO):
            return
        tokens = usage_metadata(reply.usage)
        logger.info(
            "Request to %s: status=%s trace_id=%s seconds=%.2f input=%d cached=%d output=%d end=%s",
            self._call.config.model.name,
            failure.status_code if failure else reply.status,
            failure.request_id if failure else reply.request_id,
            seconds,
            tokens["input_tokens"],
            reply.usage.get("cache_read_input_tokens", 0),
            tokens["output_tokens"],
            failure.code if failure else reply.stop_reason or "cancelled",
        )
