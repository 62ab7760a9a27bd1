import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import merge_message_runs

from langchain_deepseek_messages.errors import (
    EmptyResponseError,
    ReplyWarning,
    ServerError,
    StreamClosedError,
)
from langchain_deepseek_messages.testing import Call, Emulator, OutputLimit, Reply
from tests.support import (
    QUICK_ROUTES,
    add_up,
    closing,
    delta,
    end,
    get_weather,
    mocked,
    opening,
    quietly,
    replaying,
    sse,
    start,
    streamed,
    tool_use,
)

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=8,
)
ARGUMENTS = st.dictionaries(st.text(max_size=8), VALUES, max_size=4)
TRICKY = '{"path": "/a \\"b\\" \\\\ \\u00e9 }]", "n": [1.5e3, {"k": null}], "ok": true}'


@given(st.lists(ARGUMENTS, min_size=1, max_size=3), st.randoms(), st.sampled_from([None, "v1"]))
def test_parallel_calls_assemble_under_any_split_and_interleaving(calls, random, version):
    unsent = {index: json.dumps(arguments) for index, arguments in enumerate(calls)}
    events = [start(), *(tool_use(index, f"c{index}")[0] for index in unsent)]
    while unsent:
        index, size = random.choice(list(unsent)), random.randint(1, 9)
        events.append(delta(index, "input_json_delta", partial_json=unsent[index][:size]))
        unsent[index] = unsent[index][size:]
        if not unsent[index]:
            del unsent[index]
            events.append(closing(index))
    model = replaying([*events, *end("tool_use")], output_version=version)

    for route in QUICK_ROUTES:
        assert [call["args"] for call in route(model, "Go").tool_calls] == calls


def test_no_prefix_of_the_arguments_can_run(output_version):
    for length in range(len(TRICKY)):
        events = [start(), *tool_use(0, "c", TRICKY[:length]), *end("max_tokens")]
        for route in QUICK_ROUTES:
            with pytest.warns(ReplyWarning, match="will not run"):
                reply = route(replaying(events, output_version=output_version), "Go")
            assert reply.tool_calls == [], (length, route)
            assert len(reply.invalid_tool_calls) == 1


def test_every_cut_point_of_the_models_output_gives_the_whole_call_or_none():
    arguments = {"city": 'Rio "de"', "days": [1, 2]}
    reply, whole = Reply(calls=[Call("get_weather", arguments)]), 0
    for characters in range(1, 260):
        model = Emulator(lambda _, n=characters: OutputLimit(reply, n)).chat_model()
        for route in QUICK_ROUTES:
            calls = []
            with quietly(), suppress(EmptyResponseError):  # it was cut before the call began
                calls = route(model.bind_tools([get_weather]), "Go").tool_calls
            assert [call["args"] for call in calls] in ([], [arguments]), characters
            whole += len(calls)
    assert whole


@pytest.mark.parametrize(
    "arguments",
    ["[1]", "null", '{"a": NaN}', '{"a": "raw\nline"}', '{"a": 1}}', "{'a': 1}", " ",
     '{"a":' * 101 + "1" + "}" * 101],
)  # fmt: skip
def test_malformed_arguments_never_run(arguments, output_version):
    emulator = Emulator(lambda _: Reply(calls=[Call("get_weather", arguments)]))
    model = emulator.chat_model(output_version=output_version).bind_tools([get_weather])
    for route in QUICK_ROUTES:
        with pytest.warns(ReplyWarning, match="not a JSON object"):
            reply = route(model, "Go")
        assert (reply.tool_calls, len(reply.invalid_tool_calls)) == ([], 1)


def test_merging_messages_does_not_revive_a_streamed_cut_call():
    model = replaying([start(), *tool_use(0, "c", '{"city": "Os'), *end("max_tokens")])
    with quietly():
        reply = add_up(list(model.stream("Go")))
    assert merge_message_runs([reply, ("ai", "More.")])[0].tool_calls == []


def test_only_an_empty_call_that_the_model_moved_on_from_counts_as_whole():
    both_open = [tool_use(1, "b")[0], tool_use(2, "c")[0], closing(1), closing(2)]
    with quietly():
        reply = replaying([start(), *tool_use(0, "a"), *both_open, *end("max_tokens")]).invoke("Go")
    assert [call["id"] for call in reply.tool_calls] == ["a"]


def test_chunks_before_a_broken_stream_hold_no_runnable_call():
    chunks = []
    with pytest.raises(StreamClosedError):
        chunks.extend(replaying([start(), *tool_use(0, "c", '{"city": "Os')[:-1]]).stream("Go"))
    assert add_up(chunks).tool_calls == []
    assert len(add_up(chunks).invalid_tool_calls) == 1


@pytest.mark.parametrize("sent_events", range(2, 9))
def test_a_stream_that_breaks_anywhere_leaves_a_call_whole_or_invalid(sent_events):
    """In one read, so that the last fragments are still being held when the error comes."""
    call = tool_use(0, "c", '{"city": "', "O", "s", "lo", '"}')
    events = [*[start(), *call][:sent_events], {"type": "error", "error": {"message": "Lost"}}]
    chunks = []
    with pytest.raises(ServerError):
        chunks.extend(mocked(lambda _: streamed([sse(events)])).stream("Go"))
    runnable = [made["args"] for made in add_up(chunks).tool_calls]
    assert runnable == ([{"city": "Oslo"}] if sent_events >= 7 else [])


def test_arguments_that_arrive_whole_in_the_opening_event():
    whole = opening(0, type="tool_use", id="c", name="get_weather", input={"city": "Oslo"})
    model = replaying([start(), whole, closing(0), *end("tool_use")])
    for route in QUICK_ROUTES:
        assert route(model, "Go").tool_calls[0]["args"] == {"city": "Oslo"}


def test_arguments_stream_while_the_call_is_still_arriving():
    events = [start(), *tool_use(0, "c", '{"city": "', *["long"] * 200, '"}'), *end("tool_use")]
    unread = iter([sse([event]) for event in events])
    received = ""
    for chunk in mocked(lambda _: streamed(unread)).stream("Go"):
        received += "".join(part["args"] for part in chunk.tool_call_chunks)
        if len(received) > 100:
            break
    assert len(list(unread)) > 150


def test_the_calls_of_a_refused_reply_do_not_run(route):
    refused = Reply(calls=[Call("get_weather", {"city": "Oslo"})], refusal="")
    with pytest.warns(ReplyWarning, match="refused"):
        reply = route(Emulator([refused]).chat_model().bind_tools([get_weather]), "Go")
    assert (reply.tool_calls, len(reply.invalid_tool_calls)) == ([], 1)


def test_a_huge_argument_streams_in_few_chunks():
    fragments = ['{"city": "', *["x" * 64] * 20_000, '"}']
    chunks = list(
        replaying([start(), *tool_use(0, "c", *fragments), *end("tool_use")]).stream("Go")
    )
    assert len(chunks) < 1500
    assert (chunks[0] + chunks[1:]).tool_calls[0]["args"] == {"city": "x" * 1_280_000}
