"""One Messages request: its attachments, extensions and retries, and the reading of its reply."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx

from .._config.call_config import CallConfig
from .._http.endpoint import Endpoint
from .._http.failures import classify, request_id, translated
from .._http.json_api import JsonApi
from .._http.responses import (
    MAX_ERROR_BYTES,
    Deadline,
    check_encoding,
    drain,
    open_response,
    read_body,
    with_retries,
)
from .._http.session import HttpRequest
from .._http.sse import EventDecoder
from .._http.steps import Flow
from .._request.media import Attachment
from .._request.report import Report
from .._response.events import ErrorEvent, EventReader, is_error_body
from .._response.reply import Listener, ModelReply
from .._uploads.resolver import Resolver, cited_file_ids
from .._wire.json import Json, encode, mend_surrogates
from ..attachments._files import FilesApi
from ..errors import DeepSeekError, InvalidRequestError, MalformedResponseError, StreamClosedError
from ..extensions import ExtendedBody

MAX_REQUEST_BYTES = 48 * 2**20
MAX_REPLY_BYTES = 128 * 2**20


class Exchange:
    """Sends one Messages request, with retries, and reads its reply.

    Args:
        config: The call's settings.
        endpoint: Where the request goes.
        listener: Is told how the reply grows.
        new_reply: Makes the empty reply for an attempt.
    """

    def __init__(
        self,
        config: CallConfig,
        endpoint: Endpoint,
        listener: Listener,
        new_reply: Callable[[], ModelReply],
    ) -> None:
        self._config = config
        self._settings = config.settings
        self._endpoint = endpoint
        self._listener = listener
        self._new_reply = new_reply

    def send(self, body: Json, attachments: list[Attachment], report: Report) -> Flow[ModelReply]:
        if not attachments:
            return (yield from self._post(body, {}, report))
        api = FilesApi(JsonApi(self._endpoint, self._settings.timeout, self._settings.max_retries))
        resolver = Resolver(api, self._settings.attachments, reads_images=self._config.model.images)
        blocks = yield from resolver.resolve(attachments, report)
        try:
            return (yield from self._post(body, blocks, report))
        except InvalidRequestError as error:
            if error.status_code == 200 or not (yield from resolver.forget_stale(error)):
                raise
        blocks = yield from resolver.resolve(attachments, report)
        return (yield from self._post(body, blocks, report))

    def _post(self, body: Json, blocks: dict[Attachment, Json], report: Report) -> Flow[ModelReply]:
        extended = ExtendedBody(_serialize(body, blocks, report))
        report.warn()
        yield from extended.extend(self._settings.request_extensions)
        if len(extended.content) > MAX_REQUEST_BYTES:
            raise InvalidRequestError(
                f"The request is over DeepSeek's limit of {MAX_REQUEST_BYTES >> 20} MiB. "
                "Shorten the history."
            )
        endpoint = self._endpoint.with_files() if cited_file_ids(blocks) else self._endpoint
        request = HttpRequest(
            "POST",
            f"{self._endpoint.root}/messages",
            {**endpoint.headers, "content-type": "application/json"},
            self._settings.timeout,
            {"content": extended.content},
        )
        shown = self._listener.written
        return (
            yield from with_retries(
                lambda: self._attempt(request, extended),
                self._settings.max_retries,
                can_repeat=lambda: self._listener.written == shown,
            )
        )

    def _attempt(self, request: HttpRequest, body: ExtendedBody) -> Flow[ModelReply]:
        response = yield from open_response(request, self._endpoint)
        reply = self._new_reply()
        reply.request_id = request_id(response)
        try:
            with translated(self._endpoint, request.timeout, response):
                yield from body.accept()
                yield from self._check_is_stream(response)
                yield from self._read_events(response, EventReader(reply))
        except DeepSeekError:
            reply.settle()  # whoever adds up the chunks so far must not get a runnable cut call
            yield from self._listener.take()
            raise
        reply.settle()
        yield from self._listener.take()
        yield from drain(response)
        return reply

    def _check_is_stream(self, response: httpx.Response) -> Flow[None]:
        check_encoding(response)
        if "text/event-stream" in response.headers.get("content-type", "").lower():
            return
        body = yield from read_body(response, MAX_ERROR_BYTES, self._settings.timeout)
        if is_error_body(body):
            raise classify(response, body, self._endpoint)
        if not body.strip():
            raise _closed()
        raise MalformedResponseError("The reply is not an event stream. Check base_url.")

    def _read_events(self, response: httpx.Response, reader: EventReader) -> Flow[None]:
        decoder, deadline = EventDecoder(), Deadline(self._settings.timeout)
        size, progressed = 0, True
        try:
            while not reader.done:
                data = yield deadline.next_read(progressed=progressed)
                if not data:
                    return _read_end(decoder, reader)
                size += len(data)
                if size > MAX_REPLY_BYTES:
                    raise MalformedResponseError(
                        f"The reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB."
                    )
                progressed = reader.read(decoder.feed(data))
                if not progressed:
                    self._listener.release()
                yield from self._listener.take()
        except ErrorEvent as event:
            raise classify(response, event.args[0], self._endpoint) from None


def _read_end(decoder: EventDecoder, reader: EventReader) -> None:
    with suppress(MalformedResponseError):  # half an event is a cut, not a breach of protocol
        reader.read(decoder.finish())
    if not reader.done:
        raise _closed()


def _closed() -> StreamClosedError:
    return StreamClosedError("The connection closed before the reply was complete. Try again.")


def _serialize(body: Json, blocks: dict[Attachment, Json], report: Report) -> bytes:
    def stand_in(value: Any) -> object:
        # Anything else that JSON lacks is an object in a past call's arguments.
        return mend_surrogates(blocks[value] if isinstance(value, Attachment) else str(value))

    try:
        return encode(body, stand_in, on_surrogates=report.mended_surrogates)
    except (RecursionError, ValueError) as cause:
        raise InvalidRequestError(
            "The request cannot be written as JSON: something in it is circular, nested too "
            "deep, or binary."
        ) from cause
