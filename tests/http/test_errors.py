import json
import pickle
import time
import traceback
from email.utils import formatdate
from uuid import uuid4

import httpx
import pytest
from langchain_core import exceptions as core

from langchain_deepseek_messages import DeepSeekError, errors
from langchain_deepseek_messages.testing import Cut, Emulator, Stall, Status
from tests.support import KEY, ROUTES, Pieces, mocked

NOW = {"retry-after": "0"}


def failure(status, **options):
    with pytest.raises(DeepSeekError) as caught:
        mocked(lambda _: httpx.Response(status, **options)).invoke("Go")
    return caught.value


@pytest.mark.parametrize(
    ("status", "message", "code", "parent"),
    [
        (400, "Bad field", "INVALID_REQUEST", core.ModelInvalidRequestError),
        (400, "maximum context length", "CONTEXT_WINDOW_EXCEEDED", core.ContextOverflowError),
        (400, "Content Exists Risk", "CONTENT_REFUSED", core.ModelRefusalError),
        (400, "The supported API model names are a", "INVALID_REQUEST", core.ModelNotFoundError),
        (401, "Authentication Fails", "AUTH", core.ModelAuthenticationError),
        (402, "Insufficient Balance", "QUOTA", core.ModelPermissionDeniedError),
        (403, "No", "AUTH", core.ModelPermissionDeniedError),
        (404, "No", "INVALID_REQUEST", core.ModelNotFoundError),
        (422, "Failed to deserialize", "INVALID_REQUEST", core.ModelInvalidRequestError),
        (429, "Too many requests", "RATE_LIMIT", core.ModelRateLimitError),
        (503, "Overloaded", "SERVER", core.ModelAPIError),
        (504, "Late", "TIMEOUT", core.ModelTimeoutError),
    ],
)  # fmt: skip
@pytest.mark.parametrize("shape", [{}, {"type": "error"}])
def test_classification(status, message, code, parent, shape):
    body = {**shape, "error": {"message": message, "type": "invalid_request_error"}}
    error = pickle.loads(pickle.dumps(failure(status, json=body, headers={"x-ds-trace-id": "t"})))

    assert isinstance(error, parent)
    assert (error.code, error.status_code, error.request_id) == (code, status, "t")
    assert error.is_retryable == (status in (429, 503, 504))
    assert message in str(error)


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (b"<html><h1>Bad  Gateway</h1>\xff</html>", ": Bad Gateway"),
        (b"", "no details"),
        (b'{"detail": "Upstream down"}', ": Upstream down"),
        (b"[" * 1000, "[[["),
    ],
)
def test_other_bodies(body, shown):
    assert shown in str(failure(502, content=body))


def test_an_endless_error_body_is_cut_short():
    message = str(failure(500, stream=Pieces(iter(lambda: b"x" * 1000, None))))
    assert len(message) < 2200


def test_the_key_and_its_echoed_tail_never_appear():
    message = f"Your api key: ****{KEY[-4:]} or {KEY} is invalid (request_id: da14-37c0)"
    error = failure(401, content=json.dumps({"error": {"message": message}}))
    assert KEY[-4:] not in "".join(traceback.format_exception(error)) + repr(error)
    assert error.request_id == "da14-37c0"


def test_redirects_are_not_followed_on_a_callers_client():
    seen = []

    def redirect(request):
        seen.append(request)
        return httpx.Response(307, headers={"location": "http://127.0.0.1:9/elsewhere"})

    client = httpx.Client(transport=httpx.MockTransport(redirect), follow_redirects=True)
    with pytest.raises(errors.InvalidRequestError, match="Redirects are never followed"):
        mocked(redirect, http_client=client).invoke("Go")
    assert len(seen) == 1


def test_a_callers_hook_that_raises_for_status():
    hooks = {"response": [httpx.Response.raise_for_status]}
    client = httpx.Client(transport=Emulator([Status(402)]).transport, event_hooks=hooks)
    with pytest.raises(errors.QuotaError):
        mocked(None, http_client=client).invoke("Go")


def test_no_connection_is_a_transport_error(invoke):
    def refuse(request):
        raise httpx.ConnectError("refused")

    with pytest.raises(errors.TransportError, match="refused") as caught:
        invoke(mocked(refuse), "Go")
    assert isinstance(caught.value.__cause__, httpx.ConnectError)


def test_backoff_grows_and_retry_after_is_capped(pauses):
    waits = ["3", "9999", formatdate(0, usegmt=True)]
    script = [Status(500), Status(503, headers={"retry-after": "soon"})]
    script += [Status(429, headers={"Retry-After": wait}) for wait in waits]

    assert Emulator([*script, "Hi"]).chat_model(max_retries=5).invoke("Go").text == "Hi"
    assert 0.25 <= pauses[0] <= 0.5 <= pauses[1] <= 1
    assert pauses[2:] == [3, 60, 0]


@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (400, 1), (401, 1), (402, 1)])
def test_only_transient_failures_are_retried(status, attempts, invoke):
    emulator = Emulator(lambda request: Status(status, headers=NOW))
    with pytest.raises(DeepSeekError):
        invoke(emulator.chat_model(), "Go")
    assert len(emulator.requests) == attempts


def test_invoke_is_retried_at_any_point(pauses):
    reply = Emulator([Cut("Half of it"), "Whole"]).chat_model().invoke("Go")
    assert (reply.text, len(reply.additional_kwargs["deepseek_replay"]["blocks"])) == ("Whole", 2)


def test_a_stream_is_retried_only_before_its_answer(pauses):
    reply = ROUTES["stream"](Emulator([Cut("Lost", after=3), "Whole"]).chat_model(), "Go")
    assert (reply.text, reply.response_metadata["model_name"]) == ("Whole", "deepseek-flash")

    emulator = Emulator([Cut("Seen", after=-3), "Whole"])
    with pytest.raises(core.IncompleteStreamError):
        ROUTES["stream"](emulator.chat_model(), "Go")
    assert len(emulator.requests) == 1


@pytest.mark.parametrize("keep_alive", [True, False])
@pytest.mark.parametrize("after", [0, 5])
def test_keep_alives_are_not_progress(keep_alive, after, invoke):
    emulator = Emulator([Stall("Late", seconds=5, after=after, keep_alive=keep_alive)])
    with pytest.raises(errors.RequestTimeoutError, match=r"no progress for 0\.12 s"):
        invoke(emulator.chat_model(timeout=0.12, max_retries=0), "Go")


def test_a_slow_reader_is_not_a_slow_service():
    received = ""
    for chunk in Emulator(["One two"]).chat_model(timeout=0.1).stream("Go"):
        received += chunk.text
        time.sleep(0.12)
    assert received == "One two"


@pytest.mark.parametrize("zone", ["CST-8", "PST8"])
@pytest.mark.parametrize(
    ("form", "hours_ahead"),
    [
        ("%a, %d %b %Y %H:%M:%S GMT", 0),
        ("%a, %d %b %Y %H:%M:%S", 0),
        ("%a, %d %b %Y %H:%M:%S -0000", 0),
        ("%a %b %d %H:%M:%S %Y", 0),
        ("%a, %d %b %Y %H:%M:%S +0200", 2),
    ],
)
def test_a_retry_after_date_does_not_depend_on_the_local_zone(zone, form, hours_ahead):
    date = time.strftime(form, time.gmtime(time.time() + 20 + 3600 * hours_ahead))
    # A key of its own, since Retry-After holds back the account's later calls.
    model = mocked(
        lambda _: httpx.Response(429, headers={"retry-after": date}), api_key=uuid4().hex
    )
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            with pytest.raises(errors.RateLimitError) as caught:
                model.invoke("Go")
    finally:
        time.tzset()
    assert 10 < caught.value.retry_after <= 20
