import copy
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from langchain_core.tools import tool
from pydantic import BaseModel, Field

from langchain_deepseek_messages.errors import InvalidRequestError
from langchain_deepseek_messages.testing import Call, Emulator, ReadLink, Reply, WebSearch
from tests.support import QUICK_ROUTES, get_weather, result, sent

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NAMED = {"name": "get_weather", "description": "Get the weather."}


class Weather(BaseModel):
    """Get the weather."""

    city: str


class WeatherDict(TypedDict):
    """Get the weather."""

    city: str


@pytest.mark.parametrize(
    "given",
    [
        get_weather,
        tool(get_weather),
        Weather,
        WeatherDict,
        {"type": "function", "function": {**NAMED, "parameters": SCHEMA, "strict": True}},
        {"type": "function", **NAMED, "parameters": SCHEMA},
        {"type": "custom", **NAMED, "input_schema": SCHEMA, "cache_control": {}},
        {"title": "get_weather", "description": "Get the weather.", **SCHEMA},
    ],
)
def test_every_kind_of_tool(given):
    (declared,) = sent(["Go"], tools=[given]).body["tools"]
    assert declared.pop("name") in ("get_weather", "Weather", "WeatherDict")
    assert declared == {"description": "Get the weather.", "input_schema": SCHEMA}


class Tree(TypedDict):
    _id: Annotated[int, ..., "The id."]
    kind: Literal["oak", "elm"]
    note: Annotated[str, None, "A note."]
    height: NotRequired[Annotated[int, Field(gt=0)]]
    place: Annotated[WeatherDict | None, "Where."]
    children: "NotRequired[list[Tree]]"


def test_a_typed_dict_keeps_its_meaning():
    schema = sent(["Go"], tools=[Tree]).body["tools"][0]["input_schema"]
    fields = schema["properties"]
    assert schema["required"] == ["_id", "kind", "place"]
    assert fields["_id"] == {"type": "integer", "description": "The id."}
    assert fields["note"]["anyOf"] == [{"type": "string"}, {"type": "null"}]
    assert fields["height"]["exclusiveMinimum"] == 0
    assert fields["place"]["anyOf"][0] == {"$ref": "#/$defs/WeatherDict"}
    assert fields["children"]["items"] == {"$ref": "#/$defs/Tree"}
    assert schema["$defs"]["Tree"]["required"] == schema["required"]


def test_tools_can_come_with_the_call_or_in_model_kwargs():
    emulator = Emulator(["One", "Two"])
    emulator.chat_model().invoke("Go", tools=[get_weather, get_weather], strict=True)
    emulator.chat_model(model_kwargs={"tools": [{**NAMED, "parameters": SCHEMA}]}).invoke("Go")
    assert [request.tool_names for request in emulator.requests] == [["get_weather"]] * 2


def test_aliases_are_distinct_stable_and_restored():
    names = ["a.b", "a_b", "a b", "天气", "地图", "x" * 129, "x" * 130]
    aliases = sent(["Go"], tools=[{"name": name} for name in names]).tool_names
    names.append(aliases[0])  # a tool that is named like another's alias
    tools = [{"name": name} for name in names]
    emulator = Emulator(lambda request: Reply(calls=[Call(name) for name in request.tool_names]))
    model = emulator.chat_model()

    for route in QUICK_ROUTES:
        reply = route(model.bind_tools(tools), "Go")
        assert [call["name"] for call in reply.tool_calls] == names
    history = ["Go", reply, *(result(call["id"]) for call in reply.tool_calls)]
    model.bind_tools(tools, tool_choice="天气").invoke(history)

    first, last = emulator.requests[0], emulator.requests[-1].body
    assert first.tool_names[:-1] == aliases
    assert aliases[1] == "a_b"
    assert [block["name"] for block in last["messages"][1]["content"][1:]] == first.tool_names
    assert last["tool_choice"] == {"type": "tool", "name": aliases[3]}


@pytest.mark.parametrize(
    ("schema", "properties"),
    [
        ({}, {}),
        ({"type": "object", "required": None, "properties": None}, {}),
        ({"type": ["object", "null"]}, {}),
        (
            {"properties": {"required": {"type": "STRING", "required": True, "default": None}}},
            {"required": {"type": "string", "default": None}},
        ),
        ({"properties": {"a": {"anyOf": [{"required": None}, None]}}}, {"a": {"anyOf": [{}, {}]}}),
        ({"properties": {"a": {"$ref": "#/$defs/gone"}}}, {"a": {}}),
        ({"properties": {"a": {"type": ["STRING", "null"]}}}, {"a": {"type": ["string", "null"]}}),
        (
            {"properties": {"a": {"items": [{}], "additionalItems": False}}},
            {"a": {"prefixItems": [{}], "items": False}},
        ),
        (
            {
                "$schema": "http://json-schema.org/draft-04/schema#",
                "properties": {"a": {"minimum": 0, "exclusiveMinimum": True}},
            },
            {"a": {"exclusiveMinimum": 0}},
        ),
        (
            {"properties": {"a": {"$ref": "#/allOf/0"}}, "allOf": [{}]},
            {"a": {"$ref": "#/allOf/0"}},
        ),
        ({"properties": {"a": {"pattern": r"[^\0]\\0"}}}, {"a": {"pattern": r"[^\x00]\\0"}}),
    ],
)
def test_schemas_are_made_valid_on_a_copy(schema, properties):
    original = copy.deepcopy(schema)
    (declared,) = sent(["Go"], tools=[{"name": "a", "input_schema": schema}]).body["tools"]
    assert declared["input_schema"]["properties"] == properties
    assert schema == original


@pytest.mark.parametrize(
    ("tools", "problem"),
    [
        ([{"type": "computer_20250124", "name": "computer"}], "computer_20250124"),
        ([{"name": ""}], "no name"),
        ([{"name": "a", "parameters": {"type": "array"}}], "object"),
        ([{"name": "a"}, {"name": "a", "description": "Other."}], "two different"),
        ([5], r"tools\[0\]"),
        ({"name": "a"}, "must be a list"),
    ],
)
def test_bad_tools(tools, problem):
    with pytest.raises(InvalidRequestError, match=problem):
        sent(["Go"], tools=tools)


def test_web_tools_give_standard_blocks_and_counts():
    web = [
        WebSearch("sun", [{"url": "https://a.example", "title": "A"}]),
        WebSearch("moon", error="too_many_requests"),
        WebSearch("nothing"),
        ReadLink("https://b.example", error="url_not_accessible"),
    ]
    emulator = Emulator([Reply("Sunny.", web=web)])

    reply = emulator.chat_model().bind_tools(["deepseek_web_search"]).invoke("Go")

    declared = {"type": "deepseek_web_search", "name": "deepseek_web_search"}
    assert emulator.requests[0].body["tools"] == [declared]
    assert (reply.text, reply.tool_calls) == ("Sunny.", [])
    assert reply.content[0]["type"] == "server_tool_call"
    assert reply.content[0]["args"] == {"action": "search", "queries": ["sun"]}
    results = [block for block in reply.content if block["type"] == "server_tool_result"]
    assert [block["status"] for block in results] == ["success", "error", "success", "error"]
    assert results[-1]["extras"]["signature"]
    counts = reply.response_metadata["usage"]["server_tool_use"]
    assert (counts["web_search_requests"], counts["tool_search"]) == (3, 2)


def test_anthropics_web_search():
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
    emulator = Emulator([Reply("Sunny.", web=[WebSearch("sun")]), "Yes."])
    model = emulator.chat_model().bind_tools([search, get_weather])

    model.invoke(["Go", model.invoke("Go"), "Sure?"])

    body = emulator.requests[1].body
    assert body["tools"][0] == search
    assert body["messages"][1]["content"][1]["caller"] == {"type": "direct"}
