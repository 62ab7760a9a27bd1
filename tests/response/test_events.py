import copy
import gzip
import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_deepseek_messages import DeepSeekError, errors
from langchain_deepseek_messages.testing import Emulator
from tests.support import (
    HELLO,
    QUICK_ROUTES,
    closing,
    delta,
    end,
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

TEXT_OPENS = text(0)[0]


@pytest.mark.parametrize(
    "events",
    [
        [*HELLO[:3], *HELLO],
        [start(), TEXT_OPENS, text(1)[0], delta(0, "text_delta", text="x")],
        [start(), *tool_use(0, "a")[:1], delta(1, "input_json_delta", partial_json="{}")],
        [start(), TEXT_OPENS, delta(0, "input_json_delta", partial_json="{}")],
        [start(), TEXT_OPENS, delta("0", "text_delta", text="x")],
        [start(), TEXT_OPENS, delta(False, "text_delta", text="x")],
        [start(), TEXT_OPENS, delta(0, "text_delta", text=5)],
        [start(), *text(0, "x"), end()[0], delta(0, "text_delta", text="x")],
        [start(), TEXT_OPENS, *end()],
        [start(), *text(0, "x"), end()[1]],
        [start(), end()[0], *text(0, "x")],
        [start(), *tool_use(0, "a", name=5), *end()],
        [start(output_tokens="5")],
        [start(server_tool_use=5)],
        [start(), [1]],
        [start(), {"index": 0}],
    ],
)
def test_a_breach_of_the_protocol_is_malformed(events, invoke):
    with pytest.raises(errors.MalformedResponseError) as caught:
        invoke(replaying(events), "Go")
    assert (caught.value.code, caught.value.status_code) == ("MALFORMED_RESPONSE", 200)


def test_unknown_events_and_null_usage_are_tolerated():
    events = [
        {"type": "ping"},
        start(cache_read_input_tokens=10),
        {"type": "news"},
        opening(0, type="text", text="He", citations=None),
        delta(0, "sparkle_delta"),
        delta(0, "text_delta", text="llo"),
        closing(0),
        *end(input_tokens=None, output_tokens=7, output_tokens_details={"thinking_tokens": 4}),
        {"type": "error"},
    ]
    for route in QUICK_ROUTES:
        reply = route(replaying(events), "Go")
        assert reply.text == "Hello"
        assert reply.usage_metadata == {
            "input_tokens": 13,
            "output_tokens": 7,
            "total_tokens": 20,
            "input_token_details": {"cache_read": 10, "cache_creation": 0},
            "output_token_details": {"reasoning": 4},
        }


def test_an_unknown_block_is_left_out_with_a_warning():
    unknown = [opening(0, type="hologram"), delta(0, "text_delta", text="x"), closing(0)]
    with pytest.warns(errors.ReplyWarning, match="hologram"):
        assert replaying([start(), *unknown, *text(1, "Hi"), *end()]).invoke("Go").text == "Hi"


def test_a_close_at_any_byte_is_a_closed_stream():
    body = sse([start(), *text(0, "你好"), end()[0]]).replace(b"\\u4f60", "你".encode())
    for length in range(len(body) - 2):
        with pytest.raises(errors.StreamClosedError):
            mocked(lambda _, n=length: streamed([body[:n]])).invoke("Go")


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 200), st.booleans())
def test_framing_does_not_matter(line_end, size, unterminated):
    body = b"\xef\xbb\xbfdata: " + json.dumps(start()).encode() + b"\n\nid: 1\n\n: keep-alive\n\n"
    body += sse([*text(0, "ACCENT\u2028"), *end()]).replace(b"ACCENT", "é".encode())
    body = (body.rstrip() if unterminated else body).replace(b"\n", line_end)
    pieces = [body[at : at + size] for at in range(0, len(body), size)]
    headers = {"content-type": "Text/Event-Stream; charset=latin-1"}
    assert mocked(lambda _: streamed(pieces, **headers)).invoke("Go").text == "é\u2028"


def test_a_normal_stop_with_no_blocks_is_empty():
    with pytest.raises(errors.EmptyResponseError):
        Emulator([""]).chat_model(thinking=False, max_retries=0).invoke("Go")


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"type": "error", "error": {"type": "api_error", "message": "Oops"}}, "SERVER"),
        ({"type": "error", "error": {"type": "rate_limit_error"}}, "RATE_LIMIT"),
        ({"error": {"message": "We were unable to start processing your request"}}, "TIMEOUT"),
        ({"error": {"message": "Something new"}}, "SERVER"),
    ],
)
@pytest.mark.parametrize("form", ["event", "json", "mislabelled"])
def test_errors_under_http_200(error, code, form):
    bare = b"\n\n" + json.dumps(error).encode()
    responses = {
        "event": streamed([sse([start(), error])]),
        "json": httpx.Response(200, content=bare),
        "mislabelled": streamed([bare]),
    }
    with pytest.raises(DeepSeekError) as caught:
        mocked(lambda _: responses[form]).invoke("Go")
    assert (caught.value.code, caught.value.is_retryable) == (code, True)


@pytest.mark.parametrize(
    ("body", "code"),
    [(b"<html>", "MALFORMED_RESPONSE"), (b"[]", "MALFORMED_RESPONSE"), (b"\n", "STREAM_CLOSED")],
)
def test_a_body_that_is_no_stream(body, code):
    with pytest.raises(DeepSeekError) as caught:
        mocked(lambda _: httpx.Response(200, content=body)).invoke("Go")
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("reason", "normalized"),
    [
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("tool_use", "tool_call"),
        ("refusal", "refusal"),
        ("model_context_window_exceeded", "context_exceeded"),
        ("something_new", "other"),
    ],
)
def test_finish_fields(reason, normalized):
    said = tool_use(0, "a", "{}") if reason == "tool_use" else text(0, "x")
    for route in QUICK_ROUTES:
        metadata = route(replaying([start(), *said, *end(reason)]), "Go").response_metadata
        assert metadata["stop_reason"] == metadata["finish_reason"] == reason
        assert metadata["normalized_finish_reason"] == normalized
        assert metadata["finish_state"] == "complete"


def test_a_stop_sequence_is_reported():
    reply = Emulator(["one two three"]).chat_model(stop="two").invoke("Go")
    assert (reply.text, reply.response_metadata["stop_sequence"]) == ("one ", "two")


@pytest.mark.parametrize(
    "ending", ["</｜DSML｜ calls>", "</｜DSML｜tool_calls>\n", "</|DSML|invoke>"]
)
def test_dsml_left_in_the_text_warns_and_does_not_run(ending):
    model = replaying([start(), *text(0, '<｜DSML｜ invoke name="rm">', ending), *end()])
    with pytest.warns(errors.ReplyWarning, match='tool_mode="prompt"'):
        assert model.invoke("Go").tool_calls == []


def test_chunks_share_no_state():
    first, second, *_ = replaying(HELLO).stream("Go")
    first.additional_kwargs["mine"] = first.response_metadata["mine"] = 1
    first.tool_calls.append({})
    assert (second.additional_kwargs, second.response_metadata, second.tool_calls) == ({}, {}, [])


def test_gzip_is_read():
    body = [gzip.compress(sse(HELLO))]
    model = mocked(lambda _: streamed(body, **{"content-encoding": "gzip"}))
    assert model.invoke("Go").text == "Hello"


@pytest.mark.parametrize(
    ("pieces", "encoding", "problem"),
    [
        (lambda: [b"data: ", *[b"x" * 2**20] * 17], "identity", "16 MiB"),
        (lambda: [gzip.compress(b"data: " + b"x" * 2**24 + b"\n\n")], "gzip", "16 MiB"),
        (lambda: [b":" + b"x" * 2**20 + b"\n\n"] * 129, "identity", "128 MiB"),
        (lambda: [b"data: " + b"[" * 5000 + b"]" * 5000 + b"\n\n"], "identity", "nested"),
        (lambda: [b'data: "\xff"\n\n'], "identity", "UTF-8"),
        (lambda: [b"not gzip"], "gzip", "decompressed"),
        (lambda: [b""], "gzip, gzip", "other than gzip"),
    ],
)
def test_limits(pieces, encoding, problem):
    with pytest.raises(errors.MalformedResponseError, match=problem):
        mocked(lambda _: streamed(pieces(), **{"content-encoding": encoding})).invoke("Go")


def test_many_small_events_in_one_read_are_not_one_large_event():
    padding = (b":" + b"x" * 2**20 + b"\n\n") * 17
    assert mocked(lambda _: streamed([padding + sse(HELLO)])).invoke("Go").text == "Hello"


JUNK = st.sampled_from([None, True, -1, 2, 1.5, "", "text", "error", [], [1], {}, {"type": []}])
RICH = [
    start(),
    *thinking(0, "Hm", "S"),
    opening(1, type="server_tool_use", id="s", name="web_search", input={}),
    delta(1, "input_json_delta", partial_json='{"query": "q"}'),
    closing(1),
    opening(2, type="web_search_tool_result", tool_use_id="s", content=[]),
    closing(2),
    opening(3, type="text", text="Hi", citations=[{"type": "c", "url": "u"}]),
    delta(3, "citations_delta", citation={"type": "c", "url": "v"}),
    closing(3),
    *tool_use(4, "c", "{}"),
    *end("tool_use", output_tokens=3),
]


def test_web_blocks_that_were_not_asked_for_are_kept():
    for route in QUICK_ROUTES:
        blocks = route(replaying(RICH), "Go").content_blocks
        assert [b["args"] for b in blocks if b["type"] == "server_tool_call"] == [{"query": "q"}]


@given(st.data(), st.sampled_from([None, "v1"]), st.sampled_from(["native", "prompt"]))
def test_mutated_streams_raise_only_our_errors(data, version, tool_mode):
    for _ in range(4):
        events = target = copy.deepcopy(RICH)
        key = data.draw(st.integers(0, len(events) - 1))
        while isinstance(target[key], dict) and target[key] and data.draw(st.integers(0, 5)):
            target = target[key]
            key = data.draw(st.sampled_from(sorted(target)))
        if data.draw(st.integers(0, 3)):
            target[key] = data.draw(JUNK)
        else:
            del target[key]
        model = replaying(events, output_version=version, tool_mode=tool_mode)
        for route in QUICK_ROUTES:
            try:
                with quietly():
                    reply = route(model, "Go")
            except DeepSeekError:
                continue
            assert reply.response_metadata["finish_reason"]


@given(st.lists(st.text(max_size=4), max_size=8), st.booleans())
def test_deltas_that_are_decoded_in_bulk_read_the_same(pieces, as_ascii):
    events = [start(), *thinking(0, "Hm", "S"), *text(1, "a", *pieces), *text(2, *pieces), *end()]
    frames = [
        f"event: x\ndata: {json.dumps(e, ensure_ascii=as_ascii)}\n\n".encode() for e in events
    ]
    together, apart = (
        mocked(lambda _, r=reads: streamed(r)) for reads in ([b"".join(frames)], frames)
    )
    replies = together.invoke("Go"), apart.invoke("Go")
    for reply in replies:
        del reply.response_metadata["seconds"]
    assert replies[0] == replies[1]
