"""Turns one request into its outcome: writes it, sends it until it is answered, and bills it."""

import logging
import time

import httpx

from .._admission import readers
from .._admission.admission import Admission
from .._flow.steps import Flow
from .._http.failures import as_overflow, request_id, translated
from .._http.responses import drain, open_response
from .._http.session import HttpRequest
from .._response.reply import UNWATCHED, ModelReply
from .._response.usage import usage_metadata
from .._support.reporting import logger
from .._uploads.resolver import cited_file_ids
from .._wire.json import Json
from ..errors import ContextWindowExceededError, DeepSeekError
from ..extensions import ExtendedBody
from .billing import billed_usage, had_output
from .call import Answered, CallContext, Failed, Log, Outcome, Rejected
from .claims import documents, request_claims
from .figures import Figures, log_request
from .problems import find_problem
from .read import BodyReader
from .request import Body, RequestPlan, tool_mode
from .rules import call_rules
from .tokens import estimate_fields
from .warming import Warming
from .write import extend, write


def send(call: CallContext, request: RequestPlan, log: Log) -> Flow[Outcome]:
    if log and isinstance(log[-1], Rejected):
        logger.info("Sending a changed request, after %s", log[-1].error.code)
    config = call.config
    claims = (yield from request_claims(call, request)) if call.bill.has_limits else {}
    admission = call.api.admission(
        config.model.name, config.settings.max_concurrent_requests, claims
    )
    body = exchange = None
    try:
        writing = write(call, request)
        body = yield from admission.prepay(writing) if claims and documents(request) else writing
        exchange = _Exchange(call, request, body, (yield from extend(call, body)), admission)
        reply = yield from admission.send(exchange.attempt, exchange.can_repeat, exchange.fan_out)
    except DeepSeekError as error:
        if body is None:
            return Failed(request, error)
        error = as_overflow(error)
        if isinstance(error, ContextWindowExceededError):
            error.max_tokens = request.max_tokens
        has_content = exchange and exchange.has_content
        return Failed(request, error) if has_content else Rejected(request, body, error)
    finally:
        admission.leave()
    yield from reply.listener.take()
    yield from call.bill.wait_until_stored()
    problem = yield from find_problem(reply, call.check)
    return Answered(request, body, reply, problem)


class _Exchange:
    """The attempts at one request, which all send the same bytes."""

    def __init__(
        self,
        call: CallContext,
        request: RequestPlan,
        body: Body,
        extended: ExtendedBody,
        admission: Admission,
    ) -> None:
        api = call.api
        self.has_content = False
        """Whether any of a reply has come."""
        self._call = call
        self._request = request
        self._body = body
        self._extended = extended
        self._admission = admission
        self._is_shown = request.purpose == "answer"
        self._listener = call.listener if self._is_shown else UNWATCHED
        self._chunks_before = self._listener.answer_chunks
        self._endpoint = api.endpoint.with_files() if cited_file_ids(body.blocks) else api.endpoint
        # A follow-up extends a request that has just ended, so it has no cache to wait for.
        self._warming = Warming(call, body, may_wait=not request.feedback)
        self.fan_out = self._warming.fan_out

    def can_repeat(self, error: DeepSeekError) -> bool:
        """Return True unless the caller has seen part of the answer."""
        return self._listener.answer_chunks == self._chunks_before

    def attempt(self) -> Flow[ModelReply]:
        """Send the request once, and read its reply. It is billed and logged however it ends."""
        call, endpoint = self._call, self._endpoint.for_json
        began_at, sent_at = time.time(), time.monotonic()
        url, payload = f"{endpoint.root}/messages", {"content": self._extended.content}
        reply = failure = None
        try:
            request = HttpRequest("POST", url, endpoint.headers, call.api.timeout, payload)
            response = yield from open_response(request, endpoint)
            reply = self._new_reply()  # only now, so that a waiting call holds less
            yield from self._read(response, reply, sent_at)
        except DeepSeekError as error:
            failure = error
            raise
        finally:
            self._record(reply or self._new_reply(), failure, began_at, sent_at)
            failure = None  # whose traceback refers to this frame
        was_concurrent = len(self._admission.slots.holders) > 1
        self._warming.note_answer(reply.usage, was_concurrent=was_concurrent)
        return reply

    def _new_reply(self) -> ModelReply:
        rules = call_rules(self._call, self._request)
        return tool_mode(self._call.config).reply_class(self._listener, rules)

    def _count_input(self) -> int:
        attachments = self._request.conversation.attachments
        return estimate_fields(self._body.fields, attachments, self._call.config)

    def _read(self, response: httpx.Response, reply: ModelReply, sent_at: float) -> Flow[None]:
        call = self._call
        self._admission.note_answer()
        reply.status = response.status_code
        reply.request_id = request_id(response)
        call.result.add(reply, is_shown=self._is_shown)
        reader = BodyReader(response, reply, call.api, self._admission.ticket, sent_at)
        try:
            with translated(self._endpoint, call.api.timeout, response):
                if call.config.settings.request_extensions:
                    yield from readers.hand_over(self._admission.ticket, self._extended.accept())
                yield from reader.read()
        except DeepSeekError as error:
            logger.info("The reply was cut after %d blocks, by %s", len(reply.parts), error.code)
            self.has_content = bool(reply.parts)
            reply.is_broken = True
            reply.settle()  # whoever adds up the chunks so far must not get a runnable cut call
            yield from reader.hand_over()
            raise
        reply.settle()
        if reader.is_stream:
            yield from drain(response)

    def _record(
        self, reply: ModelReply, failure: DeepSeekError | None, began_at: float, sent_at: float
    ) -> None:
        admission, bill = self._admission, self._call.bill
        usage = billed_usage(reply, failure, self._count_input)
        admission.had_output = had_output(reply)
        admission.was_billed = any(usage.values())
        bill.charge(usage, began_at)
        bill.note_times(admission.seconds_queued, reply.first_token_at)
        if logger.isEnabledFor(logging.INFO):
            log_request(self._figures(reply, usage, failure, sent_at))

    def _figures(
        self, reply: ModelReply, usage: Json, failure: DeepSeekError | None, sent_at: float
    ) -> Figures:
        tokens, first_token_at = usage_metadata(usage), reply.first_token_at
        return Figures(
            model=self._call.config.model.name,
            end=failure.code if failure else reply.stop_reason or "cancelled",
            seconds=time.monotonic() - sent_at,
            cost=self._call.bill.latest(),
            currency=self._call.config.settings.currency,
            status=failure.status_code if failure else reply.status,
            request_id=failure.request_id if failure else reply.request_id,
            seconds_queued=self._admission.seconds_queued,
            seconds_to_first_token=None if first_token_at is None else first_token_at - sent_at,
            input_tokens=tokens["input_tokens"],
            cache_read_tokens=usage.get("cache_read_input_tokens", 0),
            output_tokens=tokens["output_tokens"],
        )
