"""LangChain's middleware that brings tools of its own."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolSearchMiddleware
from langchain_anthropic.middleware import (
    ClaudeBashToolMiddleware,
    FilesystemClaudeTextEditorMiddleware,
    StateClaudeMemoryMiddleware,
    StateClaudeTextEditorMiddleware,
)
from langchain_core.tools import tool

from langchain_deepseek_messages.errors import ReplyWarning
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
    assert offered_arguments(requests[0]) == middleware.tools[0].args.keys() - {"view_range"}


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: StateClaudeTextEditorMiddleware(),
        lambda folder: StateClaudeMemoryMiddleware(),
        lambda folder: FilesystemClaudeTextEditorMiddleware(root_path=folder),
    ],
)
@pytest.mark.parametrize(
    ("incomplete", "missing"),
    [
        ({"command": "create"}, "file_text"),
        ({"command": "create", "file_text": None}, "file_text"),
        ({"command": "str_replace", "new_str": "b"}, "old_str"),
        ({"command": "insert"}, "insert_line, new_str"),
        ({"command": "insert", "insert_line": 0}, "new_str"),
        ({"command": "rename"}, "new_path"),
    ],
)
def test_a_file_call_that_lacks_an_argument_is_corrected(make, incomplete, missing, tmp_path):
    middleware = make(str(tmp_path))
    steps = [incomplete, {"command": "create", "file_text": ""}]
    calls = [Call(middleware.tool_name, {"path": "/memories/a", **step}) for step in steps]
    requests, output = run(calls, [middleware, PromptCacheMiddleware()])
    assert f"its command needs: {missing}." in requests[1].prompt
    assert output == "File created: /memories/a"


def test_a_file_call_that_stays_incomplete_never_runs():
    emulator = Emulator(
        [Reply(calls=[Call("memory", {"command": "create", "path": "/memories/a"})])] * 2
    )
    model = emulator.chat_model().bind_tools([{"type": "memory_20250818", "name": "memory"}])
    with pytest.warns(ReplyWarning, match="file_text"):
        reply = model.invoke("Go")
    assert (reply.tool_calls, len(reply.invalid_tool_calls)) == ([], 1)


def test_tool_search_reveals_a_deferred_tool_with_no_warning_and_a_warm_cache():
    calls = [Call("tool_search", {"query": "weather"}), Call("get_weather", {"city": "Oslo"})]
    deferred = tool(get_weather, extras={"defer_loading": True})
    (first, second, _), output = run(
        calls, [ToolSearchMiddleware(), PromptCacheMiddleware()], [deferred]
    )
    assert output == "Sunny in Oslo."
    assert "get_weather" not in first.prompt
    assert second.prompt.startswith(first.prompt)
