"""TLS, proxies, and the caller's own clients."""

import asyncio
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
from langchain_deepseek_messages.testing import Cut, Stall, Status
from tests.support import HELLO, sse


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
    for name in "SSL_CERT_FILE", "SSL_CERT_DIR":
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
        ("https_proxy", "socks5://127.0.0.1:9", "SOCKS"),
        ("https_proxy", "ftp://user:secret@127.0.0.1:9", "HTTPS_PROXY"),
        ("https_proxy", "http://user:secret@127.0.0.1:port", "HTTPS_PROXY"),
        ("no_proxy", "http://a:port", "NO_PROXY"),
    ],
)
def test_a_bad_environment_is_named(call, name, value, cause, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(errors.InvalidRequestError, match=cause) as caught:
        call("https://127.0.0.1:9")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "no_proxy",
    ["localhost,*", "http://127.0.0.1", "https://127.0.0.1", "a, 127.0.0.1", "127.0.0.2"],
)
def test_no_proxy_means_what_it_means_to_httpx(call, serve, no_proxy, monkeypatch):
    url, whole = serve(["Direct"]).server.base_url, (head(), chunk(sse(HELLO)), END_OF_BODY)
    monkeypatch.setenv("no_proxy", no_proxy)
    was_proxied = []
    for client in httpx.get, call:
        with raw_server(*whole) as (proxy, requests):
            monkeypatch.setenv("http_proxy", proxy)
            client(url)
        was_proxied.append(bool(requests))
    assert was_proxied == [no_proxy in ("https://127.0.0.1", "127.0.0.2")] * 2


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
