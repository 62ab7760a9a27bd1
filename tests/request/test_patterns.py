"""Patterns reach DeepSeek's parser in a form that it compiles, and are checked in that form."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field, create_model

from langchain_deepseek_messages.errors import SettingsWarning, StructuredOutputError
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import quietly, sent

UNUSABLE = r"\p{Klingon}"


def as_sent(rules):
    (tool,) = sent("Go", [{"name": "a", "input_schema": {"properties": {"a": rules}}}]).body[
        "tools"
    ]
    return tool["input_schema"]["properties"]["a"]


def is_accepted(rules, value):
    emulator = Emulator([Reply(calls=[Call("answer", {"a": value})])])
    model = emulator.chat_model(max_corrections=0)
    schema = {"properties": {"a": rules}}
    try:
        return model.with_structured_output(schema).invoke("Go") == {"a": value}
    except StructuredOutputError:
        return False


@pytest.mark.parametrize(
    ("pattern", "repaired", "good", "bad"),
    [
        (r"^[a-z]+\Z", r"^[a-z]+\z", "abc", "abc\n"),
        (r"^\\Z", r"^\\Z", "\\Z", "Z"),
        (r"^[\w-.]+$", r"^[\w\-.]+$", "a-b.c", "a b"),
        (r"^[\w-\.]+@[\w-]+$", r"^[\w\-\.]+@[\w-]+$", "a.b@c-d", "a@b.c"),
        (r"^[.-\d]$", r"^[.\-\d]$", "-", "/"),
        (r"^[\p{L}-.]$", r"^[\p{L}\-.]$", "é", "1"),
        (r"^[^\0]\012$", r"^[^\x00]\x0a$", "a\n", "\0\n"),
        (r"^[\b]\a\e\cI$", r"^[\x08]\x07\x1b\x09$", "\b\a\x1b\t", "baec"),
        ("^[[:alpha:]_]+$", "^[A-Za-z_]+$", "aZ_", ":]"),
        ("^[+--]$", r"^[+-\-]$", ",", "."),
        (r"^a{,2}$", r"^a{0,2}$", "aa", "aaa"),
        (r"^{{\w+}}$", r"^\{\{\w+}}$", "{{name}}", "name"),
        (r"^[^]*!$", r"^[\s\S]*!$", "a\nb!", "a"),
        (r"^[^][]+$", r"^[^\]\[]+$", "a", "[a]"),
        (r"^\<a\>$", "^<a>$", "<a>", "a"),
        (r"^\，\ud83d\ude00$", "^，😀$", "，😀", "，"),
        (r"^a(?#then b)b$", "^ab$", "ab", "a"),
    ],
)
def test_a_pattern_is_repaired_and_keeps_its_meaning(pattern, repaired, good, bad):
    assert as_sent({"pattern": pattern}) == {"pattern": repaired}
    assert [is_accepted({"pattern": pattern}, value) for value in (good, bad)] == [True, False]

    names = {"patternProperties": {pattern: {}}, "additionalProperties": False}
    assert list(as_sent(names)["patternProperties"]) == [repaired]
    assert [is_accepted(names, {name: 1}) for name in (good, bad)] == [True, False]


@pytest.mark.parametrize(
    "pattern",
    [
        *("[a-z0-9-]", "[^-!]", r"[\x00-9]", r"(?:\+|a)+?", r"\w-\d[-\w][a-z\-\d][\\w-z]"),
        *(r"^\w{1,1000}$", r"(?<!a)(b)\1", r"(?i)\p{Han}{2}"),
    ],
)
def test_a_pattern_that_the_service_takes_keeps_its_bytes(pattern):
    assert as_sent({"pattern": pattern}) == {"pattern": pattern}


@pytest.mark.parametrize(
    "pattern",
    [
        *("[z-a]", "+a", "(", "[]", "\\", UNUSABLE, r"[\ud800-\udfff]", "\ud800", "(?>a)"),
        *(r"(?<a>b)\k<a>", "(?P<a>b)(?P=a)", "^.{1,65535}$", r"^(?!\s).{1,65535}$"),
        *("[a-z&&[^b]]", "[[:^alpha:]]"),
    ],
    ids=ascii,
)
def test_any_other_pattern_is_left_out_and_not_checked(pattern):
    rules = {"type": "string", "pattern": pattern}
    with pytest.warns(SettingsWarning, match="#/properties/a/pattern"):
        assert as_sent(rules) == {"type": "string"}
    with quietly():
        assert [is_accepted(rules, value) for value in ("", 1)] == [True, False]


@pytest.mark.parametrize(
    ("rules", "good", "bad"),
    [
        ({"type": "string", "not": {"pattern": UNUSABLE}}, "a", 1),
        ({"type": "string", "if": {"pattern": UNUSABLE}, "then": False}, "a", 1),
        ({"oneOf": [{"type": "string", "pattern": p} for p in (UNUSABLE, r"\d")]}, "1", 1),
        (
            {"type": "string", "not": {"$ref": "#/properties/a/x"}, "x": {"pattern": UNUSABLE}},
            "a",
            1,
        ),
        (
            {"patternProperties": {UNUSABLE: {}, "b": False}, "additionalProperties": False},
            {"a": 1},
            {"b": 1},
        ),
        ({"pattern": UNUSABLE, "not": {"const": "b"}}, "a", "b"),
    ],
)
def test_a_pattern_that_is_left_out_makes_no_rule_stricter(rules, good, bad):
    with quietly():
        assert [is_accepted(rules, value) for value in (good, bad)] == [True, False]


@pytest.mark.parametrize("pattern", [r"^(\w+\s?)*$", r"^(?!_)(\w+\s?)*$", r"^(\w+\s?)*\1$"])
def test_nested_repeats_do_not_hang(pattern):
    assert not is_accepted({"pattern": pattern}, "Wireless Bluetooth Headphones With A Case!")
    assert is_accepted({"pattern": pattern}, "Wireless Bluetooth Headphones 22")


@pytest.mark.parametrize("form", ["{}", "[{}]", "[^{}]", "(?=.){}", "[{}-]"])
@pytest.mark.parametrize("shorthand", [r"\w", r"\W", r"\d", r"\D", r"\s", r"\S"])
def test_a_shorthand_is_javascripts_in_a_schema_and_pydantics_in_a_class(shorthand, form):
    pattern = f"^{form.format(shorthand)}$"
    model = create_model(
        "Check", __config__={"regex_engine": "python-re"}, a=(str, Field(pattern=pattern))
    )
    texts = "aZ_09/:@[^`{ \u3000é张\u0661，😀-"
    calls = Reply(calls=[Call("Check", {"a": text}) for text in texts])
    in_javascript = re.UNICODE if shorthand in (r"\s", r"\S") else re.ASCII
    for tool, flags in (model, re.UNICODE), (model.model_json_schema(), in_javascript):
        with quietly():
            bound = Emulator([calls]).chat_model(max_corrections=0).bind_tools([tool], strict=True)
            passed = [call["args"]["a"] for call in bound.invoke("Go").tool_calls]
        assert passed == [text for text in texts if re.match(pattern, text, flags)]


def test_a_lookahead_takes_a_long_text():
    assert is_accepted({"pattern": r"^(?!\s*$)[^<]+$"}, "word " * 20_000)


PARTS = [
    *"ab--^$.*+?|()[[]]{},:&<é",
    *(f"\\{character}" for character in "wWdsbAZz01-.]<aehkc_é"),
    *("[^", "(?:", "(?=a)", "(?<=a)", "(?<n>a)", "(?P=n)", r"\k<n>", "(?i)", "(?#c)", "(?>"),
    *("{2}", "{,2}", r"\ud83d", r"\ude00", r"\u{e9}", r"\p{L}", r"\cA", "[:alpha:]"),
]


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.sampled_from(PARTS), max_size=5).map("".join), min_size=20, max_size=20)
)
def test_no_pattern_gets_a_request_refused_or_breaks_the_validator(patterns):
    with quietly():
        assert is_accepted({"allOf": [{"pattern": pattern} for pattern in patterns]}, 1)
