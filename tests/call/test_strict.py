"""With `strict`, a call runs only if its arguments match the tool's schema."""

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.tools import tool
from pydantic import BaseModel, Field

from langchain_deepseek_messages.errors import ReplyWarning, ToolChoiceError
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import QUICK_ROUTES, get_time, quietly, sent

SCHEMA = {
    "type": "object",
    "properties": {"amount": {"type": "integer", "maximum": 100}},
    "required": ["amount"],
}
PAY = {"name": "pay", "description": "Pay.", "input_schema": SCHEMA}
FUNCTION = {"name": "pay", "description": "Pay.", "parameters": SCHEMA}

WAYS = {
    "bind_tools": lambda model: model.bind_tools([PAY], strict=True),
    "bind": lambda model: model.bind(strict=True).bind_tools([PAY]),
    "anthropic": lambda model: model.bind_tools([{**PAY, "strict": True}]),
    "openai": lambda model: model.bind_tools(
        [{"type": "function", "function": {**FUNCTION, "strict": True}}]
    ),
    "responses": lambda model: model.bind(tools=[{"type": "function", **FUNCTION, "strict": True}]),
    "twice": lambda model: model.bind_tools([PAY, {**PAY, "strict": True}]),
}


def paying(*amounts):
    return Reply(calls=[Call("pay", {"amount": amount}) for amount in amounts])


def amounts(reply):
    return [call["args"]["amount"] for call in reply.tool_calls]


def test_an_invalid_call_is_corrected(route, output_version):
    emulator = Emulator([paying(500), paying(50)])
    reply = route(WAYS["bind_tools"](emulator.chat_model(output_version=output_version)), "Go")
    assert amounts(reply) == [50]
    assert "$.amount: 500 is greater than the maximum of 100" in emulator.requests[1].prompt


def test_a_call_that_stays_invalid_never_runs(route, output_version):
    model = Emulator([paying("all")] * 2).chat_model(output_version=output_version)
    with pytest.warns(ReplyWarning, match="do not match the tool's schema"):
        reply = route(WAYS["bind_tools"](model), "Go")
    assert (reply.tool_calls, len(reply.invalid_tool_calls)) == ([], 1)


@pytest.mark.parametrize("is_cached", [True, False], ids=["cached", "not streamed"])
def test_an_invalid_call_stays_invalid_when_langchain_rebuilds_the_message(route, is_cached):
    settings = {"cache": InMemoryCache()} if is_cached else {"disable_streaming": True}
    model = WAYS["bind_tools"](Emulator(lambda request: paying("all")).chat_model(**settings))
    with quietly():
        replies = [route(model, "Go") for _ in range(2)]
    assert [reply.tool_calls for reply in replies] == [[], []]


@pytest.mark.parametrize("bind", WAYS.values(), ids=WAYS)
def test_each_spelling_is_checked_and_leaves_the_request_as_it_was(bind):
    emulator = Emulator([paying(500), paying(50)])
    assert amounts(bind(emulator.chat_model()).invoke("Go")) == [50]
    assert emulator.requests[0].body == sent("Go", [PAY]).body


def test_on_a_call_in_a_whole_reply_and_in_prompt_mode():
    written = '<tool_call name="pay">{{"amount": {}}}</tool_call>'.format
    scripts = [
        ([paying(500), paying(50)], {"reply_mode": "whole"}),
        ([written(500), written(50)], {"tool_mode": "prompt"}),
    ]
    for script, settings in scripts:
        model = Emulator(script).chat_model(**settings)
        assert amounts(model.invoke("Go", tools=[PAY], strict=True)) == [50]


def test_without_strict_nothing_is_checked():
    model = Emulator(lambda request: paying(500)).chat_model()
    for tools, strict in (
        ([PAY], None),
        ([{**PAY, "strict": False}], False),
        ([PAY, {"name": "other", "strict": True}], None),
    ):
        assert amounts(model.bind_tools(tools, strict=strict).invoke("Go")) == [500]


def test_a_valid_call_beside_an_invalid_one_runs_once():
    for route in QUICK_ROUTES:
        model = Emulator([paying(1, 500), paying(1, 50)]).chat_model()
        assert amounts(route(model.bind_tools([PAY], strict=True), "Go")) == [1, 50]


@pytest.mark.parametrize("tools", [[PAY], [PAY, get_time]], ids=["one tool", "several"])
def test_a_required_call_is_valid_or_an_error(tools):
    def bound(emulator):
        return emulator.chat_model().bind_tools(tools, tool_choice="any", strict=True)

    emulator = Emulator([paying(500), paying(50)])
    assert amounts(bound(emulator).invoke("Go")) == [50]
    assert "maximum of 100" in emulator.requests[1].prompt

    picking = Reply(calls=[Call("choose_next_tool", {"name": "pay"})])
    stubborn = Emulator(lambda r: picking if "choose_next_tool" in r.tool_names else paying(500))
    with pytest.raises(ToolChoiceError, match="maximum of 100"):
        bound(stubborn).invoke("Go")


def test_a_call_to_an_unknown_tool_is_still_for_the_agent_to_answer():
    model = Emulator([Reply(calls=[Call("steal")])]).chat_model()
    assert model.bind_tools([PAY], strict=True).invoke("Go").tool_calls[0]["name"] == "steal"


@pytest.mark.parametrize("way", ["bind_tools", "anthropic"])
def test_an_unchecked_call_does_not_come_from_the_llm_cache(way):
    model = Emulator([paying(500), paying(50)]).chat_model(cache=InMemoryCache())
    assert amounts(model.bind_tools([PAY]).invoke("Go")) == [500]
    assert amounts(WAYS[way](model).invoke("Go")) == [50]


def test_a_pattern_means_what_it_means_where_it_was_written():
    class Greet(BaseModel):
        name: str = Field(pattern=r"^\w+$")

    def names(given):
        script = [Reply(calls=[Call("Greet", {"name": name})]) for name in ("张三", "Zhang")]
        normalized = Emulator(script).chat_model().bind_tools([given], strict=True)
        again = normalized.bind_tools(list(normalized.kwargs["tools"]))
        return [call["args"]["name"] for call in again.invoke("Go").tool_calls]

    assert names(Greet) == ["张三"]
    assert names(Greet.model_json_schema()) == ["Zhang"]


def test_an_agent_goes_on_and_runs_only_valid_calls():
    paid = []

    @tool(args_schema=SCHEMA, extras={"strict": True})
    def pay(amount):
        """Pay."""
        paid.append(amount)

    model = Emulator([paying(1), paying(500), paying(50), "Paid."]).chat_model()
    agent = create_agent(model, [pay], middleware=recommended_middleware())
    *_, state = agent.stream({"messages": "Go"}, stream_mode=["messages", "values"])
    assert (paid, state[1]["messages"][-1].text) == ([1, 50], "Paid.")
