"""The route matrix: however a reply is received, it leads to the same next request."""

import pytest
from langchain_core.messages import HumanMessage

from langchain_deepseek_messages.errors import HistoryWarning, ReplyWarning
from langchain_deepseek_messages.testing import (
    Call,
    Cited,
    Emulator,
    OutputLimit,
    ReadLink,
    Reply,
    WebSearch,
)
from tests.support import (
    end,
    get_time,
    get_weather,
    replaying,
    result,
    sent,
    start,
    text,
    thinking,
    tool_use,
)

QUESTION = [HumanMessage("Weather?")]
CALLS = [Call("get_weather", {"city": "北京"}, id="a"), Call("get_time", id="b")]
WIRE_CALLS = [
    {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "北京"}},
    {"type": "tool_use", "id": "b", "name": "get_time", "input": {}},
]


def replayed(reply, *after, **options):
    return sent([*QUESTION, reply, *after], **options).body["messages"][1]["content"]


def test_thinking_text_and_calls(route, output_version):
    emulator = Emulator([Reply("Let me see.", thinking="Two things.", calls=CALLS, signature="S")])
    model = emulator.chat_model(output_version=output_version)

    reply = route(model.bind_tools([get_weather, get_time]), QUESTION)

    assert reply.text == "Let me see."
    assert reply.response_metadata["model_name"] == "deepseek-flash"
    assert reply.response_metadata["normalized_finish_reason"] == "tool_call"
    assert reply.usage_metadata["input_tokens"] == len(emulator.requests[0].prompt) // 4
    assert replayed(reply, result("a"), result("b")) == [
        {"type": "thinking", "thinking": "Two things.", "signature": "S"},
        {"type": "text", "text": "Let me see."},
        *WIRE_CALLS,
    ]


def test_interleaved_blocks_keep_their_bounds_and_signatures(route, output_version):
    events = [
        start(),
        *thinking(0, "plan one", "S1"),
        *text(1, "Hello", " 🙂"),
        *thinking(2, "plan two", ""),
        *thinking(3, "", "S3"),
        *tool_use(4, "a", '{"city": ', '"北京"}'),
        *tool_use(5, "b", name="get_time"),
        *text(6, "bye"),
        *end("tool_use"),
    ]

    reply = route(replaying(events, output_version=output_version), QUESTION)

    assert replayed(reply, result("a"), result("b")) == [
        {"type": "thinking", "thinking": "plan one", "signature": "S1"},
        {"type": "text", "text": "Hello 🙂"},
        {"type": "thinking", "thinking": "plan two", "signature": ""},
        {"type": "thinking", "thinking": "", "signature": "S3"},
        {"type": "text", "text": "bye"},
        *WIRE_CALLS,
    ]


def test_a_cut_call_is_invalid_and_its_sibling_stays(route, output_version):
    calls = [CALLS[0], Call("get_weather", {"city": "Rio de Janeiro"}, id="cut")]
    emulator = Emulator([OutputLimit(Reply(thinking="Hm.", calls=calls, signature="S"), -60)])
    model = emulator.chat_model(output_version=output_version).bind_tools([get_weather])

    with pytest.warns(ReplyWarning, match="cut off"):
        reply = route(model, QUESTION)

    assert [call["id"] for call in reply.tool_calls] == ["a"]
    assert [call["id"] for call in reply.invalid_tool_calls] == ["cut"]
    with pytest.warns(HistoryWarning, match="invalid tool call"):
        assert replayed(reply, result("a"))[1:] == WIRE_CALLS[:1]


def test_a_follow_up_joins_the_first_reply(route, output_version):
    script = [
        Reply("Prose.", thinking="One.", signature="S1"),
        Reply("Fine.", thinking="Two.", calls=CALLS, signature="S2"),
    ]
    model = Emulator(script).chat_model(output_version=output_version)

    reply = route(model.bind_tools([get_weather, get_time], tool_choice="any"), QUESTION)

    assert reply.response_metadata["model_name"] == "deepseek-flash"
    assert replayed(reply, result("a"), result("b")) == [
        {"type": "thinking", "thinking": "One.", "signature": "S1"},
        {"type": "text", "text": "Prose."},
        {"type": "thinking", "thinking": "Two.", "signature": "S2"},
        {"type": "text", "text": "Fine."},
        *WIRE_CALLS,
    ]


def test_web_blocks_go_back_unchanged(route, output_version):
    tools = [{"type": "deepseek_web_search"}, {"type": "deepseek_read_url"}, get_weather]
    scripted = Reply(
        ["It is ", Cited("sunny", ["https://a.example", "https://b.example"]), "."],
        thinking="Search.",
        web=[
            WebSearch("weather", [{"url": "https://a.example", "title": "A", "snippet": "Sun"}]),
            WebSearch("more", error="unavailable"),
            ReadLink("https://b.example"),
        ],
        calls=CALLS[:1],
        signature="S",
    )
    emulator = Emulator(lambda request: scripted)
    model = emulator.chat_model(output_version=output_version)

    reply = route(model.bind_tools(tools), QUESTION)

    unstreamed = {**emulator.requests[0].body, "stream": False}
    on_the_wire = model.http_client.post(
        "http://127.0.0.1/v1/messages", json=unstreamed, headers={"x-api-key": "key"}
    ).json()["content"]
    assert len(on_the_wire) == 11
    assert reply.text == "It is sunny."
    assert replayed(reply, result("a"), tools=tools) == on_the_wire
