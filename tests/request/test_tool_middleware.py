"""LangChain's middleware that brings tools of its own."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain_anthropic.middleware import (
    ClaudeBashToolMiddleware,
    StateClaudeMemoryMiddleware,
    StateClaudeTextEditorMiddleware,
)
from langchain_core.tools import tool

from langchain_deepseek_messages.middleware import PromptCacheMiddleware
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import get_weather


def run(calls, middleware, tools=()):
    """Return an agent's requests, and the result of the last of these calls."""
    emulator = Emulator([*(Reply(calls=[call]) for call in calls), "Done."])
    agent = create_agent(emulator.chat_model(), tools, middleware=middleware)
    return emulator.requests, agent.invoke({"messages": ["Go"]})["messages"][-2].text


def offered_arguments(request):
    return request.body["tools"][0]["input_schema"]["properties"].keys()


def test_claudes_bash_tool(tmp_path):
    middleware = ClaudeBashToolMiddleware(str(tmp_path))
    requests, output = run([Call("bash", {"command": "echo $((6 * 7))"})], [middleware])
    assert output.strip() == "42"
    assert offered_arguments(requests[0]) == {"command", "restart"}


@pytest.mark.parametrize("kind", [StateClaudeTextEditorMiddleware, StateClaudeMemoryMiddleware])
def test_claudes_file_tools(kind):
    middleware = kind()
    steps = [
        {"command": "create", "path": "/memories/a", "file_text": "one"},
        {"command": "insert", "path": "/memories/a", "insert_line": 1, "new_str": "two"},
        {"command": "rename", "path": "/memories/a", "new_path": "/memories/b"},
        {"command": "view", "path": "/memories/b"},
    ]
    calls = [Call(middleware.tool_name, step) for step in steps]
    requests, output = run(calls, [middleware, PromptCacheMiddleware()])
    assert output == "1|one\n2|two"
    assert offered_arguments(requests[0]) == middleware.tools[0].args.keys()


def test_tool_search_reveals_a_deferred_tool_with_no_warning_and_a_warm_cache():
    calls = [Call("tool_search", {"query": "weather"}), Call("get_weather", {"city": "Oslo"})]
    deferred = tool(get_weather, extras={"defer_loading": True})
    (first, second, _), output = run(
        calls, [ToolSearchMiddleware(), PromptCacheMiddleware()], [deferred]
    )
    assert output == "Sunny in Oslo."
    assert "get_weather" not in first.prompt
    assert second.prompt.startswith(first.prompt)
