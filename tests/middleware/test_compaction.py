import asyncio
from itertools import pairwise

import pytest
from deepagents import create_deep_agent
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ModelRetryMiddleware, dynamic_prompt, wrap_model_call
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from benchmarks.bill import SETTINGS, text
from langchain_deepseek_messages import errors
from langchain_deepseek_messages.diagnostics import explain_thread
from langchain_deepseek_messages.middleware import (
    CompactionMiddleware,
    LoopGuardMiddleware,
    ModerationRecoveryMiddleware,
    PromptCacheMiddleware,
)
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Emulator, OutputLimit, Reply, Status
from tests.middleware.reader import (
    TRIGGER,
    Reader,
    Report,
    asks_for_summary,
    compaction,
    summary,
    tokens,
)
from tests.support import THREAD, calling, quietly, result

STATE_KEY = "deepseek_compaction"


@pytest.mark.parametrize("is_async", [False, True])
def test_the_requests_and_the_messages_stay_and_the_rest_is_summarized(is_async):
    reader = Reader()
    reader.ask("FIRST", 1)
    reader.ask("MIDDLE", 1)
    said = reader.input("LATEST", 12)
    agent = reader.agent
    state = asyncio.run(agent.ainvoke(said, THREAD)) if is_async else agent.invoke(said, THREAD)

    last = reader.requests[-1].prompt
    assert len(reader.summaries) == 2
    assert last.index("FIRST") < last.index("SUMMARY 2") < last.index("LATEST")
    assert not any(gone in last for gone in ("MIDDLE", "SUMMARY 1", "Page 0:"))
    assert "SUMMARY 1" in reader.summaries[1].prompt
    assert all(tokens(each) <= TRIGGER for each in reader.requests if not asks_for_summary(each))
    assert (state.keys(), len(state["messages"])) == ({"messages"}, 4 + 4 + 26)
    assert not any("SUMMARY" in message.text for message in state["messages"])


def test_between_summaries_every_request_extends_the_last():
    reader = Reader()
    reader.ask("Go", 14)
    turns = [each.prompt for each in reader.requests if not asks_for_summary(each)]
    rewritten = sum(not later.startswith(earlier) for earlier, later in pairwise(turns))
    assert rewritten == len(reader.summaries) == 2


@dynamic_prompt
def changing(request):
    return f"{text('Rules', 120)}There are {len(request.state['messages'])} messages."


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"middleware": [changing, compaction()]},
        {"middleware": [compaction(), changing]},
        {"middleware": [changing, compaction(), PromptCacheMiddleware()]},
        {"middleware": [PromptCacheMiddleware(), compaction(), changing]},
        {"middleware": [compaction(), PromptCacheMiddleware()], "response_format": Report},
        {"response_format": ToolStrategy(Report)},
        {"response_format": ProviderStrategy(Report)},
        {"response_format": Report, "settings": {"thinking": False}},
        {"settings": {"model": "deepseek-v4-pro"}},
        {"settings": {"output_version": "v1"}},
    ],
)
def test_a_summary_request_is_a_cache_hit_even_in_a_new_process(options):
    reader = Reader(**options)
    reader.page_tokens = lambda page: 1700
    for turn in range(4):
        state = reader.ask(f"Request {turn}", 1)
    assert reader.summaries
    assert all(each.cached_characters >= 0.85 * len(each.prompt) for each in reader.summaries)
    assert "SUMMARY" in reader.requests[-1].prompt
    assert state.get("structured_response") == (
        Report(verdict="Good") if "response_format" in options else None
    )


@pytest.mark.parametrize("place", ["constructor", "binding", "request"])
@pytest.mark.parametrize(
    "setting", [{"stop_sequences": ["\n\n"]}, {"response_format": {"type": "json_object"}}], ids=min
)
def test_the_models_settings_for_answers_do_not_shape_the_summary(setting, place):
    @wrap_model_call
    def setting_it(request, handler):
        bound = {"model": request.model.bind(**setting)}
        changes = {"binding": bound, "request": {"model_settings": setting}}
        return handler(request.override(**changes.get(place, {})))

    middleware = [setting_it, compaction(), PromptCacheMiddleware()]
    own = setting if place == "constructor" else {}
    reader = Reader(middleware, summary=f"GOAL\n\nLEFT {summary()}", settings=own)
    reader.page_tokens = lambda page: 2400
    reader.ask("Go", 3)
    (asked,) = reader.summaries
    assert asked.cached_characters >= 0.85 * len(asked.prompt)
    assert "GOAL\n\nLEFT" in reader.requests[-1].prompt


def test_a_large_new_result_is_not_paid_for_twice_and_prompt_updates_stay_in_place():
    reader = Reader([changing, compaction(), PromptCacheMiddleware()])
    reader.ask("Go", 5)
    (summary,) = reader.summaries
    assert summary.cached_characters >= 0.85 * len(summary.prompt)
    assert "left out" in summary.prompt
    assert "left out" not in reader.requests[-1].prompt


def test_a_deep_agent_uses_it_in_place_of_its_own():
    middleware = [CompactionMiddleware(9000, keep=1500), LoopGuardMiddleware()]
    reader = Reader([*middleware, PromptCacheMiddleware()], create=create_deep_agent)
    for request in "TASK", "AGAIN":  # as strings, which a deep agent gives no id
        reader.ask(request)
    state = reader.ask("AGAIN", 9)
    assert all(each.cached_characters >= 0.85 * len(each.prompt) for each in reader.summaries)
    assert [reader.requests[-1].prompt.count(s) for s in ("TASK", "SUMMARY", "AGAIN")] == [1] * 3
    assert len(state["messages"]) == 24


def test_later_middleware_sees_the_ids_that_the_state_has():
    seen = []

    @wrap_model_call
    def watching(request, handler):
        seen.append(
            [[m.id for m in each] for each in (request.messages, request.state["messages"])]
        )
        return handler(request)

    Reader([compaction(), watching], create=create_deep_agent).ask("Go")
    ((given, stored),) = seen
    assert given == stored


def test_messages_that_other_middleware_slips_in_are_not_taken_for_the_users():
    @wrap_model_call
    def slipping(request, handler):
        example = [HumanMessage("An example."), AIMessage("Its answer.")]
        messages = [*example, *request.messages, HumanMessage("A reminder.")]
        return handler(request.override(messages=messages))

    reader = Reader([slipping, compaction()])
    reader.ask("FIRST", 1)
    reader.ask("LATEST", 7)
    assert all(part in reader.requests[-1].prompt for part in ("FIRST", "SUMMARY", "LATEST"))
    assert "Page 0:" not in reader.requests[-1].prompt


@pytest.mark.parametrize("place", range(5))
def test_other_middleware_may_add_dicts_pairs_and_strings(place):
    @wrap_model_call
    def adding(request, handler):
        added = [{"role": "user", "content": "DICT"}, ("user", "PAIR"), "STRING"]
        return handler(request.override(messages=[*added, *request.messages]))

    ours = [
        compaction(),
        LoopGuardMiddleware(),
        ModerationRecoveryMiddleware(),
        PromptCacheMiddleware(),
    ]
    reader = Reader([changing, *ours[:place], adding, *ours[place:]])
    reader.ask("Go", 1)
    first, second = reader.requests
    assert all(part in first.prompt for part in ("DICT", "PAIR", "STRING"))
    assert second.prompt.startswith(first.prompt)


def test_instructions_replace_the_text():
    reader = Reader([CompactionMiddleware(TRIGGER, instructions="Be replaced by a summary.")])
    reader.ask("Go", 6)
    last = reader.summaries[0].body["messages"][-1]["content"][-1]
    assert last["text"] == "Be replaced by a summary."


def test_with_no_arguments_the_sizes_follow_the_context():
    small = {"models": {"deepseek-flash": {"context_window": 20_000}}, "max_tokens": 1000}
    reader = Reader([CompactionMiddleware()], window=20_000, settings=small)
    reader.page_tokens = lambda page: 2000
    reader.ask("Go", 9)
    assert len(reader.summaries) == 1
    assert 12_000 < max(map(tokens, reader.requests)) < 16_000
    assert not any(each.rejection for each in reader.requests)


@pytest.mark.parametrize("part", ["reasoning", "prompt"])
def test_all_of_a_request_counts(part):
    reader = Reader(system_prompt=text("Rules", 3500 if part == "prompt" else 6))
    reader.thinking_tokens = 1000 if part == "reasoning" else 6
    reader.ask("Go", 3)
    assert len(reader.summaries) == 1


def test_tools_count_before_the_service_has_counted_anything():
    def summaries(tools):
        emulator = Emulator(lambda request: summary())
        model = emulator.chat_model(**SETTINGS)
        history = ["Go", ("ai", text("One", 3000)), "More", ("ai", "Two"), "Again"]
        create_agent(model, tools, middleware=[compaction()]).invoke({"messages": history})
        return sum(map(asks_for_summary, emulator.requests))

    large = {"name": "large", "description": text("Tool", 3500), "input_schema": {"type": "object"}}
    assert (summaries([]), summaries([large])) == (0, 1)


def test_usage_that_was_summed_over_web_steps_is_not_taken_for_the_size():
    reader = Reader()
    reader.usage = {"input_tokens": 70_000, "server_tool_use": {"web_search_requests": 2}}
    reader.ask("Go", 4)
    assert not reader.summaries


def test_usage_that_was_summed_over_a_correction_is_not_either():
    def read(page: int) -> str:
        """Read a page."""
        return "Short."

    bad, good = (
        Reply(calls=[Call("read", arguments)]) for arguments in ('{"page": }', {"page": 1})
    )
    emulator = Emulator([bad, good, "Done."])
    history = ["Go", ("ai", text("One", 4000)), "More"]
    agent = create_agent(emulator.chat_model(**SETTINGS), [read], middleware=[compaction()])
    with quietly():
        messages = agent.invoke({"messages": history})["messages"]
    assert messages[3].usage_metadata["input_tokens"] > TRIGGER
    assert not any(map(asks_for_summary, emulator.requests))


@pytest.mark.parametrize(
    ("summary", "problem"),
    [
        (Reply(" ", thinking="Hmm."), "empty"),
        (OutputLimit("A summary that goes on", -5), "cut"),
        (Reply("No.", refusal=""), "refused"),
        (Reply("Soon.", calls=[Call("read", {"page": 0})]), "a tool call"),
        (text("Long", 9000), "no shorter"),
        (Status(400, "Content Exists Risk"), "ContentRefusedError"),
    ],
    ids=lambda value: value if len(str(value)) < 20 else "",
)
def test_a_bad_summary_replaces_nothing_and_is_not_tried_on_every_turn(summary, problem):
    reader = Reader(summary=summary)
    with pytest.warns(errors.DeepSeekWarning) as caught:
        reader.ask("Go", 9)
    assert any(problem in str(each.message) for each in caught)
    assert len(reader.summaries) == (1 if "efused" in problem else 3)
    assert "Page 0:" in reader.requests[-1].prompt


def test_after_a_failure_it_tries_again_later():
    reader = Reader(summary=Reply(" "))
    with quietly():
        reader.ask("Go", 6)
    reader._summary = None
    reader.ask("On", 4)
    assert "SUMMARY 4" in reader.requests[-1].prompt


def test_the_apology_of_retry_middleware_is_no_summary():
    reader = Reader([compaction(), ModelRetryMiddleware(max_retries=0)], summary=Status(500))
    reader.settings["max_retries"] = 0
    with pytest.warns(errors.HistoryWarning, match="not compacted"):
        reader.ask("Go", 6)
    assert "Page 0:" in reader.requests[-1].prompt


def test_an_overflow_compacts_and_tries_once_more():
    reader = Reader([CompactionMiddleware()], window=8000, settings={"max_tokens": 500})
    with quietly():
        assert reader.ask("TASK", 9)["messages"][-1].text == "Done."
    assert sum(bool(each.rejection) for each in reader.requests) == 1
    assert all(part in reader.requests[-1].prompt for part in ("TASK", "SUMMARY 1", "Page 8:"))


HUGE = text("Huge", 9000)


@pytest.mark.parametrize(
    ("turns_before", "huge"),
    [(0, HUGE), (2, HUGE), (1, [{"type": "text-plain", "text": HUGE, "mime_type": "text/plain"}])],
    ids=["first", "later", "document"],
)
def test_a_request_that_can_never_fit_fails_its_own_turn_only(turns_before, huge):
    reader = Reader([CompactionMiddleware()], window=8000, settings={"max_tokens": 500})
    for _ in range(turns_before):
        reader.ask("Go", 1)
    with pytest.raises(errors.ContextWindowExceededError):
        reader.ask([HumanMessage(huge)])
    with pytest.warns(errors.HistoryWarning, match="too large"):
        assert reader.ask("SHORT")["messages"][-1].text == "Done."
    assert all(part in reader.requests[-1].prompt for part in ("Huge:", "left out", "SHORT"))


LARGER, LARGE = text("Larger", 4500), text("Large", 4000)


@pytest.mark.parametrize(
    ("turns", "whole"),
    [
        ([[LARGE], [LARGER]], LARGER),
        ([["Go"], [LARGER, LARGE, "So?"]], LARGE),
        ([[LARGE, ("ai", "Yes."), LARGER, ("ai", "Yes."), "So?"]], LARGE),
        ([[text(f"Part {n}", 170) for n in range(60)]], text("Part 59", 170)),
    ],
    ids=["first and last", "one turn", "loaded", "many"],
)
def test_of_requests_that_do_not_fit_together_the_largest_earlier_one_is_cut(turns, whole):
    small = {"models": {"deepseek-flash": {"context_window": 8000}}, "max_tokens": 500}
    reader = Reader([CompactionMiddleware()], window=8000, settings=small)
    for turn in turns[:-1]:
        reader.ask(turn)
    with pytest.warns(errors.HistoryWarning, match="too large"):
        reader.ask(turns[-1])
    assert whole in reader.requests[-1].prompt
    with quietly():
        assert reader.ask("On")["messages"][-1].text == "Done."


def test_a_huge_result_is_no_reason_to_cut_a_request():
    small = {"models": {"deepseek-flash": {"context_window": 8000}}, "max_tokens": 500}
    reader = Reader([CompactionMiddleware()], window=8000, settings=small)
    reader.page_tokens = lambda page: 9000
    with pytest.warns(errors.HistoryWarning, match="too large"):
        reader.ask([LARGE, "Go"], 1)
    assert LARGE in reader.requests[-1].prompt


def test_a_thread_that_is_larger_than_the_context_is_summarized_in_parts():
    small = {"models": {"deepseek-flash": {"context_window": 8000}}, "max_tokens": 500}
    reader = Reader([CompactionMiddleware()], window=8000, settings=small)
    rounds = [(calling(str(n)), result(str(n), text(f"Old {n}", 1000))) for n in range(20)]
    reader.ask(["TASK", *(message for pair in rounds for message in pair)])
    assert not any(each.rejection for each in reader.requests)
    assert all(any(f"Old {n}:" in each.prompt for each in reader.requests) for n in range(20))


def test_a_result_too_large_to_keep_is_cut_and_the_others_are_left_alone():
    reader = Reader()
    reader.page_tokens = lambda page: 20_000 if page == 1 else 500
    with pytest.warns(errors.HistoryWarning, match="too large"):
        state = reader.ask("Go", 3)
    last = reader.requests[-1].prompt
    assert last.index("Page 1:") < last.index("characters are left out") < last.index("End of 1.")
    assert all(later.prompt.startswith(first.prompt) for first, later in pairwise(reader.requests))
    assert len(state["messages"][4].text) > 79_000


@pytest.mark.parametrize("route", ["messages", "async messages", "events"])
def test_the_summary_is_never_streamed(route):
    reader = Reader()
    agent, said = reader.agent, reader.input("Go", 6)

    async def collect(stream):
        return [part async for part in stream]

    if route == "messages":
        shown = [message.text for message, _ in agent.stream(said, THREAD, stream_mode="messages")]
    elif route == "async messages":
        parts = asyncio.run(collect(agent.astream(said, THREAD, stream_mode="messages")))
        shown = [message.text for message, _ in parts]
    else:
        events = asyncio.run(collect(agent.astream_events(said, THREAD, version="v2")))
        shown = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
    assert reader.summaries
    assert ("Done." in "".join(shown), "SUMMARY" in "".join(shown)) == (True, False)


def test_the_summary_is_billed_and_explained():
    reader = Reader(summary=["Let me read on.", None])
    with track_spend() as spend:
        messages = reader.ask("Go", 8)["messages"]
    assert spend.by_model["deepseek-flash"].requests == 9 + 2
    report = explain_thread(messages)
    assert report.totals == {"USD": pytest.approx(spend.total)}
    assert [bool(row.summary_cost) for row in report] == [bool(row.miss_cause) for row in report]
    causes = [row.miss_cause for row in explain_thread(messages).rows if row.miss_cause]
    assert causes == ["compaction shortened the history"]


def test_an_edit_of_what_was_summarized_brings_a_new_summary():
    reader = Reader()
    old = reader.ask("Go", 7)["messages"][2]
    reader.agent.update_state(THREAD, {"messages": old.model_copy(update={"content": "EDITED"})})
    reader.ask("On")
    assert "EDITED" in reader.summaries[1].prompt
    assert "SUMMARY 1" not in reader.summaries[1].prompt + reader.requests[-1].prompt


def test_removing_the_newest_messages_goes_back_to_the_summary_before():
    reader = Reader()
    messages = reader.ask("Go", 12)["messages"]
    assert "SUMMARY 2" in reader.requests[-1].prompt
    reader.agent.update_state(THREAD, {"messages": [RemoveMessage(m.id) for m in messages[15:]]})
    reader.ask("On")
    assert ("SUMMARY 1" in reader.requests[-1].prompt, len(reader.summaries)) == (True, 2)


def test_a_fork_from_before_the_summary_does_not_see_it():
    reader = Reader()
    reader.ask("Go", 2)
    early = reader.agent.get_state(THREAD).config
    reader.ask("On", 5)
    late = reader.agent.get_state(THREAD).config
    for checkpoint, is_compacted in (early, False), (late, True):
        reader.ask("Branch", config=checkpoint)
        prompt = reader.requests[-1].prompt
        assert ("SUMMARY 1" in prompt, "Page 0:" not in prompt) == (is_compacted, is_compacted)


def test_a_users_system_update_outlives_the_summary():
    reader = Reader(settings={"system_updates": "append"})
    reader.ask("Go", 1)
    reader.ask([HumanMessage("On"), SystemMessage("RULE")], 1)
    reader.ask("More", 6)
    assert all(part in reader.requests[-1].prompt for part in ("SUMMARY", "RULE"))


def test_another_providers_model_is_compacted_too():
    seen = []

    class Recording(GenericFakeChatModel):
        def _generate(self, messages, *args, **kwargs):
            seen.append([message.text[-20:] for message in messages])
            return super()._generate(messages, *args, **kwargs)

    agent = create_agent(
        Recording(messages=iter([summary().strip(), "Hi"])), middleware=[compaction()]
    )
    agent.invoke({"messages": ["Go", AIMessage(text("One", 9000)), "More"]})
    assert [part[-7:] for part in seen[-1]] == ["Go", "SUMMARY", "More"]


STORED_THREAD = [
    HumanMessage("FIRST", id="1"),
    AIMessage("OLD", id="2"),
    HumanMessage("LATEST", id="3"),
    calling("a", id="4"),
    result("a", "OLD", id="5"),
    calling("b", id="6"),
    result("b", "x" * 1000, id="7"),
]
VERSION_1 = {
    "version": 1,
    "summaries": [
        {
            "text": "SUMMARY",
            "kept_from": "6",
            "pinned": ["3"],
            "message_count": 7,
            "digest": "0a82656e74b21de6909c8d6ddd9eb70b1696f2dc37473d13e30dafaead5c5542",
        }
    ],
    "cuts": {"7": 300},
    "failures": 0,
    "retry_at": 0,
    "prompt": None,
}


def continued_from(record):
    class Unsealed(AgentState):
        deepseek_compaction: object

    saver = InMemorySaver()
    earlier = Reader([changing], saver=saver, state_schema=Unsealed).agent
    earlier.update_state(THREAD, {"messages": STORED_THREAD, STATE_KEY: record}, as_node="tools")
    reader = Reader(saver=saver)
    reader.ask([])
    return reader.requests[0].prompt, saver.get(THREAD)["channel_values"][STATE_KEY]


def test_version_1_of_the_stored_record_opens():
    """Users' checkpoints hold this. Never change it to make the test pass."""
    prompt, record = continued_from(VERSION_1)
    parts = ["FIRST", "SUMMARY", "LATEST", "700 characters are left out"]
    assert sorted(parts, key=prompt.index) == parts
    assert ("OLD" in prompt, record) == (False, VERSION_1)


@pytest.mark.parametrize("record", [5, {"summaries": [{}]}, VERSION_1 | {"version": 2}])
def test_a_damaged_or_newer_record_shows_the_whole_thread(record):
    prompt, _ = continued_from(record)
    assert ("OLD" in prompt, "SUMMARY" in prompt) == (True, False)


@pytest.mark.parametrize(
    "arguments",
    [{"trigger": 0}, {"trigger": ("tokens", 9)}, {"trigger": 9, "keep": 9}, {"instructions": " "}],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(errors.InvalidRequestError):
        CompactionMiddleware(**arguments)
