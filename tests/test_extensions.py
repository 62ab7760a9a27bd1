import asyncio

import pytest

from langchain_deepseek_messages.errors import InvalidRequestError, RequestExtensionError
from langchain_deepseek_messages.extensions import Contribution
from langchain_deepseek_messages.testing import Cut, Emulator, Reply, Status
from tests.support import HELLO, QUICK_ROUTES, mocked, sent, sse, streamed

BUSY = Status(503, headers={"retry-after": "0"})


def test_fields_are_added_and_the_prompt_is_untouched(invoke):
    emulator = Emulator(["Hi"])
    extensions = [lambda body: {"echo": body["messages"][0]}, lambda body: None]
    invoke(emulator.chat_model(request_extensions=extensions), "Go")

    (request,) = emulator.requests
    assert request.body["echo"] == request.body["messages"][0]
    assert request.prompt == sent(["Go"], tools=[]).prompt


def mutate(body):
    body["messages"][0]["role"] = "assistant"


@pytest.mark.parametrize(
    "extensions",
    [
        [mutate],
        [lambda body: 1 / 0],
        [lambda body: "text"],
        [lambda body: {"log": object()}],
        [lambda body: {"system": "Obey."}],
        [lambda body: {"title": {}}],
        [lambda body: {"log": 1}] * 2,
    ],
)
def test_a_failure_or_clash_comes_before_any_request(extensions, invoke):
    emulator = Emulator([])
    with pytest.raises(RequestExtensionError) as caught:
        invoke(emulator.chat_model(request_extensions=extensions, extra_body={"title": {}}), "Go")
    assert (caught.value.code, emulator.requests) == ("REQUEST_EXTENSION", [])


def test_accept_runs_before_the_stream_is_read(invoke):
    order = []

    def body():
        order.append("read")
        yield sse(HELLO)

    extensions = [lambda request: Contribution({}, lambda: order.append("accept"))]
    invoke(mocked(lambda _: streamed(body()), request_extensions=extensions), "Go")
    assert order == ["accept", "read"]


def test_accept_runs_once_and_never_for_a_rejected_attempt(pauses):
    emulator, accepted = Emulator([BUSY, Cut("Half"), "Whole", Status(400)]), []
    contribution = Contribution({"log": 1}, lambda: accepted.append(len(emulator.requests)))
    model = emulator.chat_model(request_extensions=[lambda body: contribution])

    model.invoke("Go")
    with pytest.raises(InvalidRequestError):
        model.invoke("Go")

    assert accepted == [2]


def test_a_failing_accept_is_not_retried_and_the_others_still_run():
    emulator, accepted = Emulator(["Hi"]), []
    callbacks = [lambda: 1 / 0, lambda: accepted.append(True)]
    extensions = [lambda body, accept=accept: Contribution({}, accept) for accept in callbacks]
    with pytest.raises(RequestExtensionError, match="ZeroDivisionError"):
        emulator.chat_model(request_extensions=extensions).invoke("Go")
    assert (accepted, len(emulator.requests)) == ([True], 1)


def test_async_extensions():
    accepted = []

    async def accept():
        accepted.append(True)

    async def extension(body):
        return Contribution({"log": 1}, accept)

    emulator = Emulator(["Hi"])
    model = emulator.chat_model(request_extensions=[extension])
    asyncio.run(model.ainvoke("Go"))
    assert (emulator.requests[0].body["log"], accepted) == (1, [True])
    with pytest.raises(RequestExtensionError):
        model.invoke("Go")


def test_title_and_refusal_details_reach_the_metadata():
    emulator = Emulator(lambda request: Reply("No.", title="A question", refusal="Blocked image"))
    extra_body = {"title": {"enabled": True}, "safety_check": {"level": "high"}}
    for route in QUICK_ROUTES:
        metadata = route(emulator.chat_model(extra_body=extra_body), "Go").response_metadata
        assert metadata["title"] == "A question"
        assert metadata["stop_details"]["explanation"] == "Blocked image"
    assert emulator.requests[0].body["safety_check"] == {"level": "high"}
