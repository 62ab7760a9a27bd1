"""The summary travels on a message."""

import json
from itertools import pairwise

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_anthropic import ChatAnthropic
from langchain_core.load import dumps, loads
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
)
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.bill import text
from langchain_deepseek_messages import errors
from langchain_deepseek_messages.middleware import ModerationRecoveryMiddleware
from langchain_deepseek_messages.testing import Status
from tests.middleware.reader import (
    RECORD,
    Reader,
    answers,
    carriers,
    compaction,
    through_json,
    without_ids,
)
from tests.support import KEY, THREAD, quietly

LOOPBACK = "http://127.0.0.1:9"


@pytest.mark.parametrize(
    "keep",
    [
        list,
        through_json,
        lambda messages: loads(dumps(messages), allowed_objects="messages"),
        lambda messages: [message.model_dump() for message in messages],
        without_ids,
    ],
    ids=["list", "messages_to_dict", "dumps", "model_dump", "no ids"],
)
def test_a_caller_who_keeps_only_messages_sends_what_a_checkpointer_would(keep):
    checkpointed, bare, history = Reader(), Reader(saver=None), []
    for reader in checkpointed, bare:
        reader.page_tokens = lambda page: 20_000 if page == 9 else 1000
    with quietly():
        for turn in range(12):
            checkpointed.ask("Go on", turn % 3)
            history = keep(bare.ask([*history, "Go on"], turn % 3)["messages"])
    assert len(bare.summaries) >= 2
    assert [each.prompt for each in bare.requests] == [
        each.prompt for each in checkpointed.requests
    ]


def test_a_store_may_reorder_keys():
    reader = Reader(saver=None)
    blocks = HumanMessage([{"type": "text", "text": "Go"}])
    history = reader.ask([blocks, AIMessage("Yes."), blocks.model_copy()], 7)["messages"]
    reader.ask([*through_json(history, sort_keys=True), "On"])
    assert (len(reader.summaries), "SUMMARY 1" in reader.requests[-1].prompt) == (1, True)


def test_a_leading_system_message_may_change():
    reader = Reader(saver=None)
    _, *history = reader.ask([SystemMessage("It is noon."), "Go"], 7)["messages"]
    reader.ask([SystemMessage("It is one."), *history, "On"])
    assert len(reader.summaries) == 1
    assert all(part in reader.requests[-1].prompt for part in ("It is one.", "SUMMARY 1"))


def test_an_agent_that_is_a_node_keeps_its_summary_and_does_not_stream_it():
    alone, inside = Reader(), Reader(saver=None)
    graph = StateGraph(MessagesState).add_node("agent", inside.agent).add_edge(START, "agent")
    graph, shown = graph.compile(InMemorySaver()), ""
    for turn in range(12):
        alone.ask(f"Request {turn}", 1)
        said = inside.input(f"Request {turn}", 1)
        parts = graph.stream(said, THREAD, stream_mode="messages", subgraphs=turn % 2 == 0)
        shown += "".join((part[1] if turn % 2 == 0 else part)[0].text for part in parts)
    assert (answers(inside), len(inside.summaries)) == (answers(alone), 2)
    assert ("Done." in shown, "SUMMARY" in shown) == (True, False)


def test_only_the_first_reply_that_was_written_from_a_summary_carries_it():
    reader = Reader()
    messages = reader.ask("Go", 14)["messages"]
    replies = [message for message in messages if message.type == "ai"]
    firsts = [
        next(r for r, p in zip(replies, answers(reader), strict=True) if f"SUMMARY {n}" in p)
        for n in (1, 2)
    ]
    assert carriers(messages) == firsts


@pytest.mark.parametrize("peer", [ChatOpenAI, ChatAnthropic])
def test_other_providers_models_take_the_history(peer):
    messages = Reader().ask("Go", 7)["messages"]
    payload = peer(model="any", api_key=KEY, base_url=LOOPBACK)._get_request_payload(messages)
    assert carriers(messages)
    assert ("Page 0:" in str(payload), "SUMMARY" in str(payload)) == (True, False)


@pytest.mark.parametrize("after", [[], ["On"]], ids=["kept", "replaced"])
def test_it_survives_langchains_patch_for_an_invalid_call(after):
    reader = Reader()
    invalid = {"name": "read", "args": "{", "id": "bad", "error": None}
    reply = AIMessage(text("Long", 2000), invalid_tool_calls=[invalid])
    with quietly():
        reader.ask(["Go", AIMessage(text("Old", 5000)), "More", reply, *after], 2)
    assert len(reader.summaries) == 1
    assert all(later.startswith(earlier) for earlier, later in pairwise(answers(reader)))


@pytest.mark.parametrize("withheld", ["End of 5.", '"page": 5'], ids=["result", "reply"])
def test_it_survives_moderation(withheld):
    reader = Reader([compaction(), ModerationRecoveryMiddleware()])
    respond = reader.emulator._responder
    reader.emulator._responder = lambda request: (
        Status(400, "Content Exists Risk")
        if withheld in json.dumps(request.body)
        else respond(request)
    )
    with pytest.warns(errors.HistoryWarning, match="withheld"):
        reader.ask("Go", 8)
    assert all(part in reader.requests[-1].prompt for part in ("SUMMARY", "withheld"))
    assert len({each.split("SUMMARY ")[1][0] for each in answers(reader) if "SUMMARY" in each}) == 1


def test_what_other_middleware_changes_in_a_request_is_no_edit():
    @wrap_model_call
    def stamping(request, handler):
        stamp = f" {len(request.messages)}"
        stamped = [
            m.model_copy(update={"content": m.text + stamp}) if m.type == "tool" else m
            for m in request.messages
        ]
        return handler(request.override(messages=stamped))

    reader = Reader([stamping, compaction()])
    reader.ask("Go", 8)
    assert len(reader.summaries) == 1


def test_the_pause_after_a_failure_travels_too():
    reader, history = Reader(summary=Status(401), saver=None), []
    with quietly():
        for _ in range(7):
            history = reader.ask([*history, "Go on"], 1)["messages"]
    assert len(reader.summaries) == 1


@pytest.mark.parametrize("damage", [5, {"version": 4}, {"summary": {"text": 1}}])
def test_a_damaged_or_newer_record_is_ignored(damage):
    reader = Reader(saver=None)
    history = reader.ask("Go", 7)["messages"]
    metadata = carriers(history)[0].response_metadata
    metadata[RECORD] = metadata[RECORD] | damage if isinstance(damage, dict) else damage
    reader.ask([*history, "On"])
    assert "SUMMARY 1" not in reader.requests[-1].prompt


def test_the_records_grow_linearly():
    reader = Reader()
    records = [
        each.response_metadata[RECORD] for each in carriers(reader.ask("Go", 60)["messages"])
    ]
    sizes = [len(json.dumps(record)) for record in records]
    assert len(sizes) > 10
    assert max(sizes[3:]) <= max(sizes[:3]) + 10


@pytest.mark.parametrize("mode", ["updates", "values", "debug"])
def test_the_state_does_not_show_the_system_prompt(mode):
    reader = Reader(system_prompt="SECRET RULES")
    shown = list(reader.agent.stream(reader.input("Go", 7), THREAD, stream_mode=mode))
    shown += reader.agent.get_state_history(THREAD)
    assert "SECRET RULES" in str(list(reader.saver.list(THREAD)))
    assert "SECRET RULES" not in f"{shown} {dumps(shown)}"


def test_a_client_cannot_set_the_prompt_of_a_summary_request():
    reader = Reader()
    reader.ask("Go", 5)
    reader.agent.update_state(THREAD, {RECORD: {"version": 1, "prompt": "FORGED"}})
    reader.ask(text("On", 1500))
    assert reader.summaries
    assert not any("FORGED" in each.prompt for each in reader.requests)
