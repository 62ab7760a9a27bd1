"""A reply that comes as one JSON body gives what its stream would."""

import json
import re

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.callbacks import BaseCallbackHandler

from langchain_deepseek_messages import errors
from langchain_deepseek_messages.testing import (
    Call,
    Cited,
    Cut,
    Emulator,
    OutputLimit,
    Reply,
    Stall,
    WebSearch,
)
from tests.support import QUICK_ROUTES, ROUTES, get_time, get_weather, mocked, quietly

TOOLS = [get_weather, get_time]
OSLO = Call("get_weather", {"city": "Oslo"}, "oslo")
UUID = re.compile(r"[0-9a-f]{8}-?(?:[0-9a-f]{4}-?){3}[0-9a-f]{12}")

words = st.text('ab é\n"<中', max_size=12)
calls = st.sampled_from(
    [
        OSLO,
        Call("get_time", id="time"),
        Call("get_weather", {"input": {"city": "Oslo"}}, "stray"),
        Call("unknown", {"a": [1.5, None]}, "unknown"),
    ]
)
replies = st.builds(
    Reply,
    words | st.just([Cited("So.", ["https://example.com"])]),
    thinking=words,
    calls=st.lists(calls, max_size=2, unique_by=lambda call: call.id),
    web=st.sampled_from([(), (), [WebSearch("q", [{"url": "https://example.com", "title": "T"}])]]),
    refusal=st.sampled_from([None, None, None, "No."]),
)


def whole(script, **settings):
    return Emulator(script).chat_model(reply_mode="whole", **settings).bind_tools(TOOLS)


def comparable(message):
    return UUID.sub("", json.dumps(message.model_dump(), sort_keys=True))


@given(
    script=st.lists(replies, min_size=2, max_size=2),
    settings=st.fixed_dictionaries(
        {"thinking": st.booleans(), "output_version": st.sampled_from([None, "v1"])}
    ),
)
def test_both_modes_give_the_same_message_usage_cost_and_corrections(script, settings, clock):
    def outcome(reply_mode):
        emulator = Emulator(script)
        model = emulator.chat_model(reply_mode=reply_mode, max_retries=0, **settings)
        try:
            with quietly():
                ending = comparable(model.bind_tools(TOOLS).invoke("Go"))
        except errors.EmptyResponseError as error:
            ending = error.code
        assert {request.body["stream"] for request in emulator.requests} == {reply_mode == "stream"}
        return ending, len(emulator.requests)

    assert outcome("whole") == outcome("stream")


class Watcher(BaseCallbackHandler):
    def on_llm_new_token(self, token, **details):
        pass


@pytest.mark.parametrize(
    ("route", "settings", "streams"),
    [
        ("invoke", {}, False),
        ("ainvoke", {}, False),
        ("checkpoint", {}, False),
        ("stream", {}, True),
        ("graph_messages", {}, True),
        ("invoke", {"streaming": True, "callbacks": [Watcher()]}, True),
        *[(route, {"disable_streaming": True}, False) for route in ROUTES],
    ],
)
def test_a_call_streams_only_if_its_tokens_are_watched(route, settings, streams):
    emulator = Emulator(["Hi"])
    assert ROUTES[route](emulator.chat_model(reply_mode=" Whole", **settings), "Go").text == "Hi"
    assert emulator.requests[0].body["stream"] is streams


def message_with(*content, stop_reason="tool_use"):
    usage = {"input_tokens": 3, "output_tokens": 2}
    return {"type": "message", "content": content, "stop_reason": stop_reason, "usage": usage}


def call_block(call_id, **arguments):
    return {"type": "tool_use", "id": call_id, "name": "get_weather", "input": arguments}


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
def test_a_json_answer_to_a_stream_request_is_read(content_type, route):
    body = message_with({"type": "text", "text": "Hi"}, call_block("a", city="Oslo"))
    model = mocked(lambda _: httpx.Response(200, json=body, headers={"content-type": content_type}))
    reply = route(model, "Go")
    assert (reply.text, reply.tool_calls[0]["args"]) == ("Hi", {"city": "Oslo"})
    assert reply.usage_metadata["total_tokens"] == 5


def test_a_last_call_at_max_tokens_is_invalid_even_if_it_looks_whole():
    body = message_with(
        call_block("a", city="Oslo"),
        call_block("b", city="Os"),
        {"type": "text", "text": ""},
        stop_reason="max_tokens",
    )
    for route in QUICK_ROUTES:
        with pytest.warns(errors.ReplyWarning, match="cut off"):
            reply = route(mocked(lambda _: httpx.Response(200, json=body)), "Go")
        assert [reply.tool_calls[-1]["id"], reply.invalid_tool_calls[0]["id"]] == ["a", "b"]


@pytest.mark.parametrize("cut", range(-90, -10, 8))
def test_no_cut_call_runs(cut):
    with quietly():
        assert whole([OutputLimit(Reply(calls=[OSLO]), cut)]).invoke("Go").tool_calls == []


@pytest.mark.parametrize("arguments", ['{"city": Oslo}', '{"city": 1e999}', "{}"])
def test_an_empty_input_for_required_parameters_is_corrected(arguments):
    script = [Reply(calls=[Call("get_weather", arguments)]), Reply(calls=[OSLO])]
    assert [call["id"] for call in whole(script).invoke("Go").tool_calls] == ["oslo"]


def test_a_call_in_prompt_mode_is_read_from_a_whole_reply():
    said = '<tool_call name="get_weather">{"city": "Oslo"}</tool_call>'
    reply = whole([said], tool_mode="prompt").invoke("Go")
    assert [call["args"] for call in reply.tool_calls] == [{"city": "Oslo"}]


CITY = {"properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.mark.parametrize(
    ("rules", "requests"),
    [
        ({"allOf": [{}, CITY]}, 2),
        ({"$ref": "#/$defs/city", "$defs": {"city": CITY}}, 2),
        ({"oneOf": [CITY, {"minProperties": 2}]}, 2),
        ({"anyOf": [CITY, {}]}, 1),
    ],
)
def test_parameters_may_be_required_in_any_way(rules, requests):
    emulator = Emulator([Reply(calls=[Call("get_weather")]), Reply(calls=[OSLO])])
    tool = {"name": "get_weather", "input_schema": {"type": "object", **rules}}
    emulator.chat_model(reply_mode="whole").bind_tools([tool]).invoke("Go")
    assert len(emulator.requests) == requests


def test_a_number_that_is_too_large_does_not_become_null():
    body = httpx.Response(200, json=message_with(call_block("a", city=7))).text.replace(
        "7", "1e999"
    )
    with pytest.warns(errors.ReplyWarning):
        assert mocked(lambda _: httpx.Response(200, text=body)).invoke("Go").tool_calls == []


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ('\n\n{"type": "error", "error": {"type": "api_error"}}', errors.ServerError),
        (
            '{"error": {"message": "We were unable to start processing your request"}}',
            errors.RequestTimeoutError,
        ),
        ('\n{"type": "message", "content": [{"ty', errors.StreamClosedError),
        ("\n\n", errors.StreamClosedError),
        ('{"choices": []}', errors.MalformedResponseError),
        ('{"content": [5], "stop_reason": "end_turn"}', errors.MalformedResponseError),
        ('{"content": [{"type": "text", "text": "Hi"}]}', errors.MalformedResponseError),
    ],
)
def test_a_200_that_is_no_whole_message_is_an_error(body, error, invoke):
    with pytest.raises(error):
        invoke(mocked(lambda _: httpx.Response(200, text=body), reply_mode="whole"), "Go")


def test_a_dropped_connection_is_retried(invoke, clock):
    assert invoke(whole([Cut("Lost"), "Hi"]), "Go").text == "Hi"


def test_blank_lines_are_not_progress(invoke, clock):
    assert invoke(whole([Stall("Hi", seconds=9)], timeout=10), "Go").text == "Hi"
    with pytest.raises(errors.RequestTimeoutError):
        invoke(whole([Stall("Hi", seconds=60)], timeout=10, max_retries=0), "Go")
    assert clock.elapsed == pytest.approx(19, abs=0.5)


def test_the_wait_for_the_head_counts_towards_the_time_out(clock):
    emulator = Emulator(lambda request: clock.advance(6) or Stall("Hi", seconds=6))
    with pytest.raises(errors.RequestTimeoutError):
        emulator.chat_model(reply_mode="whole", timeout=10, max_retries=0).invoke("Go")
    assert clock.elapsed == pytest.approx(10, abs=0.2)
