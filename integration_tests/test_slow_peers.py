"""Servers that stall, never finish or are not there. A regression here shows as a hang."""

import gzip
import socket
import traceback

import pytest

from benchmarks.loopback import END_OF_BODY, chunk, head
from integration_tests.support import (
    every_backend,  # noqa: F401
    raw_server,
)
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import DeepSeekError, RequestTimeoutError, TransportError
from langchain_deepseek_messages.testing import Stall
from tests.support import HELLO, KEY, sse


@pytest.mark.parametrize("keep_alive", [True, False])
@pytest.mark.parametrize("after", [0, -4])
def test_a_stall_times_out(serve, call, keep_alive, after):
    served = serve([Stall("One two three", seconds=20, after=after, keep_alive=keep_alive)])
    with pytest.raises(RequestTimeoutError, match="no progress"):
        call(served.server.base_url, timeout=0.3)


def test_silence_after_a_keep_alive_gets_only_the_time_that_is_left(call):
    """The reply comes after the deadline, but before a read time-out from the keep-alive."""
    script = head(), 0.6, chunk(b": keep-alive\n\n"), 0.9, chunk(sse(HELLO)), END_OF_BODY
    with raw_server(*script) as (url, _), pytest.raises(RequestTimeoutError):
        call(url, timeout=1)


def test_a_slow_reply_that_makes_progress_has_no_time_limit(call):
    script = [action for event in HELLO for action in (0.25, chunk(sse([event])))]
    with raw_server(head(), *script, END_OF_BODY) as (url, _):
        assert call(url, timeout=1).text == "Hello"


def test_chunks_that_come_together_are_read_wherever_they_are_split(call):
    """A size is split from its first digit, so that the rest looks like another size."""
    first, *middle, last = (chunk(sse([event])) for event in HELLO)
    script = head() + first + middle[0][:1], 0.05, b"".join(middle)[1:] + last + END_OF_BODY
    with raw_server(*script) as (url, _):
        assert call(url).text == "Hello"


def test_a_server_that_never_answers_times_out(call):
    with raw_server() as (url, _), pytest.raises(RequestTimeoutError):
        call(url, timeout=0.2)


def test_a_whole_reply_is_returned_though_its_body_never_ends(call):
    with raw_server(head(), chunk(sse(HELLO))) as (url, _):
        assert call(url).text == "Hello"


def test_a_refused_connection_names_the_endpoint(call):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(TransportError, match=url):
            call(url)


def test_the_environments_proxy_is_used(serve, call, monkeypatch):
    served = serve(["Direct"])
    with raw_server(head(), chunk(sse(HELLO)), END_OF_BODY) as (proxy, requests):
        monkeypatch.setenv("http_proxy", proxy.removeprefix("http://"))
        monkeypatch.setenv("no_proxy", "other.example")
        assert call(served.server.base_url).text == "Hello"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert call(served.server.base_url).text == "Direct"
    assert requests[0].startswith(f"POST {served.server.base_url}/v1/messages".encode())


def test_interim_responses_do_not_reset_the_time_out(call):
    processing = [0.1, b"HTTP/1.1 102 Processing\r\n\r\n"] * 30
    script = *processing, head(), chunk(sse(HELLO)), END_OF_BODY
    with raw_server(*script) as (url, _), pytest.raises(RequestTimeoutError):
        call(url, timeout=0.5)


def test_a_body_left_open_on_a_reused_connection_does_not_hold_up_the_reply():
    whole = head() + chunk(sse(HELLO))
    with raw_server(whole + END_OF_BODY, 0.5, whole) as (url, _):
        model = ChatDeepSeekMessages(base_url=url, api_key=KEY, timeout=86_400)
        assert [model.invoke("Go").text for _ in range(2)] == ["Hello"] * 2


GZIP = "content-encoding: gzip\r\n"
ERROR = b'data: {"type": "error", "error": {"type": "api_error", "message": "Oops"}}\n\n'


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ([head(401), chunk(KEY.encode()), END_OF_BODY], "AUTH"),
        ([head(429), END_OF_BODY], "RATE_LIMIT"),
        ([head(500), chunk(b"*" * 65_000), END_OF_BODY], "SERVER"),
        ([head(307, extra="location: http://127.0.0.1:9\r\n"), END_OF_BODY], "INVALID_REQUEST"),
        ([head() + chunk(sse(HELLO[:3])), 0.3, chunk(ERROR)], "SERVER"),
        ([head(), chunk(sse(HELLO[:3])), END_OF_BODY], "STREAM_CLOSED"),
        ([head(), chunk(b"data: " + b"x" * 17 * 2**20)], "MALFORMED_RESPONSE"),
        ([head(extra=GZIP), chunk(b"not gzip"), END_OF_BODY], "MALFORMED_RESPONSE"),
        ([head(extra="content-encoding: br\r\n"), END_OF_BODY], "MALFORMED_RESPONSE"),
        ([b"not HTTP\r\n\r\n"], "TRANSPORT"),
    ],
)
def test_failures_are_the_same_on_every_backend(call, script, code):
    with raw_server(*script) as (url, _), pytest.raises(DeepSeekError) as caught:
        call(url, timeout=5)
    assert caught.value.code == code
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_gzip_is_read(call):
    with raw_server(head(extra=GZIP), chunk(gzip.compress(sse(HELLO))), END_OF_BODY) as (url, _):
        assert call(url).text == "Hello"
