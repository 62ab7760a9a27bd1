"""Thinking, its replay and native tool calls, on a real model: SmolLM3-3B on Ollama."""

import json
from contextlib import closing

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from pydantic import BaseModel

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.spend import track_spend
from servers import hosts
from tests.support import THREAD, add_up

TEMPERATURES = {"Oslo": 7, "Cairo": 31}
PROMPT = (
    "You are a helpful assistant. Think briefly. Once you have a tool's response, call nothing "
    "more, and answer the user in a plain English sentence, not in JSON."
)


def get_temperature(city: str) -> str:
    """Get the temperature in a city now."""
    return f"It is {TEMPERATURES[city]} degrees in {city}."


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with hosts.thinking_ollama(tmp_path_factory.mktemp("host")) as running:
        yield running


@pytest.fixture
def sent():
    """The body of each request."""
    return []


@pytest.fixture
def connect(host, sent):
    def record(request):
        sent.append(json.loads(request.content))

    prices = {"input": 1, "cache_read": 1, "output": 1}
    with httpx.Client(event_hooks={"request": [record]}, trust_env=False) as client:
        yield lambda **settings: ChatDeepSeekMessages(
            base_url=host.url,
            model=host.model,
            api_key=host.key,
            http_client=client,
            models={host.model: {"context_window": 2 * hosts.CONTEXT, "prices": prices}},
            **host.settings | settings,
        )


def recommended_agent(model, checkpointer=None, trigger=None):
    return create_agent(
        model,
        [get_temperature],
        middleware=recommended_middleware(trigger),
        checkpointer=checkpointer,
        system_prompt=PROMPT,
    )


def ask(agent, *messages):
    return agent.invoke({"messages": list(messages)}, THREAD | {"recursion_limit": 30})["messages"]


def reasoning(message):
    return message.additional_kwargs.get("reasoning_content", "")


def test_thinking_streams_ahead_of_the_answer(connect):
    chunks = list(connect().stream("What is 17 + 25? Give only the number."))
    thoughts = [place for place, chunk in enumerate(chunks) if reasoning(chunk)]
    words = [place for place, chunk in enumerate(chunks) if chunk.text]
    assert len(thoughts) > 10
    assert thoughts[-1] < words[0]
    reply = add_up(chunks)
    assert "17" in reasoning(reply)
    assert "42" in reply.text
    assert "think>" not in reply.text


def test_a_tool_turn_replays_its_thinking_also_after_a_restart(connect, sent, tmp_path):
    def ask_a_new_agent(question):
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            return ask(recommended_agent(connect(), saver), question)

    with track_spend(limit=0.50) as spend:
        _, call, result, answer = ask_a_new_agent("How warm is it in Cairo now?")
    assert [each["args"] for each in call.tool_calls] == [{"city": "Cairo"}]
    assert result.text == "It is 31 degrees in Cairo."
    assert "31" in answer.text
    assert "Cairo" in reasoning(call)
    before = sent[-1]["messages"]
    assert before[1]["content"][0]["thinking"] == reasoning(call)
    # The model read it too: the second prompt holds the whole of the first exchange.
    assert answer.usage_metadata["input_tokens"] > call.usage_metadata["total_tokens"]
    tokens = call.usage_metadata["total_tokens"] + answer.usage_metadata["total_tokens"]
    assert float(spend.total) == pytest.approx(tokens / 1e6)

    assert "41" in ask_a_new_agent("How warm would it be with 10 degrees more?")[-1].text
    assert sent[-1]["messages"][: len(before)] == before


def test_parallel_calls(connect):
    agent = recommended_agent(connect(thinking=False))
    _, calls, *results, answer = ask(agent, "Get the temperature in Oslo and in Cairo.")
    assert [call["args"]["city"] for call in calls.tool_calls] == ["Oslo", "Cairo"]
    assert [each.tool_call_id for each in results] == [call["id"] for call in calls.tool_calls]
    assert "7" in answer.text
    assert "31" in answer.text


class City(BaseModel):
    """A city."""

    name: str
    population: int


def test_structured_output(connect):
    extractor = connect().with_structured_output(City)
    assert extractor.invoke("Bergen has 290000 people.") == City(name="Bergen", population=290_000)


def test_json_mode(connect):
    question = 'Give the capital of France as JSON, under the key "capital".'
    reply = connect().invoke(question, response_format={"type": "json_object"})
    assert json.loads(reply.text) == {"capital": "Paris"}


def test_a_thread_goes_on_after_a_stopped_stream(connect):
    model = connect(max_concurrent_requests=1)
    question = HumanMessage("My name is Ingrid. Write me a long story.")
    with closing(model.stream([question], max_tokens=3000)) as stream:
        stopped = add_up([next(stream) for _ in range(10)])
    assert reasoning(stopped)
    assert not stopped.text
    answer = model.invoke([question, stopped, "No story. What is my name?"], thinking=False)
    assert "Ingrid" in answer.text


def test_a_fact_outlives_the_messages_that_a_summary_replaces(connect, sent):
    fact = "The code of my locker is 4817. Remember it, since I will ask for it."
    history = [HumanMessage("Help me to plan a trip."), AIMessage("Gladly.")]
    history += [HumanMessage(fact), AIMessage("I will.")]
    for day in range(1, 13):
        history += [
            HumanMessage(f"What shall I do on day {day}?"),
            AIMessage(
                "Take a slow walk through the old town in the morning, have lunch by the harbour, "
                "see a museum in the afternoon, and go to bed early after a good dinner."
            ),
        ]
    agent = recommended_agent(connect(thinking=False), trigger=600)
    answer = ask(agent, *history, "What is the code of my locker?")[-1]
    assert fact in json.dumps(sent[0])
    assert fact not in json.dumps(sent[-1])
    assert "day 2?" not in json.dumps(sent[-1])
    assert "4817" in answer.text
