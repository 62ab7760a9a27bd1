from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_deepseek_messages.promptcompat import (
    Answer,
    Arguments,
    Call,
    InvalidCall,
    Reasoning,
    ReplyParser,
    normalize_request,
    parse_reply,
)

CALL = '<tool_call name="go">{"a":1}</tool_call>'
GO = Call("go", {"a": 1})


def parse(pieces, names=("go",), **options):
    """Return the events, with adjacent pieces joined and without the live arguments."""
    parser = ReplyParser(names, **options)
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish()
    joined = []
    for kind, run in groupby(events, type):
        if kind in (Answer, Reasoning):
            joined.append(kind("".join(event.text for event in run)))
        elif kind is not Arguments:
            joined += run
    return joined


def split(text, random):
    cuts = sorted(random.sample(range(len(text) + 1), random.randint(0, len(text))))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("", []),
        ("  ", [Answer("  ")]),
        ("  a < b [c] <tool_c", [Answer("  a < b [c] <tool_c")]),
        ("\n<think>a<b</think>\n\nHi", [Reasoning("a<b"), Answer("Hi")]),
        (
            "[reasoning_content]</think>[/reasoning_content]Hi",
            [Reasoning("</think>"), Answer("Hi")],
        ),
        (f"<think>{CALL}</thi", [Reasoning(f"{CALL}</thi")]),
        (f"<think>a</think>\n<think>{CALL}</think>No", [Reasoning(f"a{CALL}"), Answer("No")]),
        ("Use <think> tags", [Answer("Use <think> tags")]),
        (f"\n{CALL}\n{CALL}\nDone", [GO, GO, Answer("Done")]),
        (f"Sure. {CALL}", [Answer("Sure. "), GO]),
        ("<tool_call name = 'go' >\n</tool_call>", [Call("go", {})]),
        (
            '<tool_call name=go>{"a":"\\"</tool_call>"}</tool_call>',
            [Call("go", {"a": '"</tool_call>'})],
        ),
        (f"```xml\n{CALL}\n```\n{CALL}", [Answer(f"```xml\n{CALL}\n```\n"), GO]),
        (f"````\n```\n{CALL}", [Answer(f"````\n```\n{CALL}")]),
        (f"- ~~~\n{CALL}", [Answer(f"- ~~~\n{CALL}")]),
        *(
            (f"```\n{margin}```\n{CALL}", [Answer(f"```\n{margin}```\n{CALL}")])
            for margin in ("+", "> ", "    ")
        ),
        (f"> ```\n> ```\n{CALL}", [Answer("> ```\n> ```\n"), GO]),
        (f"1. ```\n    ```\n{CALL}", [Answer("1. ```\n    ```\n"), GO]),
        (f"So {CALL}\n```\n{CALL}", [Answer("So "), GO, Answer(f"\n```\n{CALL}")]),
        ("Use <tool_call> tags", [Answer("Use <tool_call> tags")]),
        (f"Say `{CALL}` or {CALL}", [Answer(f"Say `{CALL}` or "), GO]),
        (f"```a``` {CALL}", [Answer("```a``` "), GO]),
    ],
)
def test_reading(text, events):
    assert parse([text]) == parse(text) == events


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('<tool_call name="rm">{}</tool_call>', "not allowed"),
        ('<tool_call name="go">[1]</tool_call>', "not a JSON object"),
        ('<tool_call name="go">{"a":<1}</tool_call>', "not a JSON object"),
        ('<tool_call>{"name":"go"}</tool_call>', "not a JSON object"),
        ('<tool_call name="\\x">{}</tool_call>', "not a JSON object"),
        ('<tool_call name="go">{"a":1}', "cut off"),
    ],
)
def test_an_invalid_call_leaves_its_sibling(text, problem):
    invalid, sibling = parse(text + CALL)
    assert (type(invalid), sibling) == (InvalidCall, GO)
    assert problem in invalid.error


def test_no_prefix_of_a_call_is_a_call():
    for length in range(len(CALL)):
        message = parse_reply(CALL[:length], ["go"])
        assert message.tool_calls == []
        assert len(message.invalid_tool_calls) == (length >= len("<tool_call name"))


def test_only_possible_markup_is_held_back():
    parser = ReplyParser(["go"])
    assert parser.feed("Hello <to") == [Answer("Hello ")]
    assert "".join(event.text for event in parser.feed("p> ")) == "<top> "
    assert parser.feed('<tool_call name="go">{"a"')[-1] == Arguments("go", '{"a"')


def test_a_template_that_has_opened_the_reasoning():
    message = parse_reply(f"Hm</think>Hi {CALL}", ["go"], starts_in_reasoning=True)
    assert (message.additional_kwargs["reasoning_content"], message.text) == ("Hm", "Hi ")
    assert message.tool_calls == [
        {"type": "tool_call", "id": "call_0", "name": "go", "args": {"a": 1}}
    ]


PIECES = [CALL, "<tool_call name", "</tool_call>", "<think>", "</think>", "[reasoning_content]"]
NOISE = st.lists(st.sampled_from([*PIECES, "```", *'`~\n <>[]"\\={}a天'])).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | NOISE,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NOISE, inner, max_size=3),
    max_leaves=6,
)
CALLS = st.builds(
    Call, st.text(min_size=1) | NOISE.filter(bool), st.dictionaries(NOISE, VALUES, max_size=3)
)


@given(st.lists(CALLS, min_size=1, max_size=3), st.randoms(use_true_random=True))
def test_any_rendered_call_parses_back_under_any_split(calls, random):
    past = [{"function": {"name": call.name, "arguments": call.arguments}} for call in calls]
    turn = {"role": "assistant", "content": "Hi", "reasoning_content": "Hm", "tool_calls": past}
    results = [{"role": "tool", "content": "OK"} for _ in calls]
    prompt = normalize_request({"model": "m", "messages": [turn, *results]}).final_prompt
    said = prompt.split("[turn:assistant]")[1].split("[turn:tool]")[0]

    events = parse(split(said, random), [c.name for c in calls])

    assert events == [Reasoning("Hm"), Answer("Hi\n"), *calls]


@settings(max_examples=500)
@given(NOISE, st.randoms(use_true_random=True))
def test_splitting_never_changes_the_result(text, random):
    assert parse(split(text, random)) == parse(text) == parse([text])
