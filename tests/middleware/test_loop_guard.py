import asyncio
import re
from itertools import count, cycle, pairwise

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages.content import create_text_block
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from langchain_deepseek_messages import errors
from langchain_deepseek_messages.middleware import CompactionMiddleware, LoopGuardMiddleware
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.middleware.reader import asks_for_summary, summary
from tests.support import THREAD, get_time, get_weather

TOLD = "the same tool calls"


def asking(*cities):
    return Reply(calls=[Call("get_weather", {"city": city}) for city in cities])


def guarded(script, tools=(get_weather, get_time), repeats=3, **options):
    guard = LoopGuardMiddleware(repeats, options.pop("stop_after", 2 * repeats))
    emulator = Emulator(script, cache="documented")
    agent = create_agent(
        emulator.chat_model(),
        tools,
        middleware=[guard],
        checkpointer=InMemorySaver(),
        **options,
    )
    return agent.with_config(THREAD), emulator.requests


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("replies", "length"),
    [
        ([asking("Oslo")], 1),
        ([asking("Oslo", "Rome"), asking("Rome", "Oslo")], 1),
        ([asking("Oslo"), asking("Rome"), Reply(calls=[Call("get_time")])], 3),
    ],
    ids=["single", "parallel", "cycle"],
)
def test_a_loop_is_told_and_then_ended(replies, length, is_async):
    agent, requests = guarded(cycle(replies))
    said = {"messages": "Go"}
    messages = (asyncio.run(agent.ainvoke(said)) if is_async else agent.invoke(said))["messages"]

    assert [TOLD in each.prompt for each in requests] == [False] * 3 * length + [True] * 3 * length
    assert all(later.prompt.startswith(earlier.prompt) for earlier, later in pairwise(requests))
    assert "get_weather) gave the same results 6 times" in messages[-1].text
    assert "Middleware" not in messages[-1].text
    assert messages[-1].additional_kwargs == {"stopped_by": "LoopGuardMiddleware"}
    assert not any(TOLD in message.text for message in messages[:-1])


def test_the_thread_goes_on_after_a_stop_and_the_count_starts_afresh():
    agent, requests = guarded([*[asking("Oslo")] * 5, "Sunny."], repeats=2)
    agent.invoke({"messages": "Go"})
    assert agent.invoke({"messages": "Once more."})["messages"][-1].text == "Sunny."
    assert requests[4].prompt.startswith(requests[3].prompt)
    assert TOLD not in requests[5].prompt.split("Once more.")[1]


def test_a_model_that_listens_is_not_stopped():
    agent, _ = guarded([*[asking("Oslo")] * 5, *[asking("Rome")] * 2, "Done."])
    assert agent.invoke({"messages": "Go"})["messages"][-1].text == "Done."


def test_an_agent_that_polls_is_told_that_it_may_wait_and_gets_its_result():
    states = iter(["running"] * 49 + ["done"])

    def poll() -> str:
        """Get the job's state."""
        return next(states)

    agent, requests = guarded(
        [*[Reply(calls=[Call("poll")])] * 50, "Done."], [poll], stop_after=None
    )
    assert agent.invoke({"messages": "Go"})["messages"][-1].text == "Done."
    assert "If you are waiting for something to change, you may go on" in requests[3].prompt


@pytest.mark.parametrize(
    ("repeats", "stop_after", "times"), [(3, None, 50), (30, None, 60), (3, 3, 3), (30, 40, 40)]
)
def test_when_the_run_ends(repeats, stop_after, times):
    agent, requests = guarded(cycle([asking("Oslo")]), repeats=repeats, stop_after=stop_after)
    assert f"{times} times" in agent.invoke({"messages": "Go"})["messages"][-1].text
    assert len(requests) == times


def test_the_count_goes_on_through_summaries():
    replies = iter([*(asking(f"City {n}") for n in range(20)), *[asking("Oslo")] * 50])
    emulator = Emulator(lambda request: summary() if asks_for_summary(request) else next(replies))
    middleware = [CompactionMiddleware(1500, keep=200), LoopGuardMiddleware()]
    agent = create_agent(emulator.chat_model(), [get_weather], middleware=middleware)
    assert "50 times" in agent.invoke({"messages": "Go"})["messages"][-1].text
    counts = [int(n) for n in re.findall(r"calls (\d+) times", emulator.requests[-1].prompt)]
    assert counts == list(range(counts[0], 50))
    assert counts[0] > 20


def test_polling_whose_result_changes_is_no_loop():
    progress = count()

    def poll() -> str:
        """Get the job's progress."""
        return f"{next(progress)}%"

    polls = [Reply(calls=[Call("poll", id=str(number))]) for number in range(8)]
    agent, requests = guarded([*polls, "Done."], [poll])
    assert agent.invoke({"messages": "Go"})["messages"][-1].text == "Done."
    assert TOLD not in requests[-1].prompt


def test_a_result_of_blocks_gets_the_note_too_whatever_their_ids():
    def look() -> list:
        """Look."""
        return [create_text_block("Fog.")]

    agent, requests = guarded(lambda request: Reply(calls=[Call("look")]), [look], repeats=2)
    agent.invoke({"messages": "Go"})
    assert [TOLD in each.prompt for each in requests] == [False, False, True, True]


def test_a_result_that_a_deep_agent_saves_under_the_calls_id_is_the_same_result():
    def dump() -> str:
        """Dump it all."""
        return "word " * 30_000

    model = Emulator([Reply(calls=[Call("dump")])] * 4).chat_model()
    agent = create_deep_agent(model, [dump], middleware=[LoopGuardMiddleware(2, 4)])
    *_, saved, stop = agent.invoke({"messages": "Go"})["messages"]
    assert saved.tool_call_id in saved.text
    assert "stopped_by" in stop.additional_kwargs


class City(BaseModel):
    name: str


def test_a_stopped_run_does_not_return_an_earlier_answer():
    script = [Reply(calls=[Call("City", {"name": "Oslo"})]), *[asking("Rome")] * 4]
    agent, _ = guarded(script, repeats=2, response_format=ToolStrategy(City))
    assert agent.invoke({"messages": "One"})["structured_response"] == City(name="Oslo")
    assert agent.invoke({"messages": "Two"})["structured_response"] is None


@pytest.mark.parametrize("repeats", [1, 2.5, "3"])
def test_a_bad_count_is_refused(repeats):
    with pytest.raises(errors.InvalidRequestError, match="repeats"):
        LoopGuardMiddleware(repeats)


@pytest.mark.parametrize("stop_after", [0, 2, 5.5, "9", True])
def test_a_bad_limit_is_refused(stop_after):
    with pytest.raises(errors.InvalidRequestError, match="stop_after"):
        LoopGuardMiddleware(stop_after=stop_after)
