"""Our verdict on an answer, against plain `jsonschema` on the caller's own schema."""

import datetime
import socket

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from pydantic import BaseModel, ConfigDict, Field, create_model, field_validator

from langchain_deepseek_messages.errors import ReplyWarning, StructuredOutputError, ToolChoiceError
from langchain_deepseek_messages.testing import Call, Emulator, Reply

FIRST = "#/properties/a/prefixItems/0"
KEYS = st.sampled_from("abc")
SCALARS = (
    st.none() | st.booleans() | st.integers(-2, 6) | st.sampled_from([1.0, 2.5, "", "a", "bb"])
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6
)
TYPES = st.sampled_from(["array", "boolean", "integer", "null", "number", "object", "string"])
RULES = {
    "type": TYPES,
    "enum": st.lists(VALUES, max_size=3),
    "minimum": st.integers(0, 3),
    "multipleOf": st.integers(1, 3),
    "maxLength": st.integers(0, 1),
    "pattern": st.just("^a"),
    "uniqueItems": st.booleans(),
    "required": st.lists(KEYS, max_size=1),
}


def _some_of(rules):
    names = st.lists(st.sampled_from(sorted(rules)), max_size=3, unique=True)
    return names.flatmap(
        lambda chosen: st.fixed_dictionaries({name: rules[name] for name in chosen})
    )


def _with_subschemas(inner):
    deeper = inner | st.sampled_from([{"$ref": "#"}, {"$ref": "#/$defs/shared"}])
    return _some_of(
        RULES
        | dict.fromkeys(["not", "if", "then", "else"], inner)
        | dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(inner, min_size=1, max_size=2))
        | dict.fromkeys(["items", "contains", "additionalProperties"], deeper)
        | {"properties": st.dictionaries(KEYS, deeper)}
    )


SCHEMAS = st.recursive(_some_of(RULES), _with_subschemas, max_leaves=5)


def ask(schema, *answers, **settings):
    emulator = Emulator(lambda r: Reply(calls=[Call(r.tool_names[0], each) for each in answers]))
    structured = emulator.chat_model(max_corrections=0, **settings).with_structured_output(schema)
    return structured.invoke("Go")


@settings(max_examples=400)
@given(SCHEMAS, _some_of(RULES), TYPES, VALUES, st.booleans())
def test_we_agree_with_jsonschema(rules, shared, kind, value, at_root):
    schema = {**rules, "type": kind} if at_root else {"type": "array", "items": rules}
    schema["$defs"], value = {"shared": shared}, value if at_root else [value]
    emulator = Emulator(["No."])
    with pytest.raises(ToolChoiceError, match="made none"):
        emulator.chat_model().with_structured_output(schema).invoke("Go")
    is_wrapped = "value" in emulator.requests[0].body["tools"][0]["input_schema"]["properties"]
    if not (is_wrapped or isinstance(value, dict)):
        return  # no call can have such arguments
    try:
        accepted = ask(schema, {"value": value} if is_wrapped else value) == value
    except StructuredOutputError:
        accepted = False
    assert accepted == jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("rules", "good", "bad"),
    [
        ({"not": {"multipleOf": 2}}, 3, 4),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 0.01}, 0.07, 1e-7),
        ({"uniqueItems": True}, [1, True, [1], [True]], [{"a": 1}, {"a": 1.0}]),
        ({"if": {"minimum": 5}, "then": {"multipleOf": 5}}, 3, 6),
        ({"type": "integer", "nullable": True}, None, "a"),
        ({"enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [{"$ref": "#"}], "nullable": True}, {"a": None}, {"a": 1}),
        (
            {"nullable": True, "prefixItems": [{"type": "integer"}], "items": {"$ref": FIRST}},
            [1, 2],
            [1, None],
        ),
        ({"format": "email", "dependencies": {"a": ["b"]}}, "a", {"a": 1}),
        ({"pattern": "^[a-z]+$"}, "abc", "abc\n"),
        ({"pattern": r"^\d\-\d$"}, "1-2", "\u0661-\u0662"),
        ({"pattern": r"^[\p{L}\']+$"}, "d'été", "p{L}"),
        ({"pattern": r"^\\.$"}, "\\😀", "😀"),
        ({"pattern": r"^[\w\-.]+$"}, "a-b.c", "é"),
        ({"propertyNames": {"pattern": r"^\d$"}}, {"1": 1}, {"1\n": 1}),
        ({"pattern": "(?i)^(?P<word>yes)$"}, "YES", "no"),
        ({"pattern": r"\p{Han}"}, "汉", "abc"),
        ({"type": "string", "oneOf": [{"pattern": r"\p{Han}"}, {"pattern": r"\d"}]}, "1", 1),
        ({"type": "string", "oneOf": [{"pattern": r"\p{Han}"}, {"pattern": r"\pN"}]}, "汉", 1),
        ({"type": "string", "not": {"pattern": r"\p{Han}"}}, "a", 1),
        ({"oneOf": [{"pattern": r"^\p{L}+$"}, {"pattern": r"^\d+$"}]}, "12", "a1"),
        ({"patternProperties": {r"^\p{Lu}": {"type": "null"}}}, {"É": None, "é": 1}, {"É": 1}),
        ({"patternProperties": {r"^\d$": {}}, "additionalProperties": False}, {"1": 1}, {"1\n": 1}),
    ],
)
def test_keywords(rules, good, bad):
    schema = {"properties": {"a": rules}}
    assert ask(schema, {"a": good}) == {"a": good}
    with pytest.raises(StructuredOutputError):
        ask(schema, {"a": bad})


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ([{"b": "x"}], r'\$\.a\[0\]\.b: "x" is not of type "integer"'),
        (["x" * 5000], r'\$\.a\[0\]: "x{100,200} … x+" is not valid under any'),
    ],
)
def test_the_reason_names_the_fault_in_the_branch_that_was_meant(value, reason):
    item = {"type": "object", "properties": {"b": {"type": "integer"}}}
    schema = {"properties": {"a": {"items": {"anyOf": [{"type": "null"}, item]}}}}
    with pytest.raises(StructuredOutputError, match=reason):
        ask(schema, {"a": value})


def tagged(tag, **fields):
    return {"type": "object", "properties": {"tag": {"const": tag}, **fields}, "required": ["tag"]}


def test_the_reason_follows_the_tag_of_a_union():
    schema = {"properties": {"a": {"oneOf": [tagged("x"), tagged("y", b={"type": "null"})]}}}
    with pytest.raises(StructuredOutputError, match=r"\$\.a\.b: 1 is not"):
        ask(schema, {"a": {"tag": "y", "b": 1}})


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_deep_fault_in_a_union_that_contains_itself_is_found(keyword):
    node = {"$ref": "#/properties/root"}
    schema = {"properties": {"root": {keyword: [tagged(tag, child=node) for tag in "abc"]}}}
    good, bad = {"tag": "a"}, {"tag": "z"}
    for _ in range(40):
        good, bad = {"child": good, "tag": "c"}, {"child": bad, "tag": "c"}
    assert ask(schema, {"root": good}) == {"root": good}
    with pytest.raises(StructuredOutputError, match=r"\$\.root: The schema does not allow"):
        ask(schema, {"root": bad})


def test_a_reference_is_never_fetched(tmp_path):
    (file := tmp_path / "never.json").write_text("false")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for uri in f"http://127.0.0.1:{server.getsockname()[1]}/a", file.as_uri():
            for keyword in "$ref", "$dynamicRef", "$schema":
                assert ask({"properties": {"a": {keyword: uri}}}, {"a": 1}) == {"a": 1}
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("pattern", "engine", "good", "bad"),
    [
        (r"^\w+$", "rust-regex", "张三", "张 三"),
        (r"^\w+$", "rust-regex", "हिन्दी", "a-b"),  # which Python's `re` refuses
        (r"^\d+$", "rust-regex", "\u0661\u0662", "1a"),
        (r"\bé\b", "rust-regex", "é", "été"),
        (r"^(?!_)\w+$", "python-re", "张三", "_a"),
    ],
)
def test_provider_strategy_takes_what_the_class_takes(pattern, engine, good, bad):
    config = ConfigDict(regex_engine=engine)
    user = create_model("User", __config__=config, name=(str, Field(pattern=pattern)))
    emulator = Emulator([Reply(calls=[Call("User", {"name": name})]) for name in (bad, good)])
    agent = create_agent(emulator.chat_model(), response_format=ProviderStrategy(user))
    assert agent.invoke({"messages": "Go"})["structured_response"] == user(name=good)
    assert "does not match" in emulator.requests[1].prompt


class Person(BaseModel):
    name: str = ""
    tags: list[str] = []
    note: str | list[str] = ""


@pytest.mark.parametrize("schema", [Person, Person.model_json_schema()])
@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ({"arguments": {"name": "Ann"}}, {"name": "Ann"}),
        ({"name": "Person", "arguments": {"name": "Ann"}}, {"name": "Ann"}),
        ({"input": '{"name": "Ann"}'}, {"name": "Ann"}),
        ({"Person": {"name": "Ann"}}, {"name": "Ann"}),
        ({"properties": {"name": "Ann"}}, {"name": "Ann"}),
        ({"name": "Person", "arguments": {}}, {}),
        ({"tags": '["a"]', "note": '["a"]'}, {"tags": ["a"], "note": '["a"]'}),
    ],
)
def test_a_near_miss_needs_no_request(schema, arguments, meant):
    assert ask(schema, arguments) == (Person(**meant) if schema is Person else meant)


@pytest.mark.parametrize("arguments", [{"name": "Ann", "input": {"name": "Bo"}}, {"input": "Ann"}])
def test_a_miss_with_no_single_reading_is_invalid(arguments):
    with pytest.raises(StructuredOutputError, match="no field 'input'"):
        ask(Person, arguments)


def test_a_field_that_is_really_called_input_stays():
    schema = {"properties": {"input": {"type": "object"}, "name": {"type": "string"}}}
    assert ask(schema, {"input": {"name": "Ann"}}) == {"input": {"name": "Ann"}}


def test_a_whole_call_with_cut_arguments_is_invalid():
    with pytest.raises(StructuredOutputError, match="no field 'arguments'"):
        ask(Person, {"name": "Person", "arguments": '{"name": "An'})


class Team(BaseModel):
    lead: Person | None = None
    members: list[Person] = []
    free: Person | dict = {}


def test_a_nested_object_is_unwrapped():
    wrapped, ann = {"arguments": {"name": "Ann"}}, Person(name="Ann")
    assert ask(Team, {"lead": wrapped, "members": [wrapped]}) == Team(lead=ann, members=[ann])
    assert ask(Team.model_json_schema(), {"free": wrapped}) == {"free": wrapped}


class OpenPerson(Person, extra="allow"):
    pass


def test_an_open_schema_loses_only_a_bare_wrapper():
    assert ask(OpenPerson, {"arguments": {"name": "Ann"}}) == OpenPerson(name="Ann")
    for right in {"input": "Hi"}, {"input": {"a": 1}}, {"name": "Ann", "input": {"name": "Bo"}}:
        assert ask(OpenPerson.model_json_schema(), right) == right


def test_a_field_may_come_under_its_own_name_instead_of_its_alias():
    class Step(BaseModel, populate_by_name=True):
        input: str = Field(alias="Input")

    class Plan(BaseModel):
        steps: list[Step] = []

    assert ask(Step, {"input": "hello"}).input == "hello"
    assert ask(Plan, {"input": {"steps": [{"input": "hello"}]}}).steps[0].input == "hello"


def test_two_answers_warn():
    with pytest.warns(ReplyWarning, match="2 answers"):
        assert ask(Person, {"name": "Ann"}, {"name": "Bo"}).name == "Ann"


def test_a_strict_class_is_validated_as_json():
    class Event(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date

    assert ask(Event, {"day": "2026-01-02"}).day == datetime.date(2026, 1, 2)


def test_a_validator_that_raises_at_half_a_value_only_delays_the_preview():
    class Named(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def _surname(cls, name):
            return name.split()[1]

    emulator = Emulator([Reply(calls=[Call("Named", {"name": f"{'A' * 300} Lee"})])])
    *_, last = emulator.chat_model().with_structured_output(Named).stream("Go")
    assert last.name == "Lee"
