"""One Messages request, sent until it succeeds or may not be sent again."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from .._config.call_config import CallConfig
from .._flow.steps import Flow
from .._http.admission import Admission
from .._http.failures import request_id, translated
from .._http.json_api import JsonApi
from .._http.requests import HttpRequest
from .._http.responses import drain, open_response
from .._response.message import CallResult
from .._response.reply import Listener, ModelReply
from .._response.usage import usage_metadata
from .._support.log import logger
from .._wire.json import Json
from ..errors import DeepSeekError
from ..extensions import ExtendedBody
from .billing import Bill
from .reading import BodyReader


@dataclass
class _AttemptRecord:
    """What is known of an attempt so far, for the bill and the log."""

    sent_at: float
    status: int | None = None
    request_id: str | None = None
    usage: Json = field(default_factory=dict)
    ending: str | None = "cancelled"


class Attempts:
    """Sends one request body, with retries, and reads its reply.

    Args:
        config: The call's settings.
        api: Where the request goes.
        bill: Counts and prices the attempts.
        result: Gets the reply.
        listener: Is told how the reply grows.
        new_reply: Makes the empty reply for an attempt, given the index of its first part.
    """

    def __init__(
        self,
        config: CallConfig,
        api: JsonApi,
        bill: Bill,
        result: CallResult,
        listener: Listener,
        new_reply: Callable[[int], ModelReply],
    ) -> None:
        self._api = api
        self._bill = bill
        self._model = config.model.name
        self._result = result
        self._listener = listener
        self._new_reply = new_reply
        cap = config.settings.max_concurrent_requests
        self._admission = Admission(api.endpoint, config.model.name, cap, api.timeout)

    def send(self, body: ExtendedBody) -> Flow[ModelReply]:
        endpoint, shown = self._api.endpoint, self._listener.answer_chunks
        headers = {**endpoint.headers, "content-type": "application/json"}
        url, payload = f"{endpoint.root}/messages", {"content": body.content}
        request = HttpRequest("POST", url, headers, self._api.timeout, payload)
        reply = yield from self._api.retried(
            lambda: self._attempt(request, body),
            self._admission,
            can_repeat=lambda error: self._listener.answer_chunks == shown,
        )
        yield from self._listener.take()
        return reply

    def _attempt(self, request: HttpRequest, body: ExtendedBody) -> Flow[ModelReply]:
        began_at, record = self._bill.begin_request(), _AttemptRecord(monotonic())
        try:
            reply = yield from self._exchange(request, body, record)
            record.ending = reply.stop_reason
            return reply
        except DeepSeekError as error:
            record.status, record.request_id = error.status_code, error.request_id
            record.ending = error.code
            raise
        finally:
            self._bill.end_request(record.usage, began_at)
            self._log(record)

    def _log(self, record: _AttemptRecord) -> None:
        if not logger.isEnabledFor(logging.INFO):
            return
        tokens = usage_metadata(record.usage)
        logger.info(
            "Request to %s: status=%s trace_id=%s seconds=%.2f input=%d cached=%d output=%d end=%s",
            self._model,
            record.status,
            record.request_id,
            monotonic() - record.sent_at,
            tokens["input_tokens"],
            record.usage.get("cache_read_input_tokens", 0),
            tokens["output_tokens"],
            record.ending,
        )

    def _exchange(
        self, request: HttpRequest, body: ExtendedBody, record: _AttemptRecord
    ) -> Flow[ModelReply]:
        response = yield from open_response(request, self._api.endpoint)
        self._admission.answered()
        self._result.set_aside_broken_reply(was_shown=self._listener.is_watched)
        reply = self._new_reply(len(self._result.parts))
        reply.request_id = record.request_id = request_id(response)
        record.status, record.usage = response.status_code, reply.usage
        self._result.replies.append(reply)
        reader = BodyReader(response, reply, self._api, self._admission, record.sent_at)
        try:
            with translated(self._api.endpoint, request.timeout, response):
                yield from self._accept(body)
                yield from reader.read()
        except DeepSeekError as error:
            logger.info("The reply was cut after %d blocks, by %s", len(reply.parts), error.code)
            reply.is_broken = True
            reply.settle()  # whoever adds up the chunks so far must not get a runnable cut call
            yield from reader.hand_over()
            raise
        reply.settle()
        yield from drain(response)
        return reply

    def _accept(self, body: ExtendedBody) -> Flow[None]:
        """Run the extensions' callbacks, which may call the model and so need this slot."""
        self._admission.note_progress(is_with_caller=True)
        yield from body.accept()
        self._admission.note_progress(is_with_caller=False)
