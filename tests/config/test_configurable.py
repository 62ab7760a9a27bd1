"""Configured values hold after tools or a schema are bound."""

import pickle
import time

import pytest
from langchain_core.load import dumpd
from langchain_core.runnables import ConfigurableField
from pydantic import BaseModel

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import KEY, get_weather

HOT = {"configurable": {"heat": 1.5}}


class City(BaseModel):
    city: str


def call_first_tool(request):
    return Reply(calls=[Call(request.tool_names[0], {"city": "Oslo"})])


def configurable(model):
    return model.configurable_fields(temperature=ConfigurableField("heat"))


@pytest.mark.parametrize(
    "bind",
    [
        lambda model: model.bind_tools([get_weather]),
        lambda model: model.with_structured_output(City),
        lambda model: model.bind(top_p=1).bind_tools([get_weather]),
        lambda model: model.bind(top_p=1).with_structured_output(City),
    ],
)
async def test_configured_fields_reach_the_request(bind):
    emulator = Emulator(call_first_tool)
    model = configurable(emulator.chat_model(temperature=0))
    bound = bind(model)
    bound.invoke("Go", HOT)
    list(bound.stream("Go", HOT))
    await bound.ainvoke("Go", HOT)
    await bound.abatch(["Go"], [HOT])
    bound.with_config(HOT).invoke("Go")
    bind(model.with_config(HOT)).invoke("Go")
    bound.invoke("Go")
    assert [request.body["temperature"] for request in emulator.requests] == [1.5] * 6 + [0]


@pytest.mark.parametrize("has_fields", [False, True])
def test_a_configured_alternative_gets_the_tools(has_fields):
    emulator = Emulator(call_first_tool)
    default = configurable(emulator.chat_model()) if has_fields else emulator.chat_model()
    model = default.configurable_alternatives(
        ConfigurableField("llm"),
        pro=emulator.chat_model(model="deepseek-v4-pro"),
        lazy=lambda: emulator.chat_model(model="deepseek-v4-pro"),
    )
    for name in "default", "pro", "lazy":
        config = {"configurable": {"llm": name}}
        assert model.with_structured_output(City).invoke("Go", config) == City(city="Oslo")
        assert model.bind_tools([get_weather]).invoke("Go", config).tool_calls
    models = [request.body["model"] for request in emulator.requests]
    assert models == ["deepseek-flash"] * 2 + ["deepseek-v4-pro"] * 4


def test_a_configurable_model_is_stored_under_public_names():
    model = configurable(ChatDeepSeekMessages(api_key=KEY))
    assert dumpd(model)["id"][-1] == "RunnableConfigurableFields"
    assert b"_config" not in pickle.dumps(model).replace(b"configurable_fields", b"")
    assert pickle.loads(pickle.dumps(model)).prepare(HOT)[0].temperature == 1.5


def test_a_fallback_still_acts_behind_a_schema():
    down = configurable(Emulator([Status(500)]).chat_model(max_retries=0))
    model = down.with_fallbacks([Emulator(call_first_tool).chat_model()])
    assert model.with_structured_output(City).invoke("Go", HOT) == City(city="Oslo")


def test_an_alternative_with_no_tools_does_no_harm_until_it_is_chosen():
    model = Emulator(call_first_tool).chat_model()
    either = model.configurable_alternatives(ConfigurableField("llm"), other=model.with_retry())
    assert either.bind_tools([get_weather]).invoke("Go").tool_calls


async def test_a_configured_batch_waits_out_an_outage(clock):
    back_at = time.monotonic() + 20
    emulator = Emulator(lambda request: Status(503) if time.monotonic() < back_at else "Hi")
    replies = await configurable(emulator.chat_model()).abatch(["Go"] * 3, HOT)
    assert [reply.text for reply in replies] == ["Hi"] * 3
