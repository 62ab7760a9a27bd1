"""Which calls wait out an outage, and for how long."""

import asyncio
import time
from contextlib import aclosing

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from langchain_deepseek_messages import DeepSeekError
from langchain_deepseek_messages.errors import ServerError
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.admission.service import Service, failures, texts
from tests.support import delta, opening, sse, start, streamed

pytestmark = [
    pytest.mark.usefixtures("clock"),
    pytest.mark.filterwarnings("ignore:Calls are waiting for the budget"),
]

FALLBACK = RunnableLambda(lambda prompt: AIMessage("Fell back"))
OUTPUT = [opening(0, type="text", text=""), delta(0, "text_delta", text="Hel")]


class Answer(BaseModel):
    value: int


def error_event(kind="overloaded_error", **fields):
    return {"type": "error", "error": {"type": kind, "message": "Busy"}, **fields}


def raising(error):
    def fail():
        raise error("The host is down.")

    return fail


FAULTS = {
    "503": lambda: httpx.Response(503),
    "refused": raising(httpx.ConnectError),
    "no route": raising(httpx.ConnectTimeout),
    "event": lambda: streamed([sse([error_event()])]),
    "late event": lambda: streamed([sse([start(), OUTPUT[0], error_event()])]),
    "body": lambda: httpx.Response(200, json=error_event()),
}


def down_for(seconds, fault=FAULTS["503"]):
    return Service(fault=lambda now: fault() if now < seconds else None)


def emulator_down_for(seconds):
    back_at = time.monotonic() + seconds

    def respond(request):
        if time.monotonic() < back_at:
            return Status(503)
        return Reply(calls=[Call("Answer", {"value": 1})]) if request.tool_names else "Hi"

    return Emulator(respond)


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_batch_waits_out_an_outage_for_free(fault):
    model = down_for(55, FAULTS[fault]).model()
    with track_spend() as spend:
        replies = await model.abatch(texts(30))
    assert spend.by_model["deepseek-flash"].input_tokens == 30 * 3
    assert {reply.text for reply in replies} == {"Hello"}


async def test_a_batch_under_a_budget_does_too():
    service = Service(fault=lambda now: httpx.Response(503) if 2 < now < 52 else None)
    with track_spend(limit=0.5):
        assert not failures(await service.model().abatch(texts(200), return_exceptions=True))


async def collect(results):
    return [result async for _, result in results]


# A blocking batch of one starts no thread, so the clock can serve it.
FORMS = {
    "batch": lambda runnable: runnable.batch(["Go"]),
    "batch_as_completed": lambda runnable: [r for _, r in runnable.batch_as_completed(["Go"])],
    "abatch": lambda runnable: asyncio.run(runnable.abatch(texts(3))),
    "abatch_as_completed": lambda runnable: asyncio.run(
        collect(runnable.abatch_as_completed(texts(3), {"max_concurrency": 2}))
    ),
}
WRAPPERS = {
    "model": lambda model: model,
    "binding": lambda model: model.bind(max_tokens=100).with_config(tags=["a"]),
    "structured": lambda model: model.with_structured_output(Answer),
    "bound and structured": lambda model: model.bind(max_tokens=99).with_structured_output(Answer),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_form_of_batch_waits(wrapper, form, clock):
    assert FORMS[form](WRAPPERS[wrapper](emulator_down_for(50).chat_model()))
    assert 50 <= clock.elapsed < 60


@pytest.mark.parametrize("form", ["batch", "abatch"])
def test_a_chains_batch_waits(form):
    chain = (lambda text: text) | emulator_down_for(50).chat_model() | StrOutputParser()
    assert set(FORMS[form](chain)) == {"Hi"}


@pytest.mark.parametrize("form", ["batch", "batch_as_completed"])
def test_the_threads_of_a_blocking_batch_wait(form, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    emulator = Emulator(lambda request: Status(503) if len(emulator.requests) < 40 else "Hi")
    assert len(list(getattr(emulator.chat_model(), form)(texts(4)))) == 4


def test_a_call_between_the_results_of_a_batch_is_no_part_of_it():
    emulator = Emulator(lambda request: Status(503) if "Lone" in request.prompt else "Hi")
    model = emulator.chat_model()
    for _ in model.batch_as_completed(texts(2)):
        with pytest.raises(ServerError):
            model.invoke("Lone")
    assert len(emulator.requests) == 2 + 2 * 3


async def test_nor_is_an_async_one_or_one_after_a_batch():
    emulator = Emulator(lambda request: Status(503) if "Lone" in request.prompt else "Hi")
    model = emulator.chat_model()
    await model.abatch(texts(2))
    async with aclosing(model.abatch_as_completed(texts(2))) as results:
        async for _ in results:
            with pytest.raises(ServerError):
                await model.ainvoke("Lone")
    assert len(emulator.requests) == 4 + 2 * 3


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        ({}, 60),
        ({"max_retries": 4}, 120),
        ({"max_retries": 0}, 0),
        ({"outage_timeout": 0}, 0),
        ({"outage_timeout": 10}, 10),
    ],
)
async def test_a_batch_falls_back_when_its_wait_is_over(settings, seconds, clock):
    model = down_for(10**6).model(**settings).with_fallbacks([FALLBACK])
    assert {reply.text for reply in await model.abatch(texts(10))} == {"Fell back"}
    assert seconds <= clock.elapsed < seconds + (8 if seconds > 60 else 2)


@pytest.mark.parametrize(("seconds", "max_retries"), [(300, 2), (300, 0), (20_000, 2)])
async def test_outage_timeout_holds_for_a_lone_call(seconds, max_retries):
    model = down_for(seconds).model(max_retries=max_retries)
    assert (await model.ainvoke("Go", outage_timeout=2 * seconds)).text == "Hello"


async def test_it_holds_for_agents():
    agent = create_agent(down_for(300).model(outage_timeout=600))
    states = await agent.abatch([{"messages": text} for text in texts(3)])
    assert {state["messages"][-1].text for state in states} == {"Hello"}


@pytest.mark.parametrize(("cap", "limit"), [(2, None), (None, 0.1)])
async def test_calls_that_queue_behind_it_do_not_give_up(cap, limit):
    model = down_for(300).model(outage_timeout=600, timeout=2, max_concurrent_requests=cap)
    with track_spend(limit):
        assert not failures(await model.abatch(texts(10), return_exceptions=True))


async def test_it_counts_from_the_calls_own_first_failure():
    model = down_for(150).model(outage_timeout=100)
    early = asyncio.create_task(model.ainvoke("Early"))
    await asyncio.sleep(90)
    assert (await model.ainvoke("Late")).text == "Hello"
    with pytest.raises(ServerError, match=r"raise outage_timeout from 100\.$"):
        await early


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_lone_call_fails_soon_and_names_the_setting(fault, clock):
    with pytest.raises(DeepSeekError, match=r"set outage_timeout\.$"):
        await down_for(10, FAULTS[fault]).model().ainvoke("Go")
    assert clock.elapsed < 2


@pytest.mark.parametrize(
    "events",
    [
        [start(), error_event("api_error")],
        [start(), *OUTPUT, error_event()],
        [start(), error_event(usage={"output_tokens": 500})],
    ],
    ids=["another error", "after output", "after reported output"],
)
async def test_other_error_events_are_billed_and_get_only_the_ordinary_retries(events):
    service = down_for(50, lambda: streamed([sse(events)]))
    with track_spend() as spend, pytest.raises(ServerError) as caught:
        await service.model(outage_timeout=600).abatch(["Go"])
    assert (len(service.arrivals), spend.by_model["deepseek-flash"].input_tokens) == (3, 9)
    assert "outage" not in str(caught.value)


async def test_an_overload_that_reports_usage_is_billed_and_keeps_to_the_budget():
    events = [start(input_tokens=1000), error_event(usage={"input_tokens": 1000})]
    model = down_for(50, lambda: streamed([sse(events)])).model(max_tokens=10)
    with track_spend(limit=0.005) as spend:
        await model.abatch(["All is well. " * 250] * 10, return_exceptions=True)
    assert 0.005 <= spend.total <= 0.005 + 1000 * 0.3e-6
