import asyncio
import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

import httpx
import pytest
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelFallbackMiddleware,
    SummarizationMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.chat_models import base, init_chat_model
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import ConfigurableField
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks import cache
from langchain_deepseek_messages import errors, register_provider
from langchain_deepseek_messages.middleware import PromptCacheMiddleware
from langchain_deepseek_messages.middleware._sealed import seal
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import KEY, THREAD, get_time, get_weather

KEEPING = PromptCacheMiddleware(keep_old_prompts=True)
DEFERRED = {"defer_loading": True}
NOTICE = "The earlier system instructions no longer apply. These replace them.\n\n"


class Setup(AgentMiddleware):
    """Stands for other middleware, which sets the prompt and selects the tools."""

    def __init__(self, prompt, names):
        self._prompt, self._names = prompt, names

    def wrap_model_call(self, request, handler):
        by_name = {tool.name: tool for tool in request.tools}
        by_name["get_deferred"] = by_name["get_weather"].model_copy(update={"extras": DEFERRED})
        tools = [by_name[f"get_{name}"] for name in self._names.split()]
        system = SystemMessage(self._prompt) if self._prompt else None
        return handler(request.override(system_message=system, tools=tools))

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)


def run(*turns, others=(), ours=(KEEPING,), first="Go", is_async=False, bound=None, **settings):
    """Build a new agent for each turn, so that only the checkpoint carries anything over."""
    emulator, saver = Emulator(lambda request: "OK"), InMemorySaver()
    for number, turn in enumerate(turns):
        middleware = [*others, Setup(*turn), *ours]
        model = emulator.chat_model(**settings)
        model = model.bind(**bound) if bound else model
        agent = create_agent(
            model, [get_weather, get_time], middleware=middleware, checkpointer=saver
        )
        state = {"messages": "On" if number else first}
        state = (
            asyncio.run(agent.ainvoke(state, THREAD)) if is_async else agent.invoke(state, THREAD)
        )
        assert state.keys() == {"messages"}
    return emulator.requests


def extensions(requests):
    return [later.prompt.startswith(earlier.prompt) for earlier, later in pairwise(requests)]


def test_every_prompt_of_a_changing_30_turn_agent_extends_the_one_before():
    with_it, without = cache.run_agent([KEEPING]), cache.run_agent([])
    assert (cache.rewritten_prompts(with_it), cache.rewritten_prompts(without)) == (0, 11)
    assert cache.uncached_share(with_it) < cache.uncached_share(without) / 5
    assert "phase 9" in with_it[-1].prompt
    assert with_it[-1].tool_names == without[-1].tool_names


@pytest.mark.parametrize("is_async", [False, True])
def test_changes_go_out_inside_the_history(is_async):
    turns = [("A", "time"), ("B", "time"), ("B", "weather time"), ("A", "time weather")]
    requests = run(*turns, turns[-1], is_async=is_async, system_updates="append")

    body = requests[-1].body
    updates = [turn["content"][0] for turn in body["messages"] if turn["role"] == "system"]
    assert all(extensions(requests))
    assert body["system"] == "A"
    assert [block.get("text") or block["tool"]["name"] for block in updates] == [
        NOTICE + "B",
        "get_weather",
        NOTICE + "A",
    ]


def on_defaults(*prompts, tools=()):
    turns = zip(prompts, tools or ["time"] * len(prompts), strict=True)
    return run(*turns, ours=[PromptCacheMiddleware()])


def test_a_withdrawn_prompt_is_withdrawn():
    _, *later = on_defaults("You serve an admin: SECRET.", *["You serve a guest."] * 2)
    assert not any("SECRET" in each.prompt or NOTICE in each.prompt for each in later)
    assert (later[0].body["system"], extensions(later)) == ("You serve a guest.", [True])


def test_a_prompt_that_only_grows_keeps_the_cache():
    assert all(extensions(on_defaults("A", "A B", "A B", "A B C")))


def test_a_withdrawn_addition_goes_and_the_prompt_and_tools_around_it_stay():
    tools = ["time", "time", "weather time", "weather time"]
    _, _, before, last = on_defaults("A", "A B", "A B SECRET", "A B C", tools=tools)
    assert ("SECRET" in last.prompt, newest_prompt(last)) == (False, "A B C")
    assert last.body["messages"][:6] == before.body["messages"][:6]
    assert "tool_addition" in str(last.body["messages"][6])


def phases(script, *others):
    """Return a function that takes a turn with a tool call, under two prompts."""
    emulator, prompts = Emulator(script), []
    middleware = [*others, dynamic_prompt(lambda request: prompts[0]), PromptCacheMiddleware()]

    def get_time() -> str:
        """Get the time."""
        del prompts[0]
        return "Noon."

    agent = create_agent(
        emulator.chat_model(), [get_time], middleware=middleware, checkpointer=InMemorySaver()
    )

    def turn(first, second, said="Go"):
        prompts[:] = first, second
        agent.invoke({"messages": said}, THREAD)
        return emulator.requests

    return turn


ASKING = Reply(calls=[Call("get_time")])


def test_within_a_run_a_change_is_an_update_until_the_users_next_turn():
    turn = phases([ASKING, "OK"] * 2)
    turn("SECRET", "B")
    requests = turn("B", "C")
    assert extensions(requests) == [True, False, True]
    assert ["SECRET" in each.prompt for each in requests] == [True, True, False, False]


@pytest.mark.parametrize(
    ("said", "stays"),
    [
        ([HumanMessage("Feedback", additional_kwargs={"lc_source": "rubric"})], True),
        (["Go", HumanMessage("A skill", additional_kwargs={"lc_source": "skills"})], False),
        (
            ["Go", AIMessage("Noted."), HumanMessage("Hm", additional_kwargs={"lc_source": "x"})],
            False,
        ),
    ],
)
def test_only_the_users_own_message_begins_a_turn(said, stays):
    turn = phases([ASKING, "OK"] * 2)
    turn("SECRET", "SECRET")
    assert ("SECRET" in turn("B", "B", said)[2].prompt) == stays


def test_a_prompt_stays_withdrawn_if_a_fallback_took_the_users_turn():
    spare = Emulator([ASKING]).chat_model(model="deepseek-v4-pro")
    turn = phases([ASKING, "OK", Status(402), "OK"], ModelFallbackMiddleware(spare))
    turn("SECRET", "SECRET")
    assert "SECRET" not in turn("B", "B")[-1].prompt


def test_it_sees_through_a_binding():
    assert extensions(run(("A", "time"), ("B", "time"), bound={"temperature": 0})) == [True]


def test_it_follows_a_binding_to_a_model_that_takes_no_updates():
    requests = run(("A", ""), ("B", ""), bound={"model": "deepseek-v4-pro"})
    assert [request.body["system"] for request in requests] == ["A", "B"]


def test_the_threads_own_opening_stays_in_every_prompt():
    requests = run(("A", "time"), ("B", "time"), first=[SystemMessage("Own"), "Go"])
    assert extensions(requests) == [True]
    assert requests[1].body["messages"][-1]["content"][0]["text"] == NOTICE + "B\n\nOwn"


def test_a_deferred_tool_stays_hidden_until_it_is_revealed():
    with pytest.warns(UserWarning, match="defer_loading"):
        requests = run(("A", "time"), ("A", "time deferred"), ("A", "weather time"))
    assert extensions(requests) == [True, True]
    assert ["get_weather" in request.prompt for request in requests] == [False, False, True]


def test_removal_wins_and_starts_a_new_baseline():
    requests = run(("A", "time weather"), ("B", "time weather"), ("B", "time"), ("C", "time"))
    assert extensions(requests) == [True, False, True]
    assert (requests[-1].body["system"], requests[-1].tool_names) == ("B", ["get_time"])


def test_a_prompt_that_is_taken_away_does_not_stay_in_force():
    assert "system" not in run(("A", "time"), ("", "time"))[-1].body


def test_it_recovers_after_summarization():
    summarizer = GenericFakeChatModel(messages=iter(["Summary"]))
    others = [SummarizationMiddleware(summarizer, trigger=("messages", 7), keep=("messages", 1))]
    requests = run(*((prompt, "time") for prompt in "ABCDE"), others=others)
    assert extensions(requests) == [True, True, False, True]
    assert requests[-1].body["system"] == "D"


@pytest.mark.parametrize(
    "options",
    [
        {"model": "deepseek-v4-pro"},
        {"base_url": "http://127.0.0.1"},
        {"first": ["Go", SystemMessage("Note")], "system_updates": "append"},
    ],
)
def test_where_an_update_cannot_go_it_changes_nothing(options):
    turns = [("A", "time"), ("B", "weather time")]
    with_it, without = run(*turns, **options), run(*turns, ours=(), **options)
    assert [request.prompt for request in with_it] == [request.prompt for request in without]


def test_a_route_with_only_one_capability():
    turns = [("A", "time"), ("B", "time"), ("B", "weather time")]
    requests = run(*turns, mid_conversation_tools=False)
    assert extensions(requests) == [True, False]
    assert requests[-1].body["system"] == "B"


def test_another_model_is_left_alone():
    model = GenericFakeChatModel(messages=iter(["Hi"]))
    agent = create_agent(model, middleware=[KEEPING], checkpointer=InMemorySaver())
    assert agent.invoke({"messages": "Go"}, THREAD)["messages"][-1].text == "Hi"
    assert agent.get_state(THREAD).values.keys() == {"messages"}


def thread_with(model, prompts, said="On"):
    """Take one turn for each prompt, and return the agent."""
    saver = InMemorySaver()
    for prompt in prompts:
        middleware = [Setup(prompt, "time"), KEEPING]
        agent = create_agent(
            model, [get_weather, get_time], middleware=middleware, checkpointer=saver
        )
        agent.invoke({"messages": said}, THREAD)
    return agent


def test_a_long_changing_prompt_fills_neither_the_window_nor_the_checkpoints():
    emulator = Emulator(lambda request: "OK", context_window=131_000)
    prompts = [f"{turn:>4}" * 10_000 for turn in range(40)]
    agent = thread_with(emulator.chat_model(max_tokens=100), prompts, said="word" * 1200)

    assert not any(request.rejection for request in emulator.requests)
    assert any(extensions(emulator.requests))
    sizes = Counter()
    for (_, _, channel, _), (_, blob) in agent.checkpointer.blobs.items():
        sizes[channel] += len(blob)
    assert 0 < sizes["deepseek_prompt_cache"] < sizes["messages"] / 2


def test_a_long_prompt_that_stays_is_not_stored_and_tools_are_still_added():
    assert extensions(run(("A" * 9000, "time"), ("A" * 9000, "weather time"))) == [True]


def test_overflow_starts_a_new_baseline():
    emulator = Emulator(lambda request: "OK", context_window=1200)
    thread_with(emulator.chat_model(max_tokens=9), ["A" * 1900, "B" * 1900])
    assert [bool(request.rejection) for request in emulator.requests] == [False, True, False]
    assert emulator.requests[-1].body["system"] == "B" * 1900


@pytest.mark.parametrize(
    "entries",
    [None, [], [5], [{}], [{"prompt": "A"}], [{"prompt": "A", "reply_id": [], "tools": 1}]],
)
def test_a_damaged_ledger_starts_a_baseline(entries):
    emulator = Emulator(lambda request: "OK")
    agent = thread_with(emulator.chat_model(), "AB")
    ledger = {"version": 1, "model": "deepseek-flash", "entries": entries}
    agent.update_state(THREAD, {"deepseek_prompt_cache": seal(ledger)})
    agent.invoke({"messages": "On"}, THREAD)
    assert emulator.requests[-1].body["system"] == "B"


def test_behind_with_fallbacks_only_our_model_gets_the_updates():
    ours, other = Emulator(["OK", "OK", Status(400)]), Emulator(["Fallback"])
    fallback = other.chat_model(base_url="http://127.0.0.1")
    thread_with(ours.chat_model().with_fallbacks([fallback]), "ABC")
    assert extensions(ours.requests) == [True, True]
    assert other.requests[0].body["system"] == "C"


def newest_prompt(request):
    updates = [turn["content"] for turn in request.body["messages"] if turn["role"] == "system"]
    texts = [block["text"] for content in updates for block in content if "text" in block]
    return texts[-1].removeprefix(NOTICE) if texts else request.body["system"]


@dynamic_prompt
def counting(request):
    return f"{request.system_prompt} There are {len(request.messages)} messages."


@wrap_model_call
def remembering(request, handler):
    system = SystemMessage(f"{request.system_prompt} Remember the milk.")
    return handler(request.override(system_message=system))


@wrap_model_call
def prepending(request, handler):
    return handler(request.override(messages=[SystemMessage("Be kind."), *request.messages]))


def three_turns(create, middleware, **options):
    emulator = Emulator(lambda request: "OK")
    agent = create(
        emulator.chat_model(),
        [get_time],
        middleware=middleware,
        checkpointer=InMemorySaver(),
        **options,
    )
    for _ in range(3):
        agent.invoke({"messages": "Go on. " * 1500}, THREAD)
    return emulator.requests


@pytest.mark.parametrize("step", [1, -1])
def test_in_any_order_the_newest_prompt_is_what_the_model_would_have_seen(step):
    others = [counting, prepending, remembering][::step]
    without = three_turns(create_agent, others, system_prompt="A.")
    for place in range(4):
        middleware = [*others[:place], KEEPING, *others[place:]]
        with_it = three_turns(create_agent, middleware, system_prompt="A.")
        assert list(map(newest_prompt, with_it)) == [each.body["system"] for each in without]
        assert all(extensions(with_it))


def test_a_deep_agents_skills_and_memory_are_in_every_update(tmp_path):
    (tmp_path / "AGENTS.md").write_text("Remember the milk.")
    (tmp_path / "skills/knots").mkdir(parents=True)
    (tmp_path / "skills/knots/SKILL.md").write_text("---\nname: knots\ndescription: Ties.\n---\n")
    backend = FilesystemBackend(tmp_path, virtual_mode=True)
    options = {"backend": backend, "skills": ["/skills/"], "memory": ["/AGENTS.md"]}
    with_it = three_turns(create_deep_agent, [counting, KEEPING], **options)
    for part in "Remember the milk.", "knots", "There are 5 messages.":
        assert part in newest_prompt(with_it[-1])
    assert all(extensions(with_it))


def test_a_model_that_later_middleware_swaps_in_gets_the_plain_request():
    other = Emulator(lambda request: "OK")

    @wrap_model_call
    def swapping(request, handler):
        is_last = len(request.messages) == 5
        return handler(request.override(model=other.chat_model()) if is_last else request)

    with pytest.warns(errors.SettingsWarning, match="List it after"):
        three_turns(create_agent, [counting, KEEPING, swapping], system_prompt="A.")
    assert other.requests[0].body["system"] == "A. There are 5 messages."


@pytest.mark.parametrize(("chosen", "takes_updates"), [("flash", True), ("v4-pro", False)])
def test_it_follows_a_configurable_model_to_the_runs_choice(monkeypatch, chosen, takes_updates):
    monkeypatch.setattr(base, "_BUILTIN_PROVIDERS", dict(base._BUILTIN_PROVIDERS))
    register_provider()
    emulator = Emulator(lambda request: "OK")
    model = init_chat_model(
        "deepseek-flash",
        model_provider="deepseek_messages",
        configurable_fields=["model"],
        api_key=KEY,
        http_client=httpx.Client(transport=emulator.transport),
    )
    middleware = [counting, KEEPING]
    agent = create_agent(
        model, [get_time], system_prompt="A.", middleware=middleware, checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "1", "model": f"deepseek-{chosen}"}}
    for _ in range(2):
        agent.invoke({"messages": "Go"}, config)
    assert extensions(emulator.requests) == [takes_updates]


def test_it_follows_configurable_fields():
    emulator = Emulator(lambda request: "OK")
    model = emulator.chat_model().configurable_fields(temperature=ConfigurableField("heat"))
    thread_with(model, "AB")
    assert extensions(emulator.requests) == [True]


def test_a_calls_system_argument_stays_in_every_prompt():
    requests = run(("A", "time"), ("B", "time"), bound={"system": "First"})
    assert (extensions(requests), newest_prompt(requests[1])) == ([True], f"First\n\n{NOTICE}B")


def test_a_users_own_update_goes_as_written():
    requests = run(("A", "time"), first=["Go", SystemMessage("Mine")], system_updates="replace")
    assert requests[0].body["messages"][-1]["content"][0]["text"] == "Mine"


@pytest.mark.parametrize(("name", "prompt"), [("texts", "B"), ("digest", "A" * 4200)], ids=len)
def test_a_ledger_of_version_2_still_gives_the_same_request(name, prompt):
    """Commit d033f38 wrote the file, with the next request that it sent, less the replies."""
    stored = json.loads((Path(__file__).parent / "stored/ledger_2.json").read_text())[name]
    emulator = Emulator(["OK"])
    middleware = [Setup(prompt, "weather time"), KEEPING]
    agent = create_agent(
        emulator.chat_model(),
        [get_weather, get_time],
        middleware=middleware,
        checkpointer=InMemorySaver(),
    )
    state = {"messages": stored["messages"], "deepseek_prompt_cache": seal(stored["ledger"])}
    agent.update_state(THREAD, state, as_node="model")
    agent.invoke({"messages": "On"}, THREAD)
    body = emulator.requests[0].body
    turns = [turn if turn["role"] != "assistant" else None for turn in body["messages"]]
    assert (turns, body["tools"]) == (stored["next_turns"], stored["next_tools"])
