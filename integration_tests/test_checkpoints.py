"""A thread begun in one process and finished in another."""

import os
import subprocess
import sys

import pytest

from langchain_deepseek_messages.testing import Call, Reply

WORKER = """
import importlib, sys
from langchain.agents import create_agent
from langchain_deepseek_messages import ChatDeepSeekMessages

base_url, module, saver_name, database, question = sys.argv[1:]

def get_weather(city: str) -> str:
    "Get the weather."
    return f"晴れ in {city}."

with getattr(importlib.import_module(module), saver_name).from_conn_string(database) as saver:
    saver.setup()
    model = ChatDeepSeekMessages(base_url=base_url, api_key="key")
    agent = create_agent(model, [get_weather], checkpointer=saver, interrupt_before=["tools"])
    start = {"messages": question} if question else None
    print(agent.invoke(start, {"configurable": {"thread_id": "1"}})["messages"][-1].text)
"""


@pytest.fixture(params=["sqlite", "postgres"])
def checkpointer(request, tmp_path):
    if request.param == "sqlite":
        return "langgraph.checkpoint.sqlite", "SqliteSaver", str(tmp_path / "threads.db")
    if "POSTGRES_URL" not in os.environ:
        pytest.skip("POSTGRES_URL is not set: run `make test-postgres`")
    return "langgraph.checkpoint.postgres", "PostgresSaver", os.environ["POSTGRES_URL"]


def test_another_process_finishes_the_thread(serve, checkpointer):
    call = Call("get_weather", {"city": "東京"}, "a")
    served = serve([Reply("Asking.", thinking="考える 🤔", calls=[call], signature="S"), "Sunny."])

    def work(question):
        command = [sys.executable, "-c", WORKER, served.server.base_url, *checkpointer, question]
        return subprocess.check_output(command, text=True, timeout=120).strip()

    assert (work("Weather?"), work("")) == ("Asking.", "Sunny.")
    first, second = served.emulator.requests
    assert second.body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "考える 🤔", "signature": "S"},
        {"type": "text", "text": "Asking."},
        {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "東京"}},
    ]
    assert "晴れ in 東京." in second.prompt
    assert second.cached_characters > len(first.prompt)
