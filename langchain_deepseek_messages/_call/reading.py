"""Reads a response's body into a reply."""

from contextlib import suppress

import httpx

from .._http.failures import classify
from .._http.json_api import JsonApi
from .._http.responses import MAX_ERROR_BYTES, Deadline, check_encoding, read_body
from .._http.sse import EventDecoder
from .._http.steps import Flow
from .._response.events import ErrorEvent, EventReader, is_error_body
from .._response.reply import ModelReply
from ..errors import MalformedResponseError, StreamClosedError

MAX_REPLY_BYTES = 128 * 2**20


def read_reply(response: httpx.Response, reply: ModelReply, api: JsonApi) -> Flow[None]:
    """Read up to the end of the message, and yield the listener's chunks on the way."""
    yield from _check_is_stream(response, api)
    try:
        yield from _read_events(reply, api.timeout)
    except ErrorEvent as event:
        raise classify(response, event.args[0], api.endpoint) from None


def _check_is_stream(response: httpx.Response, api: JsonApi) -> Flow[None]:
    check_encoding(response)
    if "text/event-stream" in response.headers.get("content-type", "").lower():
        return
    body = yield from read_body(response, MAX_ERROR_BYTES, api.timeout)
    if is_error_body(body):
        raise classify(response, body, api.endpoint)
    if not body.strip():
        raise _closed()
    raise MalformedResponseError("The reply is not an event stream. Check base_url.")


def _read_events(reply: ModelReply, timeout: float) -> Flow[None]:
    decoder, reader, deadline = EventDecoder(), EventReader(reply), Deadline(timeout)
    size, progressed = 0, True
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
            reply.listener.release()
        yield from reply.listener.take()


def _read_end(decoder: EventDecoder, reader: EventReader) -> None:
    with suppress(MalformedResponseError):  # half an event is a cut, not a breach of protocol
        reader.read(decoder.finish())
    if not reader.done:
        raise _closed()


def _closed() -> StreamClosedError:
    return StreamClosedError("The connection closed before the reply was complete. Try again.")
