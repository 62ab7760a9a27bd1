"""Threads with earlier compaction records go on, and send what the code that wrote them sent."""

import json
import sqlite3
from pathlib import Path

import pytest
from langchain_core.messages import RemoveMessage

from langchain_deepseek_messages.history import prune_summarized
from langchain_deepseek_messages.testing import Emulator
from tests.released import compacted
from tests.support import THREAD

HERE = Path(__file__).parent
THREADS = [(1, "agent"), (1, "paused"), (1, "deep"), *((2, kind) for kind in compacted.KINDS)]


def opened(version, kind):
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.executescript((HERE / f"compacted_{version}/{kind}.sql").read_text())
    return database


def released(version, kind):
    lines = (HERE / f"compacted_{version}/{kind}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def comparable(body):
    """Leave out the tools, since deepagents may reword its own."""
    return json.dumps({**body, "tools": None})


def summary_in(body):
    """Return the summary, which says how many pages were left when it was written."""
    texts = (block.get("text", "") for block in body["messages"][0]["content"])
    return next(text for text in texts if "pages are left" in text)


@pytest.mark.parametrize(("version", "kind"), THREADS)
def test_the_thread_sends_the_same_bytes(version, kind):
    expected = released(version, kind)
    assert summary_in(expected[0])
    assert any(compacted.INSTRUCTIONS in str(body) for body in expected)

    sent = compacted.go_on(kind, opened(version, kind))

    assert list(map(comparable, sent)) == list(map(comparable, expected))


@pytest.mark.parametrize("kind", ["agent", "deep", "pruned", "deep_pruned"])
def test_version_2_can_be_pruned_and_then_outlives_all_newer_messages(kind):
    database = opened(2, kind)
    compacted.update(kind, database, prune_summarized)
    compacted.update(kind, database, lambda messages: [RemoveMessage(m.id) for m in messages[1:]])
    first, *_ = compacted.take_turn(kind, database, "THIRD", [])
    assert summary_in(first) == summary_in(released(2, kind)[0])


@pytest.mark.parametrize(("removed", "stays"), [(slice(1, 4), True), (slice(5, 6), False)])
def test_version_2_notices_a_removal_other_than_of_the_oldest(removed, stays):
    database = opened(2, "agent")
    compacted.update(
        "agent", database, lambda thread: [RemoveMessage(m.id) for m in thread[removed]]
    )
    first, *_ = compacted.take_turn("agent", database, "THIRD", [])
    assert (summary_in(released(2, "agent")[0]) in str(first).replace("\\n", "\n")) == stays


def test_version_2_does_not_come_back_after_a_removal_that_version_3_noticed():
    database = opened(2, "agent")
    compacted.take_turn("agent", database, "THIRD", [])
    compacted.update("agent", database, lambda thread: [RemoveMessage(thread[0].id)])
    first, *_ = compacted.take_turn("agent", database, "FOURTH", [])
    assert summary_in(released(2, "agent")[0]) not in str(first).replace("\\n", "\n")


def test_version_2_notices_an_edit():
    database = opened(2, "agent")
    edit = {"content": "EDITED"}
    compacted.update("agent", database, lambda thread: thread[2].model_copy(update=edit))
    first, *_ = compacted.take_turn("agent", database, "THIRD", [])
    assert ("EDITED" in str(first), "pages are left" in str(first)) == (True, False)


@pytest.mark.parametrize("version", [1, 2])
def test_the_next_reply_carries_the_current_version(version):
    database = opened(version, "agent")
    compacted.take_turn("agent", database, "THIRD", [])
    reply = (
        compacted.build("agent", database, Emulator([])).get_state(THREAD).values["messages"][-1]
    )
    assert reply.response_metadata["deepseek_compaction"]["version"] == 3


@pytest.mark.parametrize("version", [1, 2])
def test_the_node_at_which_a_thread_was_paused_keeps_its_name(version):
    agent = compacted.build("paused", opened(version, "paused"), Emulator([]))
    assert agent.get_state(THREAD).next == (compacted.PAUSE,)
    assert {name for name in agent.nodes if "." in name} == {
        compacted.PAUSE,
        "ModerationRecoveryMiddleware.before_agent",
    }
