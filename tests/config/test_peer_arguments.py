"""An argument that changes the answer is honoured or refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.caches import InMemoryCache
from langchain_core.load import dumps, loads
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from pydantic import BaseModel

from langchain_deepseek_messages import ChatDeepSeekMessages, errors
from langchain_deepseek_messages.testing import Call, Cited, Emulator, OutputLimit, Reply
from tests.support import (
    KEY,
    QUICK_ROUTES,
    end,
    get_time,
    get_weather,
    replaying,
    result,
    sent,
    start,
    text,
)

TOOLS = [get_weather, get_time]
WEB = {"type": "deepseek_web_search"}
TWO_CALLS = Reply("On it.", calls=[Call("get_weather", {"city": "Oslo"}, "a"), Call("get_time")])
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}


class Lock(BaseModel):
    key: str


def answering(request):
    return Reply(calls=[Call(request.tool_names[0], {"key": "C"})]) if request.tool_names else "Hi"


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("system", ["First.", [{"type": "text", "text": "First."}]])
def test_system_goes_before_every_prompt(system, mode):
    history = [SystemMessage("A"), "Go", AIMessage("OK"), SystemMessage("B"), "On"]
    body = sent(history, call={"system": system}, system_updates=mode).body
    latest = body["messages"][-1]["content"][0]["text"]
    assert body["system"] == "First.\n\nA"
    assert latest == {"append": "First.\n\nA\n\nB", "replace": "First.\n\nB"}[mode]


def test_system_in_every_place(route):
    emulator = Emulator(lambda request: request.body["system"])
    assert route(emulator.chat_model().bind(system="Bound"), ["Go"]).text == "Bound"
    model = emulator.chat_model(model_kwargs={"system": "Own"}, cache=InMemoryCache())
    assert [model.invoke("Go", system=each).text for each in (None, "A", "B")] == ["Own", "A", "B"]
    with pytest.raises(errors.InvalidRequestError, match="system must be"):
        model.invoke("Go", system=5)


def test_a_bound_system_is_counted():
    model, prompt, history = ChatDeepSeekMessages(), "Never refund. " * 100, [HumanMessage("Go")]
    expected = model.get_num_tokens_from_messages([SystemMessage(prompt), *history])
    assert model.bind(system=prompt).get_num_tokens_from_messages(history) == expected


def test_one_call_on_every_route(route, output_version):
    model = Emulator([TWO_CALLS]).chat_model(output_version=output_version)
    reply = route(model.bind_tools(TOOLS, parallel_tool_calls=False), ["Go"])
    assert (reply.text, [call["id"] for call in reply.tool_calls]) == ("On it.", ["a"])
    assert "get_time" not in f"{reply.content} {reply.invalid_tool_calls}"
    assert "get_time" not in str(sent([HumanMessage("Go"), reply, result("a")]).body)


@pytest.mark.parametrize(
    ("own", "bound"),
    [
        ({"parallel_tool_calls": False}, {}),
        ({"model_kwargs": {"parallel_tool_calls": False}}, {}),
        ({}, {"extra_body": {"parallel_tool_calls": False}}),
        ({}, {"disable_parallel_tool_use": True}),
        ({"extra_body": {"disable_parallel_tool_use": True}}, {}),
        ({}, {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}}),
        ({"reply_mode": "whole"}, {"parallel_tool_calls": False}),
    ],
)
@pytest.mark.parametrize("line", [TWO_CALLS, OutputLimit(TWO_CALLS, -20)], ids=["whole", "cut"])
def test_one_call_in_every_spelling(own, bound, line):
    reply = Emulator([line]).chat_model(**own).bind_tools(TOOLS, **bound).invoke("Go")
    assert ([call["id"] for call in reply.tool_calls], reply.invalid_tool_calls) == (["a"], [])


def test_one_call_when_tools_travel_as_text():
    written = '<tool_call name="get_time">{}</tool_call>'
    model = Emulator([written * 2] * 2).chat_model(tool_mode="prompt").bind_tools(TOOLS)
    counts = [len(model.invoke("Go", parallel_tool_calls=on).tool_calls) for on in (True, False)]
    assert counts == [2, 1]


@pytest.mark.parametrize(
    "arguments",
    [
        {"response_format": Lock},
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "L", "schema": SCHEMA},
            }
        },
        {"model_kwargs": {"response_format": Lock}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"extra_body": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}},
        {"text": {"format": {"type": "json_schema", "name": "L", "schema": SCHEMA}}},
    ],
)
def test_a_format_gives_json_wherever_it_is_set(arguments):
    emulator = Emulator(answering)
    for route in QUICK_ROUTES:
        for model in emulator.chat_model(**arguments), emulator.chat_model().bind(**arguments):
            assert json.loads(route(model, "Go").text) == {"key": "C"}


def test_a_call_can_ask_for_another_format_than_the_constructors():
    model = Emulator(answering).chat_model(response_format=SCHEMA)
    assert model.invoke("Go", response_format={"type": "text"}).text == "Hi"
    assert model.with_structured_output(Lock).invoke("Go") == Lock(key="C")


def test_a_dump_keeps_the_constructors_format():
    model = ChatDeepSeekMessages(api_key=KEY, response_format=SCHEMA)
    opened = loads(
        dumps(model),
        allowed_objects=[ChatDeepSeekMessages],
        valid_namespaces=["langchain_deepseek_messages"],
    )
    assert opened.extra_body == model.extra_body == {"response_format": SCHEMA}


@pytest.mark.parametrize("extended", [{"title": True}, {"safety_check": "high"}, {"tools": [WEB]}])
def test_stop_ends_the_reply_in_extended_mode(extended, route):
    said = Reply(["Action: look\nObser", Cited("vation: made up", ["http://127.0.0.1"])])
    model = Emulator([said]).chat_model(stop=["never", "\nObservation:"]).bind(**extended)
    reply = route(model, ["Go"])
    assert reply.text == "Action: look"
    assert reply.response_metadata["stop_reason"] == "stop_sequence"


def test_no_call_comes_after_a_stop_and_an_unfinished_stop_is_text():
    model = Emulator([TWO_CALLS] * 2).chat_model(title=True).bind_tools(TOOLS)
    stopped, unstopped = (model.invoke("Go", stop=stop) for stop in (" it", "it.."))
    assert (stopped.text, stopped.tool_calls) == ("On", [])
    assert (unstopped.text, len(unstopped.tool_calls)) == ("On it.", 2)


def test_the_emulator_ignores_stop_in_extended_mode_as_the_service_does():
    emulator = Emulator(["one two three"])
    reply = emulator.chat_model(title=True, stop="two").invoke("Go")
    assert reply.usage_metadata["output_tokens"] >= len("</think>one two three") // 4


WORDS = st.text("ab", min_size=1, max_size=4)


@given(st.lists(WORDS, max_size=6), st.lists(WORDS, min_size=1, max_size=2))
def test_a_stop_is_found_however_the_text_is_split(pieces, stops):
    def answer(*deltas):
        model = replaying([start(), *text(0, *deltas), *end()], title=True, stop=stops)
        return model.invoke("Go").text

    whole = "".join(["x", *pieces])
    shown = answer("x", *pieces)
    assert shown == answer(whole)
    assert not any(stop in shown for stop in stops)
    assert shown == whole or whole.removeprefix(shown).startswith(tuple(stops))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"functions": [{"name": "f"}]}, "bind_tools"),
        ({"model_kwargs": {"function_call": "auto"}}, "bind_tools"),
        ({"n": 2}, "batch"),
        ({"mcp_servers": [{"type": "url"}]}, "MCP client"),
        ({"inference_geo": "us"}, "base_url"),
        ({"require_finish_signal": False}, "raw_message"),
        ({"logprobs": True}, "ChatDeepSeek"),
        ({"default_query": {"tenant": "a"}}, "http_client"),
        ({"client": object()}, "http_client"),
        ({"context_management": {"edits": []}}, "recommended_middleware"),
        ({"previous_response_id": "resp_1"}, "whole history"),
    ],
)
def test_what_cannot_be_honoured_is_refused(arguments, advice):
    emulator = Emulator([])
    for own, call in (arguments, {}), ({}, arguments):
        with pytest.raises(errors.InvalidRequestError, match=advice):
            emulator.chat_model(**own).invoke("Go", **call)
    assert emulator.requests == []


def test_asking_for_what_happens_anyway_is_silent():
    usual = {"n": 1, "logprobs": False, "mcp_servers": [], "require_finish_signal": True}
    usual |= {"parallel_tool_calls": True, "response_format": {"type": "text"}}
    assert Emulator(["Hi"]).chat_model(**usual).invoke("Go", **usual).text == "Hi"
