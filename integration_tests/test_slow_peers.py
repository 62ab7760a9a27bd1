"""Servers that stall, never finish or are not there. A regression here shows as a hang."""

import socket

import pytest

from benchmarks.loopback import END_OF_BODY, chunk, head
from integration_tests.support import raw_server
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import RequestTimeoutError, TransportError
from langchain_deepseek_messages.testing import Stall
from tests.support import HELLO, KEY, ROUTES, sse


@pytest.fixture(params=["invoke", "astream"])
def call(request):
    def call(url, **settings):
        model = ChatDeepSeekMessages(base_url=url, api_key=KEY, max_retries=0, **settings)
        return ROUTES[request.param](model, "Go")

    return call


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
