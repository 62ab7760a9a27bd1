"""Deep agents and their subagents, with compaction and the rest of the middleware."""

import asyncio
import json
from itertools import count
from unittest.mock import patch

import httpx
import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend, StateBackend
from deepagents.middleware import (
    FilesystemMiddleware,
    SummarizationMiddleware,
    SummarizationToolMiddleware,
)
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain.chat_models import base
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_deepseek import ChatDeepSeek
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_sdk.client import SyncLangGraphClient

from benchmarks.bill import SETTINGS, own_profiles, text
from langchain_deepseek_messages import errors, register_provider
from langchain_deepseek_messages.diagnostics import explain_thread
from langchain_deepseek_messages.middleware import (
    CompactionMiddleware,
    LoopGuardMiddleware,
    recommended_middleware,
    register_deepagents_profile,
)
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.middleware.reader import asks_for_summary, summary, tokens
from tests.support import KEY, THREAD, b64, picture, quietly

TRIGGER = 9000
LOOPBACK = "http://127.0.0.1:9"
SUBAGENTS = [
    {"name": "declared", "description": "Reads.", "system_prompt": "You read."},
    {"name": "fork", "description": "Reads.", "mode": "fork"},
]
KINDS = ["general-purpose", "declared", "fork"]


@pytest.fixture(autouse=True)
def _own_profiles():
    with own_profiles():
        yield


def read(page: int) -> str:
    """Read a page."""
    return "FORBIDDEN" if page < 0 else text(f"Page {page}", 1000)


def reads(*pages):
    return [Reply(calls=[Call("read", {"page": page})]) for page in pages]


def delegates(kind):
    return Reply(calls=[Call("task", {"description": "SUBTASK", "subagent_type": kind})])


def recommended():
    return recommended_middleware(TRIGGER)


def playing(*lines, **options):
    """Return an emulator that gives these lines, and summaries and refusals as they are due."""
    script, summaries = iter(lines), count(1)

    def respond(request):
        if "FORBIDDEN" in request.prompt:
            return Status(400, "Content Exists Risk")
        return summary(next(summaries)) if asks_for_summary(request) else next(script)

    return Emulator(respond, cache="documented", **options)


def deep(emulator, **options):
    options = {"subagents": SUBAGENTS, "checkpointer": InMemorySaver(), **options}
    return create_deep_agent(emulator.chat_model(**SETTINGS), [read], **options)


def say(agent, request="TASK"):
    return agent.invoke({"messages": request}, THREAD)["messages"]


@pytest.mark.parametrize("own_list", [list, recommended])
@pytest.mark.parametrize("kind", KINDS)
def test_the_profile_covers_each_kind_of_subagent(kind, own_list):
    register_deepagents_profile(trigger=TRIGGER)
    work = [*reads(*range(14)), *reads(-1), *reads(*[99] * 3), "Stuck."]
    emulator = playing(delegates(kind), *work, "Done.")

    with pytest.warns(errors.HistoryWarning, match="withheld"):
        *_, report, answer = say(deep(emulator, middleware=own_list()))

    assert (report.text, answer.text) == ("Stuck.", "Done.")
    assert "same tool calls 3 times" in emulator.requests[-2].prompt
    assert max(tokens(each) for each in emulator.requests if not asks_for_summary(each)) < 9200
    assert 2 <= sum(map(asks_for_summary, emulator.requests)) <= 5


def test_the_main_agent_is_covered_and_a_users_own_settings_win():
    register_deepagents_profile()
    register_deepagents_profile(trigger=TRIGGER)  # a second call replaces the first
    for own, summaries in ([], 1), ([CompactionMiddleware(50_000)], 0):
        emulator = playing(*reads(*range(5), *[99] * 4))
        messages = say(deep(emulator, middleware=[*own, LoopGuardMiddleware(2, stop_after=4)]))
        assert "same results 4 times" in messages[-1].text
        assert sum(map(asks_for_summary, emulator.requests)) == summaries


def test_a_model_that_is_named_by_a_string_gets_the_profile(monkeypatch):
    monkeypatch.setattr(base, "_BUILTIN_PROVIDERS", dict(base._BUILTIN_PROVIDERS))
    monkeypatch.setenv("DEEPSEEK_MESSAGES_BASE_URL", LOOPBACK)
    register_provider()
    register_deepagents_profile()
    assert (
        "LoopGuardMiddleware.before_model"
        in create_deep_agent("deepseek_messages:deepseek-flash").nodes
    )


def test_other_providers_models_are_left_as_they_were():
    def nodes(model):
        return set(create_deep_agent(model).nodes)

    claude = ChatAnthropic(model="any", api_key=KEY, base_url=LOOPBACK)
    peer = ChatDeepSeek(model="deepseek-chat", api_key=KEY, api_base=LOOPBACK)
    before = nodes(claude)
    register_deepagents_profile()
    assert nodes(claude) == before
    assert nodes(peer) > before  # as the guide says, it has the same provider


def test_with_a_budget_and_a_fallback_the_overflow_is_still_compactions():
    register_deepagents_profile()
    emulator, spare = playing(*reads(*range(12)), "Done.", context_window=12_000), Emulator([])
    model = emulator.chat_model(**SETTINGS, max_tokens=500)
    agent = create_deep_agent(
        model, [read], middleware=[ModelFallbackMiddleware(spare.chat_model())]
    )
    with quietly(), track_spend(limit=0.50) as spend:
        messages = say(agent)
    assert (messages[-1].text, spare.requests) == ("Done.", [])
    assert any(each.rejection for each in emulator.requests)
    assert explain_thread(messages).totals["USD"] == pytest.approx(spend.total)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("pages", [7, 9], ids=["summarized on the call", "summarized earlier"])
@pytest.mark.parametrize("kind", ["fork", "compiled"])
def test_a_fork_gets_the_compacted_thread(kind, pages, is_async):
    emulator = playing(*reads(*range(pages)), delegates(kind), *reads(50), "Forked.", "Done.")
    bare = create_agent(emulator.chat_model(**SETTINGS), [read])
    compiled = {"name": "compiled", "description": "Reads.", "mode": "fork", "runnable": bare}
    agent = deep(emulator, middleware=recommended(), subagents=[*SUBAGENTS, compiled])
    said = {"messages": "TASK"}

    state = asyncio.run(agent.ainvoke(said, THREAD)) if is_async else agent.invoke(said, THREAD)

    assert state["messages"][-2].text == "Forked."
    assert sum(map(asks_for_summary, emulator.requests)) == 1
    for forked in emulator.requests[-3:-1]:
        found = [
            forked.prompt.count(part) for part in ("SUMMARY 1", "Page 0:", f"Page {pages - 1}:")
        ]
        assert (found, "SUBTASK" in forked.prompt) == ([1, 0, 1], True)


def their_summarization(*texts):
    model = GenericFakeChatModel(messages=iter(texts))
    return SummarizationMiddleware(
        model, backend=StateBackend(), trigger=("messages", 8), keep=("messages", 3)
    )


@pytest.mark.parametrize("use_profile", [False, True])
@pytest.mark.parametrize("pages", [4, 10], ids=["first summary", "after ours"])
def test_compact_conversation_takes_effect(pages, use_profile):
    given = []

    def summarize(messages):
        given.extend(messages)
        return "THEIRS"

    theirs = their_summarization()
    theirs._create_summary = summarize
    if use_profile:
        register_deepagents_profile(trigger=TRIGGER)
    middleware = [SummarizationToolMiddleware(theirs), *([] if use_profile else recommended())]
    compact = Reply(calls=[Call("compact_conversation")])
    emulator = playing(*reads(*range(pages)), compact, *reads(50), "Done.")

    say(deep(emulator, middleware=middleware))

    assert ("SUMMARY 1" in str(given), "Page 0:" in str(given)) == (pages == 10, pages == 4)
    for after in emulator.requests[-2:]:
        parts = ["TASK", "THEIRS", f"Page {pages - 1}:", f"Page {pages - 2}:", "SUMMARY"]
        assert [part in after.prompt for part in parts] == [True, True, True, False, False]


def test_a_summary_that_deepagents_wrote_before_is_kept_even_after_a_removal():
    saver = InMemorySaver()
    emulator = playing(*reads(*range(4)), "Done.", "Done.", "Done.")
    say(deep(emulator, middleware=[their_summarization("THEIRS")], checkpointer=saver))
    assert "THEIRS" in emulator.requests[-1].prompt

    agent = deep(emulator, middleware=recommended(), checkpointer=saver)
    messages = say(agent, "On")
    agent.update_state(THREAD, {"messages": [RemoveMessage(each.id) for each in messages[1:3]]})
    say(agent, "More")

    first, second = (each.prompt for each in emulator.requests[-2:])
    assert [part in first for part in ("TASK", "THEIRS", "Page 3:", "Page 0:")] == [
        True,
        True,
        True,
        False,
    ]
    assert second.startswith(first)


def test_a_remote_fork_gets_the_compacted_thread():
    runs = []

    def platform(request):
        runs.append(json.loads(request.content))
        return httpx.Response(200, json={"thread_id": "thread", "run_id": "run"})

    client = SyncLangGraphClient(
        httpx.Client(base_url=LOOPBACK, transport=httpx.MockTransport(platform))
    )
    remote = {
        "name": "remote",
        "description": "Reads.",
        "graph_id": "g",
        "url": LOOPBACK,
        "mode": "fork",
    }
    start = Call("start_async_task", {"description": "SUBTASK", "subagent_type": "remote"})
    emulator = playing(*reads(*range(8)), Reply(calls=[start]), "Done.")

    with patch("deepagents.middleware.async_subagents.get_sync_client", return_value=client):
        say(deep(emulator, middleware=recommended(), subagents=[remote]))

    forked = str(runs[-1]["input"]["messages"])
    parts = ["TASK", "SUMMARY", "Page 7:", "SUBTASK", "Page 0:", "deepseek_compaction"]
    assert [part in forked for part in parts] == [True, True, True, True, False, False]


def test_moving_an_attachment_to_a_file_is_no_edit_but_swapping_it_is(tmp_path):
    def photo(seed):
        block = {"type": "image", "base64": b64(picture(seed=seed)), "mime_type": "image/png"}
        return HumanMessage(["Look.", block], id="photo")

    backend = FilesystemBackend(tmp_path, virtual_mode=True)
    offloading = FilesystemMiddleware(backend=backend, offload_binary_content=True)
    emulator = playing("Done.", "Done.", "Done.")
    agent = deep(emulator, backend=backend, middleware=[offloading, *recommended()])
    loaded = ["TASK", ("ai", "Yes."), photo(1), ("ai", text("Long", 7000)), "More"]

    assert "base64" not in say(agent, loaded)[2].content[1]
    say(agent, "On")
    assert sum(map(asks_for_summary, emulator.requests)) == 1
    say(agent, [photo(2), "Again"])
    assert "SUMMARY 2" in emulator.requests[-1].prompt
