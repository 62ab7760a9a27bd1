"""Reads a response's body into a reply."""

from contextlib import suppress
from time import monotonic

import httpx

from .._http.admission import Admission
from .._http.failures import classify
from .._http.json_api import JsonApi
from .._http.responses import MAX_ERROR_BYTES, Deadline, check_encoding, read_body
from .._http.sse import EventDecoder
from .._http.steps import Flow, ReadInBulk
from .._response.events import ErrorEvent, EventReader, is_error_body
from .._response.reply import Listener, ModelReply
from .._response.usage import note_usage_of_error
from ..errors import MalformedResponseError, StreamClosedError

MAX_REPLY_BYTES = 128 * 2**20
# With the slack of the timers, these keep the delay under 5% of a call and under 200 ms.
_PAUSE_SHARE = 0.045
_MAX_PAUSE_SECONDS = 0.19
_MIN_PAUSE_SECONDS = 0.01


def read_reply(
    response: httpx.Response, reply: ModelReply, api: JsonApi, admission: Admission, sent_at: float
) -> Flow[None]:
    """Read up to the end of the message, and yield the listener's chunks on the way."""
    # A stream on httpx keeps one chunk for each delta, which users' own tests may count on.
    join = not reply.listener.is_watched or "arrivals" in response.extensions
    try:
        yield from _check_is_stream(response, api)
        yield from _read_events(reply, Deadline(api.timeout), admission, sent_at, join=join)
    except ErrorEvent as event:
        note_usage_of_error(reply.usage, event.args[0])  # a failed generation is billed
        raise classify(response, event.args[0], api.endpoint) from None


def _check_is_stream(response: httpx.Response, api: JsonApi) -> Flow[None]:
    check_encoding(response)
    if "text/event-stream" in response.headers.get("content-type", "").lower():
        return
    body = yield from read_body(response, MAX_ERROR_BYTES, api.timeout)
    if is_error_body(body):
        raise ErrorEvent(body)
    if not body.strip():
        raise _closed()
    raise MalformedResponseError("The reply is not an event stream. Check base_url.")


def _read_events(
    reply: ModelReply, deadline: Deadline, admission: Admission, sent_at: float, *, join: bool
) -> Flow[None]:
    decoder, reader, listener = EventDecoder(), EventReader(reply), reply.listener
    size, progressed = 0, True
    while not reader.done:
        read = deadline.next_read(progressed=progressed)
        data = yield read if listener.is_watched else ReadInBulk(_pause(sent_at), read.limit)
        if not data:
            return _read_end(decoder, reader)
        size += len(data)
        if size > MAX_REPLY_BYTES:
            raise MalformedResponseError(
                f"The reply is over the limit of {MAX_REPLY_BYTES >> 20} MiB."
            )
        events = decoder.feed(data)
        progressed = reader.read(events, join=join)
        if not progressed and not decoder.is_mid_event:
            listener.release()
        if progressed or listener.is_watched:
            yield from hand_over(listener, admission)


def hand_over(listener: Listener, admission: Admission) -> Flow[None]:
    """Yield the chunks that are ready, and let the gate know who is being waited for."""
    chunks = listener.take()
    if chunks:
        admission.note_progress(is_with_caller=True)
        yield from chunks
    if chunks or not listener.is_watched:
        admission.note_progress(is_with_caller=False)


def _pause(sent_at: float) -> float:
    """Return how long an unwatched reply may go unread. Only the last pause delays its end."""
    seconds = min((monotonic() - sent_at) * _PAUSE_SHARE, _MAX_PAUSE_SECONDS)
    return seconds if seconds > _MIN_PAUSE_SECONDS else 0.0


def _read_end(decoder: EventDecoder, reader: EventReader) -> None:
    with suppress(MalformedResponseError):  # half an event is a cut, not a breach of protocol
        reader.read(decoder.finish(), join=False)
    if not reader.done:
        raise _closed()


def _closed() -> StreamClosedError:
    return StreamClosedError("The connection closed before the reply was complete. Try again.")
