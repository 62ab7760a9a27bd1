"""Choosing the model by a name in a string."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.chat_models import base, init_chat_model

from langchain_deepseek_messages import ChatDeepSeekMessages, register_provider
from langchain_deepseek_messages.testing import Emulator
from tests.support import KEY, get_weather

NAME = "deepseek_messages:deepseek-v4-pro"


@pytest.fixture
def emulator(monkeypatch):
    monkeypatch.setattr(base, "_BUILTIN_PROVIDERS", dict(base._BUILTIN_PROVIDERS))
    register_provider()
    emulator = Emulator(["Hello"])
    with emulator.serve() as server:
        monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
        # The second keeps ChatDeepSeek on loopback, should it be built by mistake.
        for variable in "DEEPSEEK_MESSAGES_BASE_URL", "DEEPSEEK_API_BASE":
            monkeypatch.setenv(variable, server.base_url)
        yield emulator


def test_init_chat_model(emulator):
    register_provider()  # a second time does no harm
    model = init_chat_model(NAME, temperature=0.5)
    assert isinstance(model, ChatDeepSeekMessages)
    assert (model.model, model.temperature) == ("deepseek-v4-pro", 0.5)


@pytest.mark.parametrize("create", [create_agent, create_deep_agent])
def test_an_agent(emulator, create):
    assert create(NAME).invoke({"messages": ["Go"]})["messages"][-1].text == "Hello"
    assert emulator.requests[0].body["model"] == "deepseek-v4-pro"


def test_a_configurable_model(emulator):
    model = init_chat_model().bind_tools([get_weather])
    assert model.invoke("Go", {"configurable": {"model": NAME}}).text == "Hello"
    assert emulator.requests[0].tool_names == ["get_weather"]


def test_a_langchain_without_the_table(monkeypatch):
    monkeypatch.delattr(base, "_BUILTIN_PROVIDERS")
    with pytest.raises(RuntimeError, match="instance"):
        register_provider()
