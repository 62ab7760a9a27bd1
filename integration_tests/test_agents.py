"""LangChain's agent middleware, and a deep agent. The emulator accepts each request or raises."""

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StateBackend
from deepagents.middleware import SummarizationMiddleware as DeepSummarization
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    LLMToolSelectorMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langchain_deepseek_messages.errors import AuthenticationError, HistoryWarning
from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply, Status
from tests.support import THREAD, get_time, get_weather, shape


def asks_for(*cities, text=""):
    calls = [Call("get_weather", {"city": city}, city) for city in cities]
    return Reply(text, thinking="I need the tool.", calls=calls, signature="S")


def agent_on(emulator, *middleware, tools=(get_weather,), **settings):
    model = emulator.chat_model(**settings)
    return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver())


def say(agent, text):
    return agent.invoke({"messages": text}, THREAD)["messages"][-1].text


def blocks(request, kind):
    turns = request.body["messages"]
    return [block for turn in turns for block in turn["content"] if block["type"] == kind]


def summarizer():
    return Emulator(lambda request: Reply("THE SUMMARY", thinking="Be brief.")).chat_model()


def test_summarization_counts_reasoning_toward_its_threshold():
    """LangChain's own estimate misses reasoning, so only our reported usage can trigger this."""
    emulator = Emulator([Reply("One.", thinking="Hmm. " * 1000), asks_for("Oslo"), "Sunny."])
    middleware = SummarizationMiddleware(
        summarizer(), trigger=("tokens", 1000), keep=("messages", 1)
    )
    agent = agent_on(emulator, middleware)

    assert (say(agent, "First question"), say(agent, "Weather?")) == ("One.", "Sunny.")
    assert "THE SUMMARY" in emulator.requests[1].prompt
    assert "First question" not in emulator.requests[1].prompt


def test_a_summary_that_overflows_is_asked_for_again_with_less():
    small = Emulator(["THE SUMMARY"], context_window=2000)
    middleware = SummarizationMiddleware(
        small.chat_model(max_tokens=100),
        trigger=("messages", 7),
        keep=("messages", 1),
        trim_tokens_to_summarize=None,
    )
    agent = agent_on(emulator := Emulator(lambda request: "Noted."), middleware)

    for _ in range(4):
        say(agent, "long " * 500)

    refused, _ = small.requests
    assert "maximum context length" in refused.rejection
    assert "THE SUMMARY" in emulator.requests[-1].prompt


def test_a_deep_agent_summarizes_when_its_own_request_overflows():
    def respond(request):
        return "Noted." if request.tool_names else "THE SUMMARY"

    emulator = Emulator(respond, context_window=20_000)
    model = emulator.chat_model(max_tokens=100)
    summarization = DeepSummarization(
        model, backend=StateBackend(), keep=("messages", 1), trim_tokens_to_summarize=None
    )
    agent = create_deep_agent(model, middleware=[summarization], checkpointer=InMemorySaver())

    assert [say(agent, "long " * 8000) for _ in range(2)] == ["Noted.", "Noted."]
    assert "maximum context length" in emulator.requests[1].rejection
    assert "THE SUMMARY" in emulator.requests[-1].prompt


def test_human_decisions_reach_the_model():
    emulator = Emulator([asks_for("Oslo", "Rome", "Lima"), "Done."])
    agent = agent_on(emulator, HumanInTheLoopMiddleware({"get_weather": True}))
    say(agent, "Weather?")
    decisions = [
        {"type": "approve"},
        {"type": "edit", "edited_action": {"name": "get_weather", "args": {"city": "Bern"}}},
        {"type": "reject", "message": "Not Lima."},
    ]

    state = agent.invoke(Command(resume={"decisions": decisions}), THREAD)

    assert state["messages"][-1].text == "Done."
    resumed = emulator.requests[1]
    results = {block["tool_use_id"]: block["content"] for block in blocks(resumed, "tool_result")}
    assert results["Oslo"] == "Sunny in Oslo."
    assert "Sunny in Bern." in results["Rome"]
    assert "failed" in results["Lima"]
    assert "Not Lima." in results["Lima"]
    assert blocks(resumed, "thinking")[0]["signature"] == "S"


def test_an_interrupt_that_is_never_answered_does_not_end_the_thread():
    emulator = Emulator([asks_for("Oslo"), "As you wish."])
    agent = agent_on(emulator, HumanInTheLoopMiddleware({"get_weather": True}))
    say(agent, "Weather?")

    with pytest.warns(HistoryWarning, match="no result"):
        assert say(agent, "Never mind.") == "As you wish."
    assert shape(emulator.requests[1])[-1] == "user: tool_result text"


@pytest.mark.parametrize("output_version", [None, "v1"])
def test_context_editing_clears_what_is_sent(output_version):
    emulator = Emulator([asks_for("Oslo"), asks_for("Rome"), "Done."])
    edit = ClearToolUsesEdit(trigger=1, keep=1, clear_tool_inputs=True)
    middleware = ContextEditingMiddleware(edits=[edit], token_count_method="model")

    say(agent_on(emulator, middleware, output_version=output_version), "Weather?")

    last = emulator.requests[-1]
    assert [block["input"] for block in blocks(last, "tool_use")] == [{}, {"city": "Rome"}]
    assert [block["content"] for block in blocks(last, "tool_result")] == [
        "[cleared]",
        "Sunny in Rome.",
    ]
    assert [block["signature"] for block in blocks(last, "thinking")] == ["S", "S"]


def test_redacted_text_is_what_goes_back():
    emulator = Emulator([asks_for("Oslo", text="I will tell a@example.com."), "Done."])

    say(agent_on(emulator, PIIMiddleware("email", apply_to_output=True)), "I am b@example.com.")

    last = emulator.requests[-1]
    assert "@example.com" not in last.prompt
    assert last.prompt.count("[REDACTED_EMAIL]") == 2
    assert blocks(last, "thinking")[0]["signature"] == "S"


@pytest.mark.parametrize("fault", [Status(429), Status(503), Cut(asks_for("Oslo"))])
def test_retry_middleware_repeats_a_transient_failure(fault):
    retry = ModelRetryMiddleware(initial_delay=0, on_failure="error")
    assert say(agent_on(Emulator([fault, "Done."]), retry, max_retries=0), "Go") == "Done."


def test_retry_middleware_does_not_repeat_a_bad_key():
    emulator = Emulator([Status(401), "Done."])
    with pytest.raises(AuthenticationError):
        say(agent_on(emulator, ModelRetryMiddleware(initial_delay=0, on_failure="error")), "Go")
    assert len(emulator.requests) == 1


def test_a_thread_goes_on_after_retry_middleware_gives_up():
    emulator = Emulator([asks_for("Oslo"), Status(503), "Done."])
    agent = agent_on(emulator, ModelRetryMiddleware(max_retries=0), max_retries=0)
    assert "failed" in say(agent, "Weather?")
    assert say(agent, "Try again.") == "Done."


def test_a_fallback_model_continues_a_tool_turn():
    main, spare = Emulator([asks_for("Oslo"), Status(503)]), Emulator(["Sunny."])
    fallback = ModelFallbackMiddleware(spare.chat_model(model="deepseek-v4-pro"))

    assert say(agent_on(main, fallback, max_retries=0), "Weather?") == "Sunny."
    assert blocks(spare.requests[0], "thinking") == [
        {"type": "thinking", "thinking": "I need the tool."}
    ]


def test_the_tool_selector_gets_its_structured_answer():
    def respond(request):
        if request.forced:
            return Reply(calls=[Call(request.tool_names[0], {"tools": ["get_time"]})])
        return f"I have {' and '.join(request.tool_names)}."

    agent = agent_on(Emulator(respond), LLMToolSelectorMiddleware(), tools=[get_weather, get_time])
    assert say(agent, "Time?") == "I have get_time."


async def test_a_deep_agent_writes_a_file_and_delegates():
    write = Call("write_file", {"file_path": "/plan.md", "content": "Ask about Oslo."})
    task = Call("task", {"description": "Weather in Oslo?", "subagent_type": "general-purpose"})
    emulator = Emulator(
        [
            Reply(thinking="Plan first.", calls=[write], signature="first"),
            Reply(thinking="Delegate.", calls=[task], signature="second"),
            asks_for("Oslo"),
            "It is sunny.",
            "Oslo is sunny.",
        ]
    )
    agent = create_deep_agent(emulator.chat_model(), [get_weather])

    state = await agent.ainvoke({"messages": "Research the weather."})

    assert state["messages"][-1].text == "Oslo is sunny."
    assert "/plan.md" in state["files"]
    last = emulator.requests[-1]
    assert [block["signature"] for block in blocks(last, "thinking")] == ["first", "second"]
    assert last.prompt.startswith(emulator.requests[1].prompt)
