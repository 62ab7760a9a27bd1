"""Turns one request into its outcome: writes it, sends it until it is answered, and bills it."""

import logging
import time
from collections.abc import Sequence
from functools import partial

import httpx
from langchain_core.messages import BaseMessage

from .._admission import readers
from .._admission.admission import Admission
from .._flow.steps import Flow
from .._http.failures import request_id, translated
from .._http.responses import drain, open_response
from .._http.session import HttpRequest
from .._request.fingerprint import read_fingerprint
from .._request.media import Attachment
from .._request.tools import client_tool_names, wire_name
from .._response.reply import UNWATCHED, CallRules, ModelReply
from .._response.usage import usage_metadata
from .._support.reporting import logger
from .._uploads.resolver import cited_file_ids
from .._wire.json import Json
from ..errors import ContextWindowExceededError, DeepSeekError, InvalidRequestError
from ..extensions import ExtendedBody
from .billing import billed_usage
from .call import Answered, Call, Failed, Log, Outcome, Rejected
from .problems import find_fault, find_problem, needs_arguments
from .read import BodyReader
from .request import Body, Request, body_fields, serialize, tool_mode
from .tokens import estimate_fields
from .warming import Warming

MAX_REQUEST_BYTES = 48 * 2**20
_LOG_LINE = (
    "Request to %(model)s: status=%(status)s trace_id=%(request_id)s seconds=%(seconds).2f "
    "input=%(input_tokens)d cached=%(cache_read_tokens)d output=%(output_tokens)d end=%(end)s"
)
_LOGGED_FIELDS = (
    "model",
    "max_tokens",
    "thinking",
    "output_config",
    "temperature",
    "top_p",
    "tool_choice",
)


class RequestTooLargeError(InvalidRequestError, ContextWindowExceededError):
    """An overflow too, so that reasoning is dropped and summarization steps in."""


def send(call: Call, request: Request, log: Log) -> Flow[Outcome]:
    if log and isinstance(log[-1], Rejected):
        logger.info("Sending a changed request, after %s", log[-1].error.code)
    try:
        body = yield from _write(call, request)
    except DeepSeekError as error:
        return Failed(request, error)
    exchange = None
    try:
        exchange = _Exchange(call, request, body, (yield from _extended(call, body)))
        reply = yield from exchange.admission.send(exchange.attempt, exchange.can_repeat)
    except DeepSeekError as error:
        if isinstance(error, ContextWindowExceededError):
            error.max_tokens = request.max_tokens
        has_content = exchange and exchange.has_content
        return Failed(request, error) if has_content else Rejected(request, body, error)
    yield from reply.listener.take()
    yield from call.bill.wait_until_stored()
    problem = yield from find_problem(reply, call.check)
    return Answered(request, body, reply, problem)


class _Exchange:
    """The attempts at one request, which all send the same bytes."""

    def __init__(self, call: Call, request: Request, body: Body, extended: ExtendedBody) -> None:
        api, config = call.api, call.config
        self.has_content = False
        """Whether any of a reply has come."""
        self._call = call
        self._request = request
        self._body = body
        self._extended = extended
        self._is_shown = request.purpose == "answer"
        self._listener = call.listener if self._is_shown else UNWATCHED
        self._chunks_before = self._listener.answer_chunks
        self._endpoint = api.endpoint.with_files() if cited_file_ids(body.blocks) else api.endpoint
        # A follow-up extends a request that has just ended, so it has no cache to wait for.
        self._warming = Warming(call, body, may_wait=not request.feedback)
        self.admission = Admission(
            api.account.lane(config.model.name),
            config.settings.max_concurrent_requests,
            api.timeout,
            api.max_retries,
            call.bill.claims(self._count_input, request.max_tokens),
            self._warming.fan_out,
        )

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
        self._warming.note_answer(reply.usage, was_concurrent=len(self.admission.slots.holders) > 1)
        return reply

    def _new_reply(self) -> ModelReply:
        rules = _call_rules(self._call, self._request)
        return tool_mode(self._call.config).reply_class(self._listener, rules)

    def _count_input(self) -> int:
        attachments = self._request.conversation.attachments
        return estimate_fields(self._body.fields, attachments, self._call.config)

    def _read(self, response: httpx.Response, reply: ModelReply, sent_at: float) -> Flow[None]:
        call = self._call
        self.admission.note_answer()
        reply.status = response.status_code
        reply.request_id = request_id(response)
        call.result.add(reply, is_shown=self._is_shown)
        reader = BodyReader(response, reply, call.api, self.admission.ticket, sent_at)
        try:
            with translated(self._endpoint, call.api.timeout, response):
                if call.config.settings.request_extensions:
                    yield from readers.hand_over(self.admission.ticket, self._extended.accept())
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
        usage = billed_usage(reply, self._count_input)
        self._call.bill.charge(usage, began_at)
        self._call.bill.note_times(self.admission.seconds_queued, reply.first_token_at)
        if logger.isEnabledFor(logging.INFO):
            self._log(reply, usage, failure, sent_at)

    def _log(
        self, reply: ModelReply, usage: Json, failure: DeepSeekError | None, sent_at: float
    ) -> None:
        tokens, first_token_at = usage_metadata(usage), reply.first_token_at
        figures = {
            "model": self._call.config.model.name,
            "status": failure.status_code if failure else reply.status,
            "request_id": failure.request_id if failure else reply.request_id,
            "end": failure.code if failure else reply.stop_reason or "cancelled",
            "seconds": time.monotonic() - sent_at,
            "seconds_queued": self.admission.seconds_queued,
            "seconds_to_first_token": None if first_token_at is None else first_token_at - sent_at,
            "input_tokens": tokens["input_tokens"],
            "cache_read_tokens": usage.get("cache_read_input_tokens", 0),
            "output_tokens": tokens["output_tokens"],
            "cost": self._call.bill.latest(),
            "currency": self._call.config.settings.currency,
        }
        # With a prefix, since logging raises if the program has a field of the same name.
        fields = {f"deepseek_{name}": value for name, value in figures.items()}
        logger.info(_LOG_LINE, figures, extra=fields)


def resolve_attachments(call: Call, request: Request) -> Flow[dict[Attachment, Json]]:
    attachments = request.conversation.attachments
    if not attachments:
        return {}
    left_out = {*request.omitted, *request.suspected}
    return (yield from call.resolver.resolve(attachments, left_out, request.stale_uploads))


def _write(call: Call, request: Request) -> Flow[Body]:
    fields = body_fields(request, call.config, call.warnings, call.user_id)
    fields["stream"] |= call.is_live and request.purpose == "answer"
    blocks = yield from resolve_attachments(call, request)
    return serialize(fields, blocks, call.warnings, _turns_of_last_request(call.messages))


def _extended(call: Call, body: Body) -> Flow[ExtendedBody]:
    call.warnings.flush()
    extended, fields = ExtendedBody(body.content), body.fields
    yield from extended.extend(call.config.settings.request_extensions)
    if len(extended.content) > MAX_REQUEST_BYTES:
        raise RequestTooLargeError(
            f"The request is over DeepSeek's limit of {MAX_REQUEST_BYTES >> 20} MiB. "
            "Shorten the history."
        )
    if logger.isEnabledFor(logging.DEBUG):
        shown = {name: fields[name] for name in _LOGGED_FIELDS if name in fields}
        sizes = len(extended.content), len(fields["messages"]), len(fields.get("tools", ()))
        logger.debug("Sending %d bytes, %d turns and %d tools, with %s", *sizes, shown)
    return extended


def _call_rules(call: Call, request: Request) -> CallRules:
    tools, choice = request.conversation.tools, request.tool_choice
    names = {wire_name(name): name for name in client_tool_names(tools)}
    # With a free choice, a call to an unknown tool is for the agent to answer.
    is_free = choice.mode == "auto" and len(choice.allowed) == len(names)
    allowed = None if is_free else set(map(wire_name, choice.allowed))
    said = (reply.text for reply in reversed(call.result.replies) if not reply.is_broken)
    return CallRules(
        names,
        allowed,
        find_fault=partial(find_fault, tools, call.check),
        needs_arguments=partial(needs_arguments, tools),
        said_before=next(filter(None, said), ""),
        may_be_empty=call.config.settings.max_corrections > 0 and not request.feedback,
    )


def _turns_of_last_request(messages: Sequence[BaseMessage]) -> int:
    replies = (each for each in reversed(messages) if each.type in ("ai", "AIMessageChunk"))
    reply = next(replies, None)
    fingerprint = read_fingerprint(reply.response_metadata) if reply else None
    return fingerprint["turns"] if fingerprint else 0
