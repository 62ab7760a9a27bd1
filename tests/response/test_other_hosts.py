"""Streams and errors as other hosts send them. `recorded/` is from llama.cpp's server, b9222."""

import json
import logging
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages import DeepSeekError, errors
from tests.support import (
    HELLO,
    QUICK_ROUTES,
    THREAD,
    add_up,
    closing,
    delta,
    end,
    get_time,
    mocked,
    opening,
    quietly,
    replaying,
    sse,
    start,
    streamed,
    text,
    thinking,
    tool_use,
)

RECORDED = Path(__file__).parent / "recorded"
GATEWAY = "http://127.0.0.1/gateway"


def recorded(name):
    return mocked(lambda request: streamed([(RECORDED / name).read_bytes()]))


def test_llama_cpp(route, caplog):
    caplog.set_level(logging.INFO, "langchain_deepseek_messages")
    assert route(recorded("llama-no-message-start.sse"), "Go").text == "こんにちは."
    assert "Tolerated in the stream: no message_start" in caplog.text
    assert route(recorded("llama-stop-at-start.sse"), "Go").text == ""
    with pytest.raises(errors.ContextWindowExceededError, match="has been exceeded") as caught:
        route(recorded("llama-error-event.sse"), "Go")
    assert caught.value.raw_message.text.endswith("Max loved")


@pytest.mark.parametrize("data", ['{"message": "Oops"}', "Oops", '"Oops"', '{"why": "Oops"}'])
def test_an_error_event_of_any_shape_is_quoted(data):
    body = sse(HELLO[:3]) + f"event: error\ndata: {data}\n\n".encode()
    with pytest.raises(errors.ServerError, match="Oops"):
        mocked(lambda request: streamed([body])).invoke("Go")


CITY = ['{"city"', ': "Os', 'lo"}']
GOOD = [
    start(),
    *thinking(0, "Hm", "S"),
    *text(1, "Let me", " see."),
    *tool_use(2, "a", *CITY),
    *tool_use(3, "b", *CITY),
    *end("tool_use"),
]


def _reindexed(change):
    return lambda events: [
        {**e, "index": change(e["index"])} if "index" in e else e for e in events
    ]


def _inserting(place, event):
    return lambda events: [*events[:place], event, *events[place:]]


def _inside_a_call(events):
    at = next(n for n, event in enumerate(events) if "partial_json" in event.get("delta", {}))
    strays = [
        delta(events[at]["index"], "text_delta", text=""),
        delta(events[at]["index"], "signature_delta", signature="x"),
    ]
    return [*events[:at], *strays, *events[at:]]


UNTIDY = st.one_of(
    st.just(lambda events: [event for event in events if event["type"] != "message_start"]),
    st.just(lambda events: [event for event in events if event["type"] != "message_stop"]),
    st.just(lambda events: [start(), *events]),
    st.just(_inside_a_call),
    st.sampled_from([lambda n: n + 1, lambda n: n * 3, lambda n: 9 - n, lambda n: 0]).map(
        _reindexed
    ),
    st.builds(_inserting, st.integers(0, 19), st.sampled_from([{"type": "ping"}, closing(999)])),
)


def untidy_frames(changes, noise):
    events = GOOD
    for change in changes:
        events = change(events)
    return [frame for event in events for frame in (sse([event]), noise)]


NOISE = st.sampled_from([b": hi\n\n", b"event: ping\ndata:\n\n", b"event: ping\ndata: {}\n\n"])


def meaning(reply):
    return reply.text, reply.tool_calls, reply.additional_kwargs["deepseek_replay"]


@given(st.lists(UNTIDY, max_size=3), NOISE)
def test_an_untidy_stream_gives_the_same_message(changes, noise):
    # Moving every index to 0 would turn the stray stop into a real one.
    frames = untidy_frames(sorted(changes, key=lambda c: "_inserting" in c.__qualname__), noise)
    for route in QUICK_ROUTES:
        untidy = route(mocked(lambda request: streamed(frames)), "Go")
        assert meaning(untidy) == meaning(route(replaying(GOOD), "Go"))


@given(st.lists(UNTIDY, max_size=3), NOISE, st.floats(0, 1))
def test_cut_anywhere_it_is_never_whole_and_no_cut_call_runs(changes, noise, share):
    body = b"".join(untidy_frames(changes, noise))
    body = body[: int(share * body.index(b'"stop_reason"'))]
    chunks = []
    with pytest.raises(DeepSeekError) as caught:
        chunks.extend(mocked(lambda request: streamed([body])).stream("Go"))
    for partial in filter(None, [caught.value.raw_message, chunks and add_up(chunks)]):
        assert all(call["args"] == {"city": "Oslo"} for call in partial.tool_calls)


def test_text_inside_a_call_is_kept_and_leaves_an_empty_call_in_doubt():
    for fragments, runs in (CITY, True), ([], False):
        opening, *rest = tool_use(0, "a", *fragments)
        events = [start(), opening, delta(0, "text_delta", text="{}"), *rest, *end("tool_use")]
        for route in QUICK_ROUTES:
            with quietly():
                reply = route(replaying(events, max_corrections=0), "Go")
            assert (reply.text, bool(reply.tool_calls)) == ("{}", runs)


OPEN_CALL = tool_use(0, "a")[0]


def assert_no_call_runs(events):
    for route in QUICK_ROUTES:
        with quietly():
            reply = route(replaying([start(), *events], max_corrections=0), "Go")
        assert (reply.tool_calls, bool(reply.invalid_tool_calls)) == ([], True)


@pytest.mark.parametrize(
    "rest",
    [
        [closing(0), delta(1, "text_delta", text="\n")],
        [opening(0, type="text", text=""), closing(0)],
        [closing(0), OPEN_CALL, closing(0)],
    ],
)
def test_untidiness_does_not_make_a_cut_call_whole(rest):
    assert_no_call_runs([OPEN_CALL, *rest, *end("max_tokens")])


@pytest.mark.parametrize("known", [[], ["{", "}"]])
def test_arguments_in_an_unknown_delta_leave_the_call_in_doubt(known):
    events = tool_use(0, "a", *known)
    events.insert(len(events) // 2, delta(0, "tool_use_delta", partial_json='"city": "Oslo"'))
    assert_no_call_runs([*events, *end("tool_use")])


ANOTHER_START = {"type": "message_start", "message": {"id": "m2", "usage": {"input_tokens": 0}}}


@pytest.mark.parametrize("block", [lambda n: text(n, "Hi"), lambda n: tool_use(n, f"c{n}", *CITY)])
def test_another_message_after_blocks_is_malformed(block):
    events = [start(), *block(0), ANOTHER_START, *block(1), *end()]
    for route in QUICK_ROUTES:
        with pytest.raises(errors.MalformedResponseError, match="starts over"):
            route(replaying(events), "Go")


def test_a_second_start_erases_no_usage():
    events = [start(input_tokens=1000), ANOTHER_START, *text(0, "Hi"), *end()]
    assert replaying(events).invoke("Go").usage_metadata["input_tokens"] == 1000


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_one_id_for_every_reply_overwrites_none(mode):
    agent = create_agent(replaying(HELLO), checkpointer=InMemorySaver())
    for _ in range(3):
        list(agent.stream({"messages": "Go"}, THREAD, stream_mode=mode))
    assert len(agent.get_state(THREAD).values["messages"]) == 6
    stateless = replaying(HELLO, base_url=f"{GATEWAY}/{mode}")
    assert stateless.invoke("Go").id != stateless.invoke("Go").id


@pytest.mark.parametrize(
    ("message", "limit", "input_tokens"),
    [
        (
            json.loads((RECORDED / "llama-overflow.json").read_text())["error"]["message"],
            2048,
            3031,
        ),
        ("litellm.ContextWindowExceededError: too long", None, None),
        ("Range of input length should be [1, 129024]", 129_024, None),
        (
            "The input (61709 tokens) is longer than the model's context length (40960 tokens).",
            40_960,
            61_709,
        ),
        (
            "maximum context length is 4096 tokens and your request has 2104 input tokens",
            4096,
            2104,
        ),
        (
            "The prompt (total length 25938) is too long to fit into the model "
            "(context length 4096)",
            4096,
            25_938,
        ),
        (
            "This endpoint's maximum context length is 131072 tokens. However, you requested",
            131_072,
            None,
        ),
        ("prompt too long; exceeded max context length by 4 tokens", None, None),
        ("Input is too long for requested model.", None, None),
        ("Total tokens of image and text exceed max message tokens.", None, None),
    ],
)
@pytest.mark.parametrize("status", [400, 500])
def test_overflow_in_other_words(message, limit, input_tokens, status):
    model = mocked(
        lambda _: httpx.Response(status, json={"error": {"message": message}}), max_tokens=9
    )
    with pytest.raises(errors.ContextWindowExceededError) as caught:
        model.invoke("Go")
    assert (caught.value.limit, caught.value.input_tokens) == (limit, input_tokens)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("reason", "openai"),
    [("end_turn", "stop"), ("max_tokens", "length"), ("tool_use", "tool_calls")],
)
def test_generation_info_has_openais_finish_reason(reason, openai, streaming):
    said = tool_use(0, "a", "{}") if reason == "tool_use" else text(0, "x")
    model = replaying([start(), *said, *end(reason)], streaming=streaming)
    (generation,) = model.generate([[HumanMessage("Go")]]).generations[0]
    assert generation.generation_info["finish_reason"] == openai
    assert generation.message.response_metadata["finish_reason"] == reason


@pytest.mark.parametrize("blocks", [[], thinking(0, "Hm", "S")])
def test_a_withheld_call_is_not_blamed_on_thinking(blocks):
    model = replaying([start(), *blocks, *end("max_tokens")], base_url=GATEWAY)
    with pytest.raises(errors.EmptyResponseError, match="withhold a tool call"):
        model.bind_tools([get_time]).invoke("Go")
