"""Deltas that arrive together are joined as bytes, which must never change the message."""

import json
from itertools import pairwise
from types import SimpleNamespace

import h11
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.loopback import END_OF_BODY, chunk, head
from langchain_deepseek_messages._http.batched import BatchedReader
from langchain_deepseek_messages.errors import DeepSeekError
from tests.support import (
    ROUTES,
    closing,
    delta,
    end,
    mocked,
    opening,
    quietly,
    start,
    streamed,
    text,
    tool_use,
)

# Text that looks like the stream's own syntax, or that JSON escapes.
TRAPS = ['"', "\\", "\\u", "\n\n", "\r", '"}}\n\nevent: content_block_delta\n', "é", "😀", "", " "]
PIECES = st.lists(st.sampled_from([*TRAPS, "word", "{", '"}}']), max_size=6)


def thought(index, *pieces):
    deltas = [delta(index, "thinking_delta", thinking=piece) for piece in pieces]
    return [opening(index, type="thinking", thinking=""), *deltas, closing(index)]


def call(index, *pieces):
    arguments = json.dumps({"city": "".join(pieces)})
    fragments = [arguments[at : at + 3] for at in range(0, len(arguments), 3)]
    return tool_use(index, f"call_{index}", *fragments)


@st.composite
def streams(draw):
    """The events of a reply, in any JSON style. Some have a ping or a damaged delta among them."""
    kinds = draw(st.lists(st.sampled_from([text, thought, call]), min_size=1, max_size=4))
    blocks = [event for index, kind in enumerate(kinds) for event in kind(index, *draw(PIECES))]
    style = {
        "ensure_ascii": draw(st.booleans()),
        "separators": draw(st.sampled_from([(",", ":"), (", ", ": ")])),
    }
    events = [(event["type"], json.dumps(event, **style)) for event in [start(), *blocks, *end()]]
    damaged = json.dumps(delta(0, "text_delta", text="?"), **style)
    flaws = [damaged.replace("?", flaw) for flaw in ("\\", "\\u00", '"', "\t")]
    extras = [("ping", '{"type": "ping"}'), *(("content_block_delta", flaw) for flaw in flaws)]
    for extra in draw(st.lists(st.sampled_from(extras), max_size=1)):
        events.insert(draw(st.integers(1, len(events) - 1)), extra)
    return events


def frames(events, newline="\n"):
    return [
        f"event: {name}\ndata: {data}\n\n".replace("\n", newline).encode() for name, data in events
    ]


def split(data, draw):
    cuts = sorted(draw(st.sets(st.integers(1, len(data) - 1), max_size=8)))
    return [data[begin:stop] for begin, stop in pairwise([0, *cuts, len(data)])]


def outcome(route, reads):
    try:
        with quietly():
            reply = ROUTES[route](mocked(lambda request: streamed(reads), max_corrections=0), "Go")
    except DeepSeekError as error:
        return error.code
    return reply.content, reply.tool_calls, reply.additional_kwargs, reply.usage_metadata


@settings(max_examples=200)
@given(streams(), st.sampled_from(["invoke", "stream"]), st.data())
def test_any_split_gives_what_the_plain_parser_gives(events, route, data):
    plain = outcome(route, frames(events, "\r\n"))  # which no pattern of ours matches
    assert outcome(route, split(b"".join(frames(events)), data.draw)) == plain


def test_a_reader_gets_each_token_or_what_has_piled_up():
    events = [start(), *text(0, *"abcd"), *end()]
    each = frames((event["type"], json.dumps(event)) for event in events)

    def chunks(reads):
        return [part.text for part in mocked(lambda _: streamed(reads)).stream("Go") if part.text]

    assert chunks(each) == ["a", "b", "c", "d"]
    assert chunks([b"".join(each[:3]), b"".join(each[3:])]) == ["a", "bcd"]


def body_pieces(reads):
    """Return the pieces of the body that h11 finds in these reads, once they are merged."""
    arriving = iter(reads)
    stream = SimpleNamespace(read=lambda *_: next(arriving), get_extra_info=lambda name: None)
    reader, parser = BatchedReader(stream), h11.Connection(h11.CLIENT)
    parser.send(h11.Request(method="GET", target="/", headers=[("host", "here")]))
    pieces = []
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(reader.read(2**16))
        elif isinstance(event, h11.Data):
            pieces.append(bytes(event.data))
    return pieces


@given(streams(), st.sampled_from(["\n", "\r\n"]), st.booleans(), st.data())
def test_merging_http_chunks_keeps_the_body(events, newline, is_rechunked, data):
    body = b"".join(parts := frames(events, newline))
    parts = split(body, data.draw) if is_rechunked else parts
    response = head() + b"".join(map(chunk, parts)) + END_OF_BODY
    assert b"".join(body_pieces(split(response, data.draw))) == body


def test_chunks_are_merged_when_a_read_starts_inside_a_size():
    body = b"".join(map(chunk, frames([("ping", '{"type": "ping"}')] * 50))) + END_OF_BODY
    assert len(body_pieces([head() + body[:1], body[1:]])) == 2
