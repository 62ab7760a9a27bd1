"""`with_structured_output` takes any type that pydantic does, and returns a value of that type."""

import asyncio
import datetime
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired, TypedDict

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import tool
from pydantic import BaseModel, Field, v1, with_config
from typing_extensions import TypeAliasType

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import InvalidRequestError, StructuredOutputError
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import KEY, add_up, get_weather

ANN, BO = {"name": "Ann"}, {"name": "Bo"}
DAY = datetime.date(2026, 1, 2)


class Mood(Enum):
    GLAD = "glad"
    SAD = "sad"


class Stars(IntEnum):
    ONE = 1


class Person(BaseModel):
    name: str


class OldPerson(v1.BaseModel):
    name: str


@dataclass
class Branch:
    day: datetime.date
    branches: list["Branch"]


class Point(NamedTuple):
    x: int
    y: int


class Cat(TypedDict):
    kind: Literal["cat"]
    born: datetime.date
    _owner: NotRequired[Person]
    kittens: NotRequired[list["Cat"]]


@with_config(extra="allow")
class Dog(TypedDict):
    kind: Literal["dog"]


CAT, REAL_CAT = {"kind": "cat", "born": "2026-01-02"}, {"kind": "cat", "born": DAY}
LEAF = {"day": "2026-01-02", "branches": []}


def boxed(good, expected, bad):
    return {"value": good}, expected, {"value": bad}


CASES = {
    "enum": (Mood, *boxed("sad", Mood.SAD, "angry")),
    "int enum": (Stars, *boxed(1, Stars.ONE, 2)),
    "literal": (Literal["yes", "no"], *boxed("no", "no", "maybe")),
    "list": (list[Person], *boxed([ANN, BO], [Person(**ANN), Person(**BO)], [ANN, {}])),
    "empty list": (list[Person], *boxed([], [], ANN)),
    "iterable": (Iterable[Person], *boxed([ANN], [Person(**ANN)], [{}])),
    "optional": (Person | None, *boxed(None, None, {})),
    "mixed union": (Person | int, *boxed(ANN, Person(**ANN), "a")),
    "union": (Person | Branch, LEAF, Branch(DAY, []), {}),
    "tagged union": (Annotated[Cat | Dog, Field(discriminator="kind")], CAT, REAL_CAT, {}),
    "bool": (bool, *boxed(False, False, "perhaps")),
    "bounded": (Annotated[int, Field(le=500)], *boxed(123, 123, 501)),
    "text": (str, *boxed("a" * 200, "a" * 200, 1)),
    "decimal": (Decimal, *boxed("1.10", Decimal("1.10"), "a")),
    "date": (datetime.date, *boxed("2026-01-02", DAY, "Friday")),
    "set": (set[Mood], *boxed(["sad"], {Mood.SAD}, ["angry"])),
    "named tuple": (Point, *boxed([1, 2], Point(1, 2), [1])),
    "new type": (NewType("Id", int), *boxed(1, 1, "a")),
    "alias": (TypeAliasType("Moods", list[Mood]), *boxed(["sad"], [Mood.SAD], [1])),
    "any": (Any, {"value": [1]}, [1], {}),
    "dict": (dict[str, Mood], {"a": "sad"}, {"a": Mood.SAD}, {"a": 1}),
    "dataclass": (Branch, {**LEAF, "branches": [LEAF]}, Branch(DAY, [Branch(DAY, [])]), {}),
    "typed dict": (Cat, {**CAT, "_owner": ANN}, {**REAL_CAT, "_owner": Person(**ANN)}, {}),
    "typed dicts": (
        list[Cat],
        *boxed([{**CAT, "kittens": [CAT]}], [{**REAL_CAT, "kittens": [REAL_CAT]}], [{}]),
    ),
    "open typed dict": (Dog, {"kind": "dog", "age": 1}, {"kind": "dog", "age": 1}, {}),
    "pydantic 1": (OldPerson, ANN, OldPerson(**ANN), {}),
    "function": (get_weather, {"city": "Oslo"}, {"city": "Oslo"}, {}),
    "tool": (tool(get_weather), {"city": "Oslo"}, {"city": "Oslo"}, {}),
}


def answering(*answers, **settings):
    """Return a model that gives these answers in turn, and then repeats the last."""

    def respond(request):
        arguments = answers[min(len(emulator.requests), len(answers)) - 1]
        return Reply(calls=[Call(request.tool_names[0], arguments)])

    emulator = Emulator(respond)
    return emulator.chat_model(**settings)


async def _astream(runnable):
    return [output async for output in runnable.astream("Go")][-1]


RUNS = [
    lambda runnable: runnable.invoke("Go"),
    lambda runnable: list(runnable.stream("Go"))[-1],
    lambda runnable: asyncio.run(runnable.ainvoke("Go")),
    lambda runnable: asyncio.run(_astream(runnable)),
    lambda runnable: next(iter((runnable | (lambda value: [value])).stream("Go")))[0],
]


@pytest.mark.parametrize(("kind", "good", "expected", "bad"), CASES.values(), ids=CASES)
def test_an_answer_is_corrected_and_has_the_type(kind, good, expected, bad):
    for run in RUNS:
        value = run(answering(bad, good).with_structured_output(kind))
        assert (value, type(value)) == (expected, type(expected))
    with pytest.raises(StructuredOutputError):
        answering(bad).with_structured_output(kind).invoke("Go")


@pytest.mark.parametrize(("kind", "good", "expected", "bad"), CASES.values(), ids=CASES)
def test_raw_outputs_add_up_to_the_final_result(kind, good, expected, bad):
    def total(*answers):
        structured = answering(*answers).with_structured_output(kind, include_raw=True)
        chain = structured | RunnablePassthrough.assign(seen=lambda output: [output["parsed"]])
        output = add_up(list(chain.stream("Go")))
        assert output["seen"] == [output["parsed"]]
        return output

    corrected, failed = total(bad, good), total(bad)
    assert (corrected["parsed"], corrected["parsing_error"]) == (expected, None)
    assert type(corrected["parsed"]) is type(expected)
    assert [call["args"] for call in corrected["raw"].tool_calls] == [good]
    assert failed["parsed"] is None
    assert isinstance(failed["parsing_error"], StructuredOutputError)


def test_a_list_grows_by_whole_items():
    class Pair(BaseModel):
        text: str
        number: int

    pairs = [{"text": "a" * 300, "number": number} for number in range(5)]
    outputs = list(answering({"value": pairs}).with_structured_output(list[Pair]).stream("Go"))
    assert sorted({len(output) for output in outputs}) == [1, 2, 3, 4, 5]
    assert add_up(outputs) == [Pair(**pair) for pair in pairs]


@pytest.mark.parametrize("base", [BaseModel, v1.BaseModel, object])
def test_a_partial_object_is_an_instance_and_runs_no_hook_for_subclasses(base):
    subclasses = []

    class Essay(base):
        text: str

        def __init_subclass__(cls):
            subclasses.append(cls)

    kind = dataclass(frozen=True, slots=True)(Essay) if base is object else Essay
    structured = answering({"text": "a" * 500}).with_structured_output(kind, include_raw=True)
    *partials, last = [each["parsed"] for each in structured.stream("Go") if "parsed" in each]
    assert len(partials) > 3
    assert all(isinstance(each, kind) and last.text.startswith(each.text) for each in partials)
    assert (type(last), subclasses) == (kind, [])


def test_the_model_is_shown_the_choices():
    emulator = Emulator(['"sad"'])
    assert emulator.chat_model().with_structured_output(Mood).invoke("Go") is Mood.SAD
    (declared,) = emulator.requests[0].body["tools"]
    assert declared["name"] == "Mood"
    assert declared["input_schema"]["properties"]["value"]["enum"] == ["glad", "sad"]


def test_a_cached_answer_has_the_type_too():
    model = answering({"value": ["sad"]}, {"value": []}, cache=InMemoryCache())
    for _ in range(2):
        assert model.with_structured_output(list[Mood]).invoke("Go") == [Mood.SAD]


def test_a_type_as_response_format_gives_its_json():
    assert answering({"value": "a"}, {"value": "sad"}).invoke("Go", response_format=Mood).text == (
        '"sad"'
    )


class Opaque:
    pass


@pytest.mark.parametrize("kind", [Opaque, list[Opaque], "Unknown", 5, [Person], list["Unknown"]])  # noqa: F821
def test_a_type_that_pydantic_cannot_take_is_refused_at_once(kind):
    with pytest.raises(InvalidRequestError, match="schema cannot be used"):
        answering().with_structured_output(kind)


def test_the_runnable_can_be_pickled():
    emulator = Emulator([Reply(calls=[Call("answer", {"value": [CAT]})])])
    with emulator.serve() as server:
        model = ChatDeepSeekMessages(api_key=KEY, base_url=server.base_url)
        copy = pickle.loads(pickle.dumps(model.with_structured_output(list[Cat])))
        assert copy.invoke("Go") == [REAL_CAT]
