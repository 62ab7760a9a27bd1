"""TLS, proxies, and the caller's own clients."""

import asyncio
import os
import ssl

import anthropic
import httpx
import httpx2
import openai
import pytest
import trustme

from benchmarks.frames import expected_text, replay
from benchmarks.loopback import END_OF_BODY, chunk, head
from benchmarks.loopback import serve as serve_frames
from integration_tests.support import raw_server
from langchain_deepseek_messages import errors
from langchain_deepseek_messages._http.environment import proxy_for
from langchain_deepseek_messages.testing import Cut, Stall, Status
from tests.support import HELLO, sse

WHOLE = head(), chunk(sse(HELLO)), END_OF_BODY


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def tls_urls(authority, tmp_path_factory):
    """A server whose certificate is for its address, and one whose certificate is not."""
    right, wrong = (tmp_path_factory.mktemp("tls") / "server.pem" for _ in range(2))
    for path, name in (right, "127.0.0.1"), (wrong, "other.example"):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path)
    with serve_frames(replay, right) as good, serve_frames(replay, wrong) as bad:
        yield f"{good}/text/300", f"{bad}/text/300"


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(path := tmp_path / "ca.pem")
    return str(path)


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    proxies = [name for name in os.environ if name.lower().endswith("_proxy")]
    for name in "SSL_CERT_FILE", "SSL_CERT_DIR", *proxies:
        monkeypatch.delenv(name, raising=False)


def test_a_certificate_must_be_trusted_and_for_its_host(call, tls_urls, ca_file, monkeypatch):
    good, bad = tls_urls
    with pytest.raises(errors.TransportError, match="not trusted") as caught:
        call(good)
    assert not caught.value.is_retryable
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    assert call(good).text == expected_text(300)
    with pytest.raises(errors.TransportError, match="mismatch"):
        call(bad)


def test_a_ca_in_the_systems_store_is_trusted(call, tls_urls, ca_file, monkeypatch):
    monkeypatch.setattr(
        ssl.SSLContext, "load_default_certs", lambda context: context.load_verify_locations(ca_file)
    )
    monkeypatch.setenv("SSL_CERT_FILE", "")  # unset in effect, but not the context of other tests
    assert call(tls_urls[0]).text == expected_text(300)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("SSL_CERT_FILE", "missing.pem", "SSL_CERT_FILE"),
        ("https_proxy", "socks5://127.0.0.1:9", r"httpx\[socks\]"),
        ("all_proxy", "socks://127.0.0.1:9", r"httpx\[socks\]"),
        ("https_proxy", "ftp://user:secret@127.0.0.1:9", "HTTPS_PROXY"),
        ("https_proxy", "http://user:secret@127.0.0.1:port", "HTTPS_PROXY"),
    ],
)
def test_a_bad_environment_is_named(call, name, value, cause, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(errors.InvalidRequestError, match=cause) as caught:
        call("https://127.0.0.1:9")
    assert "secret" not in str(caught.value)


def test_a_proxy_is_used_unless_no_proxy_names_the_host(call, monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost,[::1],::1/128,fe80::/10,<local>,http://a:port")
    with raw_server(*WHOLE) as (url, _):
        assert call(url).text == "Hello"
    with raw_server(*WHOLE) as (proxy, requests):
        monkeypatch.setenv("all_proxy", proxy.removeprefix("http://"))
        assert call("http://127.0.0.1:9").text == "Hello"
    assert requests[0].startswith(b"POST http://127.0.0.1:9/")
    monkeypatch.setenv("no_proxy", "127.0.0.0/8")
    with raw_server(*WHOLE) as (url, _):
        assert call(url).text == "Hello"


@pytest.mark.parametrize("name", ["proxy", "openai_proxy", "anthropic_proxy"])
def test_the_setting_names_the_proxy_whatever_the_environment_says(call, name, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with raw_server(*WHOLE) as (proxy, requests):
        with_password = proxy.replace("//", "//ann:secret@")
        assert call("http://127.0.0.1:9", **{name: with_password}).text == "Hello"
    assert requests[0].startswith(b"POST http://127.0.0.1:9/")
    assert b"basic yw5uonnly3jlda==" in requests[0].lower()


def test_a_call_with_a_proxy_takes_no_connection_that_was_made_without(serve):
    model = serve(["Direct"]).model
    assert model.invoke("Go").text == "Direct"
    with raw_server(*WHOLE) as (proxy, _):
        assert model.invoke("Go", proxy=proxy).text == "Hello"


@pytest.mark.parametrize(
    ("url", "exempting", "others"),
    [
        (
            "https://api.a.example",
            "* A.example .a.example *.a.example a.example:443 https://api.a.example/ all://*a.example",
            "pi.a.example .api.a.example a.example:80 http://api.a.example https://a.example ::1 .",
        ),
        ("http://10.1.2.3:81", "10.1.2.3 10.1.2.3:81 10.9.0.0/8", "10.1.2.30 10.1.2.3:8 ::/0"),
        ("http://[::1]", "::1 [::1] [::1]:80 ::1/128 [::]/64", "fe80::/10 [::1]:81 0.0.0.0/0"),
    ],
)
def test_the_entries_of_no_proxy(url, exempting, others, monkeypatch):
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", others.replace(" ", ", "))
    assert proxy_for(httpx.URL(url)) == "socks5://127.0.0.1:9"
    for entry in exempting.split():
        monkeypatch.setenv("no_proxy", f"other.example,{entry},")
        assert proxy_for(httpx.URL(url)) is None, entry


def test_a_long_response_header(call):
    with raw_server(head(extra=f"set-cookie: a={'b' * 60_000}\r\n"), *WHOLE[1:]) as (url, _):
        assert call(url).text == "Hello"


@pytest.mark.parametrize(
    ("client", "async_client"),
    [
        (httpx2.Client, httpx2.AsyncClient),
        (openai.DefaultHttpxClient, openai.DefaultAsyncHttpxClient),
        (anthropic.DefaultHttpxClient, anthropic.DefaultAsyncHttpxClient),
    ],
)
def test_httpx2_clients_have_the_same_errors_and_retries(serve, client, async_client, monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: 0)
    script = [Status(503), Cut("Hal"), "Whole", *[Stall(seconds=5, keep_alive=False)] * 3] * 2
    model = serve(script, http_client=client(), http_async_client=async_client(), timeout=0.3).model

    async def use(invoke):
        assert (await invoke("Go")).text == "Whole"
        with pytest.raises(errors.RequestTimeoutError):
            await invoke("Go")

    asyncio.run(use(lambda text: asyncio.to_thread(model.invoke, text)))
    asyncio.run(use(model.ainvoke))
