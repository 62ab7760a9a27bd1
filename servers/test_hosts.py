"""Chat, streaming, an agent loop, structured output, overflow and `check`, on each real server.

All but `check` run in both reply modes.
"""

import json
import subprocess
import sys

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import ContextWindowExceededError
from servers import hosts
from tests.support import ROUTES, get_weather


@pytest.fixture(scope="module", params=[hosts.llama_server, hosts.ollama, hosts.litellm])
def host(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("host")) as running:
        yield running


@pytest.fixture(params=["stream", "whole"])
def model(host, request):
    settings = {"reply_mode": request.param, **host.settings}
    return ChatDeepSeekMessages(base_url=host.url, model=host.model, api_key=host.key, **settings)


def example(city, name, arguments):
    """A worked turn. A model this small follows examples, and not instructions."""
    call = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": city}])
    return [call, ToolMessage(get_weather(city), tool_call_id=city)]


@pytest.mark.parametrize("question", ["Name a colour.", "こんにちは"])
def test_chat(model, question):
    reply = model.invoke(question)
    assert reply.text
    assert reply.usage_metadata["output_tokens"]


@pytest.mark.parametrize("backend", ["httpx", "aiohttp"])
def test_streaming(model, backend):
    assert len(list(model.stream("Count from one to ten, in words."))) > 2
    assert ROUTES["astream"](model.bind(http_backend=backend), "Name a colour.").text


def test_an_agent_loop(model):
    history = []
    for city in "Paris", "Rome", "Lima", "Cairo":  # with two, it may make up the result instead
        history += [HumanMessage(f"What is the weather in {city}?")]
        history += [
            *example(city, "get_weather", {"city": city}),
            AIMessage(f"It is sunny in {city}."),
        ]
    question = HumanMessage("What is the weather in Oslo?")
    agent = create_agent(model, [get_weather])
    state = agent.invoke({"messages": [*history, question]}, {"recursion_limit": 8})
    *_, result, answer = state["messages"]
    assert (result.text, bool(answer.text)) == ("Sunny in Oslo.", True)


class City(BaseModel):
    """A city."""

    name: str


def test_structured_output(model):
    history = []
    for city in "Paris", "Rome", "Lima", "Cairo":  # with two, it may write a result instead
        history += [HumanMessage(f"I live in {city}."), *example(city, "City", {"name": city})]
    city = model.with_structured_output(City).invoke([*history, HumanMessage("I live in Oslo.")])
    assert city.name in ("Oslo", "Paris", "Rome", "Lima", "Cairo")  # it may copy an example


def test_overflow(model, host):
    too_long = "All is well on this page. " * 600
    if host.name == "ollama":  # it drops the start of the input, and says nothing
        assert model.invoke(too_long, max_tokens=5).usage_metadata["input_tokens"] <= hosts.CONTEXT
        return
    with pytest.raises(ContextWindowExceededError) as caught:
        model.invoke(too_long)
    assert caught.value.limit == hosts.CONTEXT < caught.value.input_tokens


def test_check(host, monkeypatch, capsys):
    monkeypatch.setenv("DEEPSEEK_API_KEY", host.key)
    command = [sys.executable, "-m", "langchain_deepseek_messages", "check", "--json"]
    command += ["--base-url", host.url, "--model", host.model]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    with capsys.disabled():
        print(f"\n{host.name}: {report['arguments']}")
        for probe, finding in report["probes"].items():
            print(f"  {probe}: {finding['problem'] or 'yes'}")
    assert report["probes"]["streaming"]["works"]
    assert report["arguments"].get("tool_mode") == host.settings.get("tool_mode")
