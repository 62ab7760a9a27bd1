"""Structured output and JSON mode at a host that ignores a forced choice."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.caches import InMemoryCache
from pydantic import BaseModel

from langchain_deepseek_messages.errors import StructuredOutputError, ToolChoiceError
from langchain_deepseek_messages.testing import Call, Emulator, OutputLimit, Reply
from tests.support import end, get_weather, mocked, quietly, sse, start, streamed

OSLO = '{"name": "Oslo"}'
JSON_MODE = {"type": "json_object"}


class City(BaseModel):
    name: str


def last_words(request):
    return request.body["messages"][-1]["content"][-1]["text"]


@pytest.mark.parametrize("settings", [{}, {"thinking": True}, {"tool_mode": "prompt"}])
@pytest.mark.parametrize(
    "text", [OSLO, f"\n{OSLO}\n", f"```json\n{OSLO}\n```\n", f"```\n{OSLO}```", f"```JSON{OSLO}```"]
)
def test_json_text_is_the_answer(text, settings):
    emulator = Emulator([text, text])
    extractor = emulator.chat_model(**settings).with_structured_output(City)
    assert extractor.invoke("Go") == list(extractor.stream("Go"))[-1] == City(name="Oslo")
    assert len(emulator.requests) == 2


def test_json_mode_gives_it_bare_on_every_route(route, output_version):
    model = Emulator([f"```json\n{OSLO}\n```"]).chat_model(output_version=output_version)
    reply = route(model.bind(response_format=JSON_MODE), "Go")
    assert (reply.text, reply.tool_calls) == ('{"name":"Oslo"}', [])


def test_the_answers_own_call_written_as_json_is_the_answer():
    emulator = Emulator(lambda r: f'{{"name": "{r.tool_names[0]}", "arguments": {OSLO}}}')
    model = emulator.chat_model()
    assert model.with_structured_output(City).invoke("Go") == City(name="Oslo")
    assert model.invoke("Go", response_format=JSON_MODE).text == '{"name":"Oslo"}'


def test_the_raw_reply_has_the_call_and_can_be_cached():
    model = Emulator([OSLO]).chat_model(cache=InMemoryCache())
    for _ in range(2):
        output = model.with_structured_output(City, include_raw=True).invoke("Go")
        assert output["parsed"] == City(name="Oslo")
        assert output["raw"].tool_calls[0]["args"] == {"name": "Oslo"}


@pytest.mark.parametrize("text", ["[1, 2]", '{"value": [1, 2]}', "```json\n[1, 2]\n```"])
def test_an_answer_that_is_no_object(text):
    schema = {"type": "array", "items": {"type": "integer"}}
    assert Emulator([text]).chat_model().with_structured_output(schema).invoke("Go") == [1, 2]


def test_an_invalid_answer_is_sent_back_with_the_reason():
    emulator = Emulator(['{"name": 1}', OSLO, '{"name": 1}', '{"name": 2}'])
    extractor = emulator.chat_model().with_structured_output(City)
    assert extractor.invoke("Go") == City(name="Oslo")
    assert "valid string" in emulator.requests[1].prompt
    with pytest.raises(StructuredOutputError):
        extractor.invoke("Go")


@pytest.mark.parametrize(
    "text",
    [
        "It is Oslo.",
        f"For example: {OSLO}",
        f'{OSLO}\n{{"name": "Rome"}}',
        f"```json\n{OSLO}\n```\n```json\n{OSLO}\n```",
        '{"name": "City", "arguments": {"name": "Rome"}, "input": {"name": "Oslo"}}',
        '["Rome"]',
    ],
)
def test_any_other_text_gets_a_reminder(text):
    emulator = Emulator([text, Reply(calls=[Call("City", {"name": "Oslo"})])] * 2)
    extractor = emulator.chat_model().with_structured_output(City)
    assert extractor.invoke("Go") == list(extractor.stream("Go"))[-1] == City(name="Oslo")
    assert "call to the tool City" in last_words(emulator.requests[1])


def test_an_empty_reply_is_told_what_is_wanted():
    bodies, emulator = [], Emulator([OSLO])

    def host(request):
        bodies.append(json.loads(request.content))
        if len(bodies) == 1:
            return streamed([sse([start(), *end(output_tokens=20)])])
        return emulator.transport.handle_request(request)

    assert mocked(host).invoke("Go", response_format=JSON_MODE).text == '{"name":"Oslo"}'
    assert "JSON" in last_words(emulator.requests[0])


def test_text_that_max_tokens_cut_is_no_answer():
    emulator = Emulator([OutputLimit(Reply("12345"), 2)])
    with pytest.raises(ToolChoiceError, match="max_tokens"):
        emulator.chat_model().with_structured_output({"type": "integer"}).invoke("Go")


def test_in_an_agent_a_call_written_as_text_is_not_the_answer():
    call = Call("get_weather", {"city": "Oslo"})
    written = json.dumps({"name": "get_weather", "arguments": {"city": "Oslo"}})
    model = Emulator([written, Reply(calls=[call]), OSLO]).chat_model()
    agent = create_agent(model, [get_weather], response_format=ProviderStrategy(City))
    assert agent.invoke({"messages": "Go"})["structured_response"] == City(name="Oslo")


def test_json_text_never_runs_a_real_tool():
    emulator = Emulator(lambda request: '{"city": "Oslo"}')
    with pytest.raises(ToolChoiceError), quietly():
        emulator.chat_model().bind_tools([get_weather], tool_choice="any").invoke("Go")
    assert len(emulator.requests) == 2
    assert "get_weather" in last_words(emulator.requests[1])
