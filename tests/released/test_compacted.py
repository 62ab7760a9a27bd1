"""Threads with a version 1 compaction record go on, and send what the code that wrote it sent."""

import json
import sqlite3
from pathlib import Path

import pytest

from langchain_deepseek_messages.testing import Emulator
from tests.released import compacted
from tests.support import THREAD

STORED = Path(__file__).parent / "compacted_1"


def opened(kind):
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.executescript((STORED / f"{kind}.sql").read_text())
    return database


def comparable(body):
    """Leave out the tools, since deepagents may reword its own."""
    return json.dumps({**body, "tools": None})


@pytest.mark.parametrize("kind", compacted.KINDS)
def test_the_thread_sends_the_same_bytes(kind):
    released = [json.loads(line) for line in (STORED / f"{kind}.jsonl").read_text().splitlines()]
    assert "pages are left" in str(released[0])
    assert any(compacted.INSTRUCTIONS in str(body) for body in released)

    sent = compacted.go_on(kind, opened(kind))

    assert list(map(comparable, sent)) == list(map(comparable, released))


def test_the_node_at_which_a_thread_was_paused_keeps_its_name():
    agent = compacted.build("paused", opened("paused"), Emulator([]))
    assert agent.get_state(THREAD).next == (compacted.PAUSE,)
    assert {name for name in agent.nodes if "." in name} == {
        compacted.PAUSE,
        "ModerationRecoveryMiddleware.before_agent",
    }
