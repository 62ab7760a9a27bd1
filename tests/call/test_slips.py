"""Replies that look fine to the protocol, and would end an agent or mislead its user."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from pydantic import BaseModel

from langchain_deepseek_messages.errors import EmptyResponseError, HistoryWarning, ReplyWarning
from langchain_deepseek_messages.testing import Call, Emulator, OutputLimit, Reply
from tests.support import (
    QUICK_ROUTES,
    calling,
    end,
    get_weather,
    mocked,
    replaying,
    result,
    sse,
    start,
    streamed,
    text,
    thinking,
    tool_use,
)

OSLO = '{"city": "Oslo"}'
GOOD = [*tool_use(0, "good", OSLO), *end("tool_use")]
JSON_MODE = {"type": "json_object"}


def scripted(*replies, **settings):
    """Return a model with a tool that gets these replies in turn, and the bodies that it sends."""
    bodies = []

    def respond(request):
        bodies.append(json.loads(request.content))
        return streamed([sse([start(), *replies[min(len(bodies), len(replies)) - 1]])])

    return mocked(respond, **settings).bind_tools([get_weather]), bodies


def ids(calls):
    return [call["id"] for call in calls]


def test_a_good_call_runs_beside_one_with_no_name(route):
    nameless = [*tool_use(0, "a", OSLO, name=""), *tool_use(1, "b", OSLO, name=None)]
    events = [*nameless, *tool_use(2, "good", OSLO), *end("tool_use")]
    with pytest.warns(ReplyWarning, match="names no tool"):
        reply = route(scripted(events)[0], "Go")
    assert (ids(reply.tool_calls), ids(reply.invalid_tool_calls)) == (["good"], ["a", "b"])
    with pytest.warns(HistoryWarning, match="invalid tool call"):
        Emulator(["Hi"]).chat_model().invoke(["Go", reply, *map(result, ["a", "b", "good"])])


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ("Let me check:", "tool_use"),
        (f"get_weather{OSLO}", "end_turn"),
        (f"I will look.get_weather({OSLO})\n", "end_turn"),
        (f"I will look.\nget_weather\n{OSLO}", "end_turn"),
        (f'<tool_call>\n{{"name": "get_weather", "arguments": {OSLO}}}\n</tool_call>', "end_turn"),
    ],
)
def test_a_call_that_was_meant_and_not_made_is_corrected(said, reason):
    slip = [*text(0, *said), *end(reason)]
    for route in QUICK_ROUTES:
        assert ids(route(scripted(slip, GOOD)[0], "Go").tool_calls) == ["good"]
        with pytest.warns(ReplyWarning, match="never run|has no call"):
            uncorrected = route(scripted(slip)[0], "Go")
        assert (uncorrected.text, uncorrected.tool_calls) == (said, [])


@pytest.mark.parametrize(
    "said",
    [
        f"Write `get_weather{OSLO}",
        f"```\nget_weather{OSLO}\n```",
        f"get_weather{OSLO} is how it is written.",
        f"forget_weather{OSLO}",
        f"It gave get_weather {OSLO}",
        "get_weather{city}",
        f"Write:\n\n    get_weather({OSLO})",
        "The closing tag is </think>",
        "It is **</think>** there.",
        "It writes <think>...</think>\n",
        "The tag </think> ends the reasoning.",
        "It is `</think>`.",
        'Split at "</think>".',
    ],
)
def test_an_answer_that_only_looks_like_a_slip_stays_whole(said):
    model, bodies = scripted([*thinking(0, "", "s"), *text(1, said), *end()])
    assert (model.invoke("Go").text, len(bodies)) == (said, 1)


@pytest.mark.parametrize("said", ["They want a sum.</think>It is 4.", "<think>So.\n</think>\n\n4"])
def test_reasoning_in_the_text_gives_a_warning(said):
    for route in QUICK_ROUTES:
        with pytest.warns(ReplyWarning, match="reasoning"):
            reply = route(replaying([start(), *thinking(0, "", "s"), *text(1, said), *end()]), "Go")
        assert reply.text == said


def test_no_blocks_get_the_correction_that_empty_thinking_gets():
    thread, answer = ["Go", calling("a"), result("a")], [*text(0, "Sunny."), *end()]
    for route in QUICK_ROUTES:
        model, after_nothing = scripted(end(), answer)
        other, after_thinking = scripted([*thinking(0, "", "s"), *end()], answer)
        assert route(model, thread).text == route(other, thread).text == "Sunny."
        instructions = [
            b[1]["messages"][-1]["content"][-1] for b in (after_nothing, after_thinking)
        ]
        assert instructions[0] == instructions[1] != after_nothing[0]["messages"][-1]["content"][-1]


def test_no_blocks_after_the_correction_too_are_an_error():
    for route in QUICK_ROUTES:
        with pytest.raises(EmptyResponseError):
            route(scripted(end())[0], "Go")


@pytest.mark.parametrize("tool_choice", [None, "any"], ids=["a correction", "a reminder"])
@pytest.mark.parametrize(
    ("again", "shown"),
    [
        ("I will look.", "I will look."),
        ("\nI will look. Now.", "I will look. Now."),
        ("I will see.", "I will look.I will see."),
    ],
)
def test_words_that_a_follow_up_repeats_are_shown_once(again, shown, tool_choice):
    bad = Reply("I will look.", calls=[Call("get_weather", "{,")])
    good = Reply(again, calls=[Call("get_weather", {"city": "Oslo"})])
    for route in QUICK_ROUTES:
        model = Emulator([bad, good]).chat_model(thinking=True)
        reply = route(model.bind_tools([get_weather], tool_choice=tool_choice), "Go")
        assert (reply.text, len(reply.tool_calls)) == (shown, 1)


@given(st.text("ab", min_size=1, max_size=4), st.lists(st.text("ab", min_size=1, max_size=3)))
def test_a_repeat_is_found_however_it_is_split(first, pieces):
    again = "".join(pieces)
    replies = [*text(0, first), *end()], [*text(0, *pieces), *tool_use(1, "a", OSLO), *end()]
    reply = QUICK_ROUTES[1](scripted(*replies, thinking=True)[0].bind(tool_choice="any"), "Go")
    is_repeat = again.startswith(first) or first.startswith(again)
    assert reply.text == (max(first, again, key=len) if is_repeat else first + again)


LONG = Reply(calls=[Call("get_weather", {"city": "Oslo " * 100})])
SHORT = Reply(calls=[Call("get_weather", {"city": "Oslo"})])


@pytest.mark.parametrize("reply_mode", ["stream", "whole"])
def test_an_only_call_that_max_tokens_cut_is_made_again(route, reply_mode):
    emulator = Emulator([OutputLimit(LONG, -200), SHORT])
    reply = route(emulator.chat_model(reply_mode=reply_mode).bind_tools([get_weather]), "Go")
    assert [call["args"] for call in reply.tool_calls] == [{"city": "Oslo"}]
    assert reply.response_metadata["stop_reason"] == "tool_use"
    assert "Make it again, shorter" in emulator.requests[1].prompt


def test_a_cut_call_is_corrected_once_and_not_beside_one_that_runs():
    both = Reply(calls=[*SHORT.calls, *LONG.calls])
    for cut, runnable, requests in (LONG, 0, 2), (both, 1, 1):
        emulator = Emulator([OutputLimit(cut, -200)] * 2)
        with pytest.warns(ReplyWarning, match="cut off"):
            reply = emulator.chat_model().bind_tools([get_weather]).invoke("Go")
        assert (len(reply.tool_calls), len(reply.invalid_tool_calls)) == (runnable, 1)
        assert len(emulator.requests) == requests


class Person(BaseModel):
    name: str


def answer_by_tool(request):
    return Reply("```json", calls=[Call(request.tool_names[-1], {"name": "Ann"})])


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({}, {"response_format": JSON_MODE}),
        ({"response_format": JSON_MODE}, {}),
        ({"model_kwargs": {"response_format": JSON_MODE}}, {}),
    ],
)
def test_json_object_gives_bare_json(settings, arguments):
    emulator = Emulator(answer_by_tool)
    model = emulator.chat_model(**settings).bind(**arguments)
    for route in QUICK_ROUTES:
        assert route(model, "Go").text == '{"name":"Ann"}'
    assert create_agent(model).invoke({"messages": "Go"})["messages"][-1].text == '{"name":"Ann"}'
    assert model.with_structured_output(Person).invoke("Go") == Person(name="Ann")
    assert not any("response_format" in request.body for request in emulator.requests)


@pytest.mark.parametrize("path", ["", "/v1", "/v1/messages", "/v1/messages/"])
def test_a_base_url_may_name_the_messages_route(path):
    urls = []
    respond = lambda request: urls.append(str(request.url)) or streamed([sse([start(), *GOOD])])  # noqa: E731
    mocked(respond, base_url=f"http://127.0.0.1/api{path}").invoke("Go")
    assert urls == ["http://127.0.0.1/api/v1/messages"]
