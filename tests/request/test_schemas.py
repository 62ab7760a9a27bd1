"""Every schema reaches the model whole, in a form that DeepSeek's parser accepts."""

import copy
import json
from typing import Annotated, NotRequired, Required

import pytest
from langchain_core.tools import StructuredTool, Tool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from mcp.types import Tool as McpTool
from pydantic import BaseModel, Field, create_model
from typing_extensions import ReadOnly, TypedDict

from langchain_deepseek_messages.errors import InvalidRequestError, SettingsWarning
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import sent

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def schema_of(given):
    return sent(["Go"], tools=[given]).body["tools"][0]["input_schema"]


def answer(schema, arguments):
    emulator = Emulator(lambda request: Reply(calls=[Call(request.tool_names[0], arguments)]))
    return emulator.chat_model().with_structured_output(schema).invoke("Go")


@pytest.mark.parametrize(
    "given",
    [
        {"name": "a", "inputSchema": CITY, "outputSchema": {"type": "object"}, "title": "A"},
        McpTool(name="a", input_schema=CITY),
        {"toolSpec": {"name": "a", "inputSchema": {"json": CITY}}},
        {"name": "a", **CITY},
        {"name": "a", "type": "object", "parameters": CITY},
        {"name": "a", "type": "object", "inputSchema": CITY},
        {"title": "a", "input_schema": CITY},
        {"type": "function", "function": {"name": "a"}, "parameters": CITY},
    ],
)
def test_other_spellings_keep_their_parameters(given):
    assert schema_of(given) == CITY
    assert answer(given, {"city": "Oslo"}) == {"city": "Oslo"}
    with pytest.raises(ValueError, match='"city" is a required'):
        answer(given, {})


@pytest.mark.parametrize("key", ["schema", "args_schema", "parametersJsonSchema"])
def test_a_schema_under_an_unknown_key_is_an_error(key):
    with pytest.raises(InvalidRequestError, match=key):
        schema_of({"name": "a", key: CITY})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"args": CITY["properties"]}, "under 'args'"),
        ({"parameter_definitions": {"city": {"type": "str"}}}, "under 'parameter_definitions'"),
        ({"schema": json.dumps(CITY)}, "under 'schema'"),
        ({"parameters": CITY["properties"]}, "no 'properties', and 'city'"),
        ({"inputSchema": {"jsonSchema": CITY}}, "no 'properties', and 'jsonSchema'"),
    ],
)
def test_misplaced_parameters_are_an_error(fields, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        schema_of({"name": "a", **fields})


def test_a_tool_may_have_no_parameters():
    notes = {"cache_control": {"type": "ephemeral"}, "metadata": {"a": INTEGER}, "returns": CITY}
    assert schema_of({"name": "a", **notes}) == {"type": "object", "properties": {}}
    schema = {"type": "object", "title": "List", "propertyNames": {"type": "string"}, "x-a": CITY}
    assert schema_of({"name": "a", "parameters": schema}) == {**schema, "properties": {}}


class Node(BaseModel):
    """A node."""

    name: str
    children: list["Node"] = []


def plant(root: Node) -> str:
    """Plant a tree."""


@pytest.mark.parametrize("given", [Node, plant, tool(plant)])
def test_a_class_that_contains_itself_keeps_its_references(given):
    node = schema_of(given)["$defs"]["Node"]
    assert node["properties"]["children"]["items"] == {"$ref": "#/$defs/Node"}


def test_shared_children_do_not_blow_up():
    level = create_model("Level0", name=(str, ...))
    for depth in range(1, 15):
        level = create_model(f"Level{depth}", left=(level, ...), right=(level, ...))
    assert len(json.dumps(schema_of(level))) < 4000


class Place(BaseModel):
    title: str = Field(description="Its name.")


class Trip(BaseModel):
    """A trip."""

    start: Place = Field(description="Where from.")
    stops: list[Place] | None = None


def book(trip: Trip, seats: int = 1) -> str:
    """Book a trip.

    Args:
        trip: The trip.
        seats: How many.
    """


@pytest.mark.parametrize(
    "given",
    [
        Trip,
        book,
        tool(book),
        Tool("old", print, "Takes one string."),
        StructuredTool(name="a", description="A.", args_schema=Trip.model_json_schema()),
    ],
)
def test_a_schema_that_langchain_converts_well_keeps_its_bytes(given):
    function = convert_to_openai_tool(given)["function"]
    (declared,) = sent(["Go"], tools=[given]).body["tools"]
    assert json.dumps(list(declared.values())) == json.dumps(list(function.values()))


def test_typed_dicts_of_every_kind():
    class Inner(TypedDict, total=False):
        size: Required[ReadOnly[int]]
        note: NotRequired[str]

    class Outer(TypedDict):
        items: list[Annotated[Inner, "One item."]]
        parent: NotRequired["Outer | None"]

    value = {"items": [{"size": 1}], "parent": {"items": [], "parent": None}}
    assert answer(Outer, value) == value
    assert schema_of(Outer)["properties"]["items"]["items"]["description"] == "One item."
    with pytest.raises(ValueError, match=r"parent\.items\.0\.size"):
        answer(Outer, {"items": [], "parent": {"items": [{}]}})


INTEGER = {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"items": {"anyOf": [INTEGER, {"$ref": "#"}]}, "type": "array"},
            [1, [[2]]],
            [{"value": []}],
        ),
        ({"prefixItems": [INTEGER], "items": {"$ref": "#/prefixItems/0"}}, [1, 2], [1, "a"]),
        ({"items": [INTEGER, {"$ref": "#/items/0"}]}, [1, 2], [1, "a"]),
        ({"items": {"$ref": "#n"}, "$defs": {"a": {"$anchor": "n", **INTEGER}}}, [1], ["a"]),
        ({"items": {"$ref": "#n"}, "definitions": {"a": {"$id": "#n", **INTEGER}}}, [1], ["a"]),
        (
            {"items": {"$ref": "#/x/a~1b"}, "x": {"a/b": {"$ref": "#/x/c"}, "c": INTEGER}},
            [1],
            ["a"],
        ),
        (
            {
                "$id": "https://a.example/a",
                "items": {"$ref": "b"},
                "$defs": {"b": {"$id": "b", **INTEGER}},
            },
            [1],
            ["a"],
        ),
    ],
)
def test_a_local_reference_keeps_its_meaning(schema, good, bad):
    original = copy.deepcopy(schema)
    assert answer(schema, {"value": good}) == good
    with pytest.raises(ValueError, match="does not match"):
        answer(schema, {"value": bad})
    assert schema == original


def test_a_root_that_may_be_null():
    assert answer({**CITY, "type": ["object", "null"]}, {"city": "Oslo"}) == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("given", "repaired"),
    [
        ({"type": "any", "description": "Any."}, {"description": "Any."}),
        ({"type": "int"}, INTEGER),
        ("string", {"type": "string"}),
        ("The city.", {"description": "The city."}),
        (5, {}),
        ({"maximum": float("inf"), "$id": "no uri"}, {}),
        ({"dependentRequired": {"a": "b"}}, {"dependentRequired": {"a": ["b"]}}),
        ({"dependencies": {"a": {"type": "any"}}}, {"dependencies": {"a": {}}}),
        ({"enum": "a", "minimum": "1", "anyOf": [], "pattern": "(", "properties": []}, {}),
        ({"patternProperties": {"(": {}}, "title": 5}, {"patternProperties": {}}),
    ],
)
def test_an_invalid_property_is_repaired_with_a_warning(given, repaired):
    with pytest.warns(SettingsWarning, match="'search'.*#/properties/a"):
        schema = schema_of({"name": "search", "parameters": {"properties": {"a": given}}})
    assert schema["properties"] == {"a": repaired}


def test_a_valid_keyword_is_not_repaired():
    rules = {"dependencies": {"a": ["b"], "b": CITY}, "dependentRequired": {"a": ["b"]}}
    schema = {"type": "object", "properties": {"a": rules}}
    assert schema_of({"name": "a", "parameters": schema}) == schema


def test_a_circular_dict_is_a_clear_error():
    schema = {"type": "object", "properties": {}}
    schema["properties"] |= {"left": schema, "right": schema}
    for use in lambda: schema_of({"name": "a", "parameters": schema}), lambda: answer(schema, {}):
        with pytest.raises(InvalidRequestError, match="circular"):
            use()
