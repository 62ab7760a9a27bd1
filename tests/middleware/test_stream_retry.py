import asyncio
from itertools import cycle, groupby, pairwise

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.runnables import ConfigurableField
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages import errors
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply, Stall, Status
from tests.support import THREAD, get_weather

pytestmark = pytest.mark.usefixtures("clock")

STORY = "Once upon a time there was a shop."
BROKEN = Cut(STORY, -4)
GO = {"messages": "Go"}


def agent_on(model, others=()):
    middleware = [*others, *recommended_middleware()]
    return create_agent(model, [get_weather], middleware=middleware, checkpointer=InMemorySaver())


def streamed(agent):
    return [chunk for chunk, _ in agent.stream(GO, THREAD, stream_mode="messages")]


def astreamed(agent):
    async def read():
        return [chunk async for chunk, _ in agent.astream(GO, THREAD, stream_mode="messages")]

    return asyncio.run(read())


def saved(agent):
    return [message.text for message in agent.get_state(THREAD).values["messages"]]


@pytest.mark.parametrize("stream", [streamed, astreamed])
@pytest.mark.parametrize("fault", [BROKEN, Stall(STORY, seconds=60, after=-4)], ids=type)
def test_a_broken_answer_begins_again_as_a_new_message(stream, fault):
    emulator = Emulator([fault, STORY])
    agent = agent_on(emulator.chat_model(timeout=5))
    with track_spend() as spend:
        replies = groupby(stream(agent), lambda chunk: chunk.id)
        start, whole = ("".join(chunk.text for chunk in chunks) for _, chunks in replies)
    assert (start != "", STORY.startswith(start), whole) == (True, True, STORY)
    assert saved(agent) == ["Go", STORY]
    assert spend.by_model["deepseek-flash"].requests == 2
    assert all(one.body == other.body for one, other in pairwise(emulator.requests))


def test_a_call_that_broke_off_does_not_run():
    asking = Reply(calls=[Call("get_weather", {"city": "Oslo"})])
    agent = agent_on(Emulator([Cut(asking, -3), asking, "Sunny."]).chat_model())
    streamed(agent)
    assert saved(agent) == ["Go", "", "Sunny in Oslo.", "Sunny."]


def test_version_3_events_recover_too():
    agent = agent_on(Emulator([BROKEN, STORY]).chat_model())
    assert agent.stream_events(GO, THREAD, version="v3").output["messages"][-1].text == STORY


@pytest.mark.parametrize("max_retries", [0, 2, 5])
@pytest.mark.parametrize("run", [streamed, lambda agent: agent.invoke(GO, THREAD)])
@pytest.mark.parametrize(
    "faults",
    [[BROKEN], [Status(503)], [Status(503), BROKEN], [BROKEN, Status(503)], [Cut(STORY, 1)]],
)
def test_all_attempts_keep_to_max_retries_and_no_error_is_saved(faults, run, max_retries):
    emulator = Emulator(cycle(faults))
    agent = agent_on(emulator.chat_model(max_retries=max_retries))
    with pytest.raises((errors.StreamClosedError, errors.ServerError)):
        run(agent)
    assert (len(emulator.requests), saved(agent)) == (max_retries + 1, ["Go"])


def test_each_reply_of_a_run_has_retries_of_its_own():
    asking = Reply("I will look.", calls=[Call("get_weather", {"city": "Oslo"})])
    agent = agent_on(Emulator([BROKEN, asking, BROKEN, STORY]).chat_model(max_retries=1))
    streamed(agent)
    assert saved(agent)[-1] == STORY


def test_langchains_retry_can_be_listed_too():
    emulator = Emulator([BROKEN, BROKEN, STORY])
    agent = agent_on(emulator.chat_model(max_retries=1), [ModelRetryMiddleware(initial_delay=0)])
    streamed(agent)
    assert saved(agent) == ["Go", STORY]


def test_a_fallback_takes_over_once_the_retries_are_spent():
    emulator, spare = Emulator(cycle([BROKEN])), Emulator(["Spare."])
    agent = agent_on(emulator.chat_model().with_fallbacks([spare.chat_model()]))
    streamed(agent)
    assert (len(emulator.requests), saved(agent)) == (3, ["Go", "Spare."])


def test_a_configurable_model_has_the_runs_retries():
    emulator = Emulator([*[BROKEN] * 4, STORY])
    model = emulator.chat_model().configurable_fields(max_retries=ConfigurableField("retries"))
    config = {"configurable": {"thread_id": "1", "retries": 4}}
    list(agent_on(model).stream(GO, config, stream_mode="messages"))
    assert len(emulator.requests) == 5


def test_the_last_attempt_still_waits_out_an_outage():
    agent = agent_on(
        Emulator([BROKEN, BROKEN, *[Status(503)] * 10, STORY]).chat_model(outage_timeout=600)
    )
    streamed(agent)
    assert saved(agent) == ["Go", STORY]
