import asyncio
from typing import Annotated, TypedDict

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel, RootModel

from langchain_deepseek_messages import DeepSeekError, errors
from langchain_deepseek_messages.testing import Call, Emulator, OutputLimit, Reply, Status
from tests.support import add_up, get_time, replaying, start, tool_use

ANSWER = {"title": "Rain", "body": "It rains. " * 40}


class Note(BaseModel):
    title: str
    body: str


class NoteDict(TypedDict):
    title: str
    body: str


SCHEMAS = {
    "pydantic": (Note, Note(**ANSWER)),
    "typed dict": (NoteDict, ANSWER),
    "json schema": (Note.model_json_schema(), ANSWER),
    "untitled": ({"type": "object", "required": ["title", "body"]}, ANSWER),
    "openai": ({"name": "Note", "schema": Note.model_json_schema()}, ANSWER),
    "anthropic": ({"type": "json_schema", "schema": Note.model_json_schema()}, ANSWER),
    "json object": ({"type": "json_object"}, ANSWER),
    "tool": ({"name": "Note", "input_schema": Note.model_json_schema()}, ANSWER),
}


async def _collect(runnable):
    return [item async for item in runnable.astream("Go")]


RUNS = {
    "invoke": lambda runnable: [runnable.invoke("Go")],
    "ainvoke": lambda runnable: [asyncio.run(runnable.ainvoke("Go"))],
    "stream": lambda runnable: list(runnable.stream("Go")),
    "astream": lambda runnable: asyncio.run(_collect(runnable)),
}


@pytest.fixture(params=RUNS)
def run(request):
    return RUNS[request.param]


def answering(arguments):
    return Emulator(lambda request: Reply(calls=[Call(request.tool_names[0], arguments)]))


@pytest.mark.parametrize("method", ["function_calling", "json_mode", "json_schema"])
@pytest.mark.parametrize(("schema", "expected"), SCHEMAS.values(), ids=SCHEMAS)
def test_every_schema_and_method(schema, expected, method, run):
    emulator = answering(ANSWER)
    runnable = emulator.chat_model().with_structured_output(schema, method=method, strict=True)
    assert run(runnable)[-1] == expected
    assert [request.forced for request in emulator.requests] == [True]


@pytest.mark.parametrize("schema", [Note, NoteDict])
def test_partial_objects_stream(schema):
    partials = [
        dict(p) for p in answering(ANSWER).chat_model().with_structured_output(schema).stream("Go")
    ]
    lengths = [len(partial.get("body", "")) for partial in partials]
    assert len(set(lengths)) > 3
    assert lengths == sorted(lengths)
    assert partials[-1] == ANSWER


@pytest.mark.parametrize("way", ["stream", "astream"])
@pytest.mark.parametrize("schema", [Note, NoteDict, Note.model_json_schema()])
def test_partial_objects_stream_beside_the_raw_chunks(schema, way):
    model = answering(ANSWER).chat_model()
    outputs = RUNS[way](model.with_structured_output(schema, include_raw=True))
    lengths = [len(dict(each["parsed"]).get("body", "")) for each in outputs if "parsed" in each]
    assert len(set(lengths)) > 3
    assert lengths == sorted(lengths)
    assert dict(add_up(outputs)["parsed"]) == ANSWER


def test_include_raw(run):
    output = add_up(
        run(answering(ANSWER).chat_model().with_structured_output(Note, include_raw=True))
    )
    assert (output["parsed"], output["parsing_error"]) == (Note(**ANSWER), None)
    assert output["raw"].tool_calls[0]["args"] == ANSWER


WHOLE = Reply(calls=[Call("Note", ANSWER)])


@pytest.mark.parametrize("schema", [Note, Note.model_json_schema()])
@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("Prose.", "TOOL_CHOICE"),
        (OutputLimit(WHOLE, -100), "TOOL_CHOICE"),
        (Reply(calls=[Call("Note", {"title": "Rain"})]), "TOOL_CHOICE"),
        (Reply(refusal=""), "CONTENT_REFUSED"),
        (Reply(calls=WHOLE.calls, refusal=""), "CONTENT_REFUSED"),
    ],
    ids=["missing", "cut", "invalid", "refused", "refused afterwards"],
)
def test_a_bad_answer_is_an_error_or_a_parsing_error(schema, line, code, run):
    model = Emulator(lambda request: line).chat_model()
    with pytest.raises(DeepSeekError) as caught:
        run(model.with_structured_output(schema))
    output = add_up(run(model.with_structured_output(schema, include_raw=True)))

    assert caught.value.code == output["parsing_error"].code == code
    assert output["parsed"] is None
    assert output["raw"].id


def test_include_raw_still_raises_when_there_is_no_reply(run):
    with pytest.raises(errors.AuthenticationError):
        run(Emulator([Status(401)]).chat_model().with_structured_output(Note, include_raw=True))


def test_a_long_raw_stream_comes_in_few_pieces_and_whole_even_if_it_breaks():
    fragments = ['{"body": "', *["x" * 64] * 2000, '"}']
    model = replaying([start(), *tool_use(0, "a", *fragments, name="Note")])
    outputs = []
    with pytest.raises(errors.StreamClosedError):
        outputs.extend(model.with_structured_output(Note, include_raw=True).stream("Go"))
    assert len(outputs) < 200
    assert add_up(outputs)["raw"].tool_calls[0]["args"]["body"] == "x" * 128_000


def test_json_mode_with_no_schema_takes_any_object(run):
    for value in {"any": [1]}, {}:
        assert (
            run(answering(value).chat_model().with_structured_output(method="json_mode"))[-1]
            == value
        )


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}},
        {"anyOf": [{"type": "array"}, {"type": "null"}]},
        {"enum": [[1, 2]]},
        RootModel[list[int]],
    ],
)
def test_a_schema_that_is_no_object(schema, run):
    *_, value = run(answering({"value": [1, 2]}).chat_model().with_structured_output(schema))
    assert value == ([1, 2] if isinstance(schema, dict) else schema([1, 2]))


def test_optional_typed_dict_fields_may_be_null():
    class Joke(TypedDict):
        setup: str | None
        punchline: Annotated[str | None, None, "The ending."]

    value = {"setup": None, "punchline": None}
    assert answering(value).chat_model().with_structured_output(Joke).invoke("Go") == value


def test_in_a_chain():
    structured = answering(ANSWER).chat_model().with_structured_output(Note)
    chain = ChatPromptTemplate([("user", "{topic}")]) | structured | (lambda note: note.body)
    assert (
        list(chain.stream({"topic": "Rain"}))
        == chain.batch([{"topic": "Rain"}])
        == [ANSWER["body"]]
    )
    assert structured.get_input_jsonschema()


def test_a_call_to_an_extra_tool_is_no_answer():
    model = Emulator([Reply(calls=[Call("get_time")])]).chat_model()
    with pytest.raises(OutputParserException, match="another tool"):
        model.with_structured_output(Note, tools=[get_time]).invoke("Go")


@pytest.mark.parametrize("arguments", [{}, {"schema": Note, "method": "magic"}])
def test_bad_arguments(arguments):
    with pytest.raises(errors.InvalidRequestError, match="method"):
        Emulator([]).chat_model().with_structured_output(**arguments)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, 2.0, True),
        ({"type": ["string", "null"]}, None, 1),
        ({"enum": [1, "a"]}, 1, True),
        ({"const": None}, None, 0),
        ({"pattern": "^a"}, "ab", "ba"),
        ({"exclusiveMinimum": 0, "maximum": 5}, 5, 0),
        ({"maxLength": 2}, "天气", "abc"),
        ({"items": {"type": "string"}, "minItems": 1}, ["a"], ["a", 1]),
        ({"prefixItems": [{"type": "string"}], "items": False}, ["a"], ["a", "b"]),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, None, 1),
        ({"oneOf": [{"minimum": 0}, {"minimum": 5}]}, 1, 6),
        ({"allOf": [{"minimum": 0}, {"not": {"const": 3}}]}, 1, 3),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"x1": 1}, {"y": 1}),
        ({"$ref": "#"}, {"field": {}}, {"field": 1}),
    ],
)
def test_json_schema_is_enforced(schema, good, bad):
    def answer(value):
        model = answering({"field": value}).chat_model()
        return model.with_structured_output({"properties": {"field": schema}}).invoke("Go")

    assert answer(good) == {"field": good}
    with pytest.raises(errors.StructuredOutputError, match=r"\$\.field"):
        answer(bad)
