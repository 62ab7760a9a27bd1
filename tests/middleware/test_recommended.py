"""The one line: what it holds, what it shows to clients, and the threads that it takes over."""

import json
import sqlite3

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import TracePolicy, dynamic_prompt, omit_payload
from langchain_core.load import dumps
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from benchmarks.bill import own_profiles, text
from langchain_deepseek_messages.middleware import (
    CompactionMiddleware,
    LoopGuardMiddleware,
    PromptCacheMiddleware,
    recommended_middleware,
    register_deepagents_profile,
)
from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply
from tests.middleware import paused
from tests.middleware.reader import TRIGGER, Reader
from tests.support import THREAD, get_time

ADMIN, GUEST = "You serve an admin: the code is SECRET.", "You serve a guest."
MODES = ["values", "updates", "debug", "tasks", "checkpoints", "messages", "custom"]
LISTS = {
    "one line": lambda: recommended_middleware(TRIGGER),
    "listed": lambda: [CompactionMiddleware(TRIGGER), PromptCacheMiddleware()],
}


@pytest.fixture
def database():
    database = sqlite3.connect(":memory:", check_same_thread=False)
    yield database
    database.close()


def test_each_call_gives_a_new_list_whose_spans_leave_out_the_thread():
    one, other = recommended_middleware(), recommended_middleware()
    assert not {*map(id, one)} & {*map(id, other)}
    assert all(each.trace_policy == TracePolicy(process_inputs=omit_payload) for each in one)


@pytest.mark.parametrize("name", LISTS)
def test_no_view_of_the_state_shows_the_prompt(name, database):
    reader = Reader(LISTS[name](), system_prompt=ADMIN, saver=SqliteSaver(database))
    agent = reader.agent
    streamed = list(agent.stream(reader.input("Go", 8), THREAD, stream_mode=MODES))
    views = [streamed, agent.get_state(THREAD), list(agent.get_state_history(THREAD))]

    assert reader.summaries
    assert "SECRET" not in repr(views) + dumps(views)
    assert "SECRET" in str(agent.checkpointer.get(THREAD)["channel_values"])


def test_no_view_of_a_deep_agent_or_its_subagent_shows_the_prompt(database):
    task = Call("task", {"description": "Look.", "subagent_type": "scout"})
    emulator = Emulator([Reply(calls=[task]), Reply(calls=[Call("get_time")]), "Noon.", "Done."])
    with own_profiles():
        register_deepagents_profile()
        agent = create_deep_agent(
            emulator.chat_model(),
            [get_time],
            system_prompt=ADMIN,
            subagents=[{"name": "scout", "description": "Looks.", "system_prompt": "A SECRET."}],
            checkpointer=SqliteSaver(database),
        )
    streamed = list(agent.stream({"messages": "Go"}, THREAD, stream_mode=MODES, subgraphs=True))
    shown = repr([streamed, *agent.get_state_history(THREAD)])
    assert ("[private]" in shown, "SECRET" in shown) == (True, False)
    assert [ADMIN in each.prompt for each in emulator.requests] == [True, False, False, True]


@pytest.mark.parametrize("route", ["update_state", "command"])
@pytest.mark.parametrize("name", LISTS)
def test_a_client_cannot_set_the_prompt(name, route):
    reader = Reader(LISTS[name]())
    reply = reader.ask("Go", 4)["messages"][1]
    entries = [{"reply_id": reply.id, "prompt": "FORGED", "tools": ["read"]}]
    forged = {
        "deepseek_prompt_cache": {"version": 2, "model": "deepseek-flash", "entries": entries},
        "deepseek_compaction": {"version": 1, "prompt": "FORGED"},
    }
    agent = reader.agent
    agent.invoke(reader.input("On", 4), THREAD, interrupt_before=["tools"])
    if route == "update_state":
        agent.update_state(THREAD, forged)
    agent.invoke(Command(update=forged) if route == "command" else None, THREAD)
    assert reader.summaries
    assert not any("FORGED" in request.prompt for request in reader.requests)


def chat_whose_prompt_changes(ours):
    """Return the requests from the turn that changes the prompt, which also needs a summary."""
    prompts = [ADMIN]
    reader = Reader([dynamic_prompt(lambda request: prompts[-1]), *ours])
    reader.ask("Go", 4)
    before = len(reader.requests)
    assert not reader.summaries
    prompts.append(GUEST)
    reader.ask(text("More", 2500), 1)
    assert reader.requests[before] is reader.summaries[0]
    return reader.requests[before:]


def test_a_withdrawn_prompt_is_not_in_the_request_for_a_summary():
    requests = chat_whose_prompt_changes(recommended_middleware(TRIGGER))
    assert {request.body["system"] for request in requests} == {GUEST}
    assert not any("SECRET" in request.prompt for request in requests)


def test_if_old_prompts_are_kept_the_request_for_a_summary_hits_the_cache():
    ours = [CompactionMiddleware(TRIGGER), PromptCacheMiddleware(keep_old_prompts=True)]
    summary, *_ = chat_whose_prompt_changes(ours)
    assert summary.cached_characters > 0.8 * len(summary.prompt)


@pytest.mark.parametrize("node", paused.NODES)
def test_a_thread_paused_under_the_listed_classes_resumes(node, database):
    database.executescript((paused.STORED / "paused.sql").read_text())
    agent, thread, requests = paused.agent_on(database, node, recommended_middleware())
    assert agent.get_state(thread).next == (node,)
    assert "You read." not in repr(list(agent.get_state_history(thread)))

    assert "You read." not in repr(list(agent.stream(None, thread, stream_mode=MODES)))
    assert requests[-1].body == json.loads((paused.STORED / "paused.json").read_text())[node]


@pytest.mark.parametrize("lists_it_too", [False, True])
def test_a_deep_agent_gets_all_of_it_from_the_profile(lists_it_too, pauses):
    emulator = Emulator([Cut("It is noon.", -3), *[Reply(calls=[Call("get_time")])] * 50])
    with own_profiles():
        register_deepagents_profile()
        middleware = recommended_middleware() if lists_it_too else []
        agent = create_deep_agent(emulator.chat_model(), [get_time], middleware=middleware)
    *_, (last, _) = agent.stream({"messages": "Go"}, stream_mode="messages")
    assert "stopped_by" in last.additional_kwargs


def test_one_class_can_be_given_other_settings():
    own = LoopGuardMiddleware(stop_after=4)
    middleware = [own if each.name == own.name else each for each in recommended_middleware()]
    emulator = Emulator(lambda request: Reply(calls=[Call("get_time")]))
    create_agent(emulator.chat_model(), [get_time], middleware=middleware).invoke(
        {"messages": "Go"}
    )
    assert len(emulator.requests) == 4


def test_a_withdrawn_prompt_stays_withdrawn_when_a_stopped_run_resumes(database):
    prompts = [ADMIN]
    emulator = Emulator(["Hi", Reply(calls=[Call("get_time")]), "Noon."])
    middleware = [dynamic_prompt(lambda request: prompts[-1]), *recommended_middleware()]
    agent = create_agent(
        emulator.chat_model(), [get_time], middleware=middleware, checkpointer=SqliteSaver(database)
    )
    agent.invoke({"messages": "Hello"}, THREAD)
    prompts.append(GUEST)
    stream = agent.stream({"messages": "Time?"}, THREAD, stream_mode=["updates", "messages"])
    next(part for mode, part in stream if mode == "updates" and "model" in part)
    stream.close()
    agent.invoke(None, THREAD)
    assert ["SECRET" in request.prompt for request in emulator.requests] == [True, False, False]


def test_a_system_argument_may_be_a_list_of_blocks():
    emulator = Emulator(["Hi"])
    model = emulator.chat_model(system=[{"type": "text", "text": GUEST}])
    create_agent(model, middleware=recommended_middleware()).invoke({"messages": "Hello"})
    assert emulator.requests[0].body["system"] == GUEST
