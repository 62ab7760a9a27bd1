import asyncio
import contextvars
import datetime
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache

from langchain_deepseek_messages import DeepSeekError
from langchain_deepseek_messages.errors import InvalidRequestError, SpendLimitError
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply, Stall
from tests.support import end, get_time, replaying, start, text

MILLION = 10**6
OF_EACH = [
    start(input_tokens=MILLION, cache_read_input_tokens=MILLION),
    *text(0, "Hi"),
    *end(output_tokens=MILLION),
]
GATEWAY = {"base_url": "http://127.0.0.1"}


def at(monkeypatch, *moments):
    times = [datetime.datetime.fromisoformat(f"{moment}Z").timestamp() for moment in moments]
    monkeypatch.setattr("time.time", lambda: times[0])
    return times


def cost(**settings):
    return replaying(OF_EACH, **settings).invoke("Go").response_metadata.get("cost")


def test_every_route_has_the_cost_once(route, output_version, monkeypatch):
    at(monkeypatch, "2026-12-28T01:00")
    metadata = route(replaying(OF_EACH, output_version=output_version), "Go").response_metadata
    parts = {"total": 1.506, "input": 0.3, "cache_read": 0.006, "output": 1.2, "parsing": 0}
    assert metadata["cost"] == pytest.approx({**parts, "currency": "USD", "peak": True})
    assert metadata["requests"] == 1


@pytest.mark.parametrize(
    ("moment", "peak"),
    [
        ("2026-12-28T00:59:59", False),
        ("2026-12-28T03:59:59", True),
        ("2026-12-28T04:00", False),
        ("2026-12-28T09:59", True),
        ("2026-12-28T10:00", False),
        ("2026-12-26T08:00", False),  # a Saturday
        ("2027-02-12T08:00", False),  # a Friday in the Spring Festival
    ],
)
def test_peak_hours(moment, peak, monkeypatch):
    at(monkeypatch, moment)
    priced = cost(model="deepseek-v4-pro", currency="cny")
    assert (priced["total"], priced["peak"]) == (pytest.approx(36.3 if peak else 18.15), peak)


def test_no_cost_is_guessed_and_declared_prices_hold_anywhere():
    own = {
        "models": {"mine": {"prices": {"input": 1, "cache_read": 0, "output": 2}}},
        "model": "mine",
    }
    assert cost(**GATEWAY) is cost(model="claude-opus") is cost(**own, currency="CNY") is None
    assert cost(**own, **GATEWAY)["total"] == 3


def test_a_cut_attempt_is_paid_for_at_its_own_price_but_is_no_part_of_the_usage(
    monkeypatch, pauses
):
    times = at(monkeypatch, "2026-12-28T03:59", "2026-12-28T04:01")

    def respond(request):
        return "Hi" if len(times) == 1 else (times.pop(0), Cut("Hi", 2))[1]

    emulator = Emulator(respond)
    reply = emulator.chat_model().invoke("word" * 1000)
    tokens, priced = len(emulator.requests[0].prompt) // 4, reply.response_metadata["cost"]
    assert priced["input"] == pytest.approx(tokens * 0.3 / MILLION)
    assert priced["cache_read"] == pytest.approx(tokens * 0.003 / MILLION)
    assert (reply.usage_metadata["input_tokens"], reply.response_metadata["requests"]) == (
        tokens,
        2,
    )


def test_failed_calls_count_as_far_as_the_service_reported():
    error = {"type": "error", "error": {"type": "api_error"}, "usage": {"output_tokens": 7}}
    refusing = Emulator(["No.", "Still no."]).chat_model()
    with track_spend() as spend:
        with pytest.raises(DeepSeekError):
            replaying([start(), error]).invoke("Go")
        assert spend.by_model["deepseek-flash"].output_tokens == 7
        with pytest.raises(DeepSeekError) as caught:
            refusing.bind_tools([get_time], tool_choice="any").invoke("Go")
    assert spend.by_model["deepseek-flash"].requests == 3
    assert spend.total > caught.value.raw_message.response_metadata["cost"]["total"] > 0


async def test_a_cancelled_call_counts():
    model = Emulator([Stall("Late", seconds=60, after=2)]).chat_model()
    with track_spend() as spend, pytest.raises(TimeoutError):
        await asyncio.wait_for(model.ainvoke("Go"), 0.5)
    assert spend.total > 0


def test_blocks_nest_and_follow_threads_and_tasks_but_not_the_llm_cache():
    model, one = replaying(OF_EACH), cost()["total"]
    cached = replaying(OF_EACH, cache=InMemoryCache(), currency="CNY")
    with track_spend() as outer:
        model.batch(["Go"] * 3)
        with track_spend() as inner:
            asyncio.run(model.abatch(["Go"] * 2))
        thread = threading.Thread(target=contextvars.copy_context().run, args=(model.invoke, "Go"))
        thread.start()
        thread.join()
        cached.invoke("Go"), cached.invoke("Go")
    model.invoke("Go")
    assert (inner.total, outer.total) == pytest.approx((2 * one, 7 * one))
    assert outer.by_model["deepseek-flash"].input_tokens == 14 * MILLION


def test_a_limit_stops_a_runaway_subagent():
    emulator = Emulator(lambda request: Reply(calls=[Call(request.tool_names[0])]))

    def delegate() -> str:
        """Delegate."""
        return create_agent(emulator.chat_model(), [get_time]).invoke({"messages": "Go"})

    with track_spend(limit=0.0005) as spend, pytest.raises(SpendLimitError) as caught:
        create_agent(emulator.chat_model(), [delegate]).invoke({"messages": "Go"})
    assert (caught.value.code, caught.value.is_retryable) == ("SPEND_LIMIT", False)
    assert 0.0005 <= spend.total < 0.0006


def test_a_limit_needs_prices_and_a_number():
    emulator = Emulator(["Hi"])
    with track_spend(limit=1), pytest.raises(SpendLimitError, match="no prices"):
        emulator.chat_model(**GATEWAY).invoke("Go")
    with track_spend() as spend:
        emulator.chat_model(**GATEWAY).invoke("Go")
    assert (spend.total, spend.by_model["deepseek-flash"].cost) == (0, None)
    with pytest.raises(InvalidRequestError), track_spend(limit=float("nan")):
        pass


@pytest.mark.parametrize("endpoint", [{}, GATEWAY])
@pytest.mark.parametrize("name", ["deepseek-chat", "mine"])
def test_prices_declared_under_an_alias_win(name, endpoint):
    models = {
        "deepseek-chat": {"prices": {"input": 5, "cache_read": 0, "output": 2}},
        "deepseek-flash": {"prices": {"input": 1, "cache_read": 1, "output": 1}},
    }
    with track_spend(limit=10):
        priced = cost(model=name, models=models, aliases={"mine": "deepseek-chat"}, **endpoint)
    assert priced["total"] == pytest.approx(7)
