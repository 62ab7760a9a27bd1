import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage

from langchain_deepseek_messages.errors import HistoryWarning
from tests.support import (
    end,
    quietly,
    replaying,
    result,
    sent,
    start,
    text,
    thinking,
    tool_use,
)

# Version 1, as users have stored it. This must open in every later release.
STORED = {
    "version": 1,
    "protocol": "messages",
    "model": "deepseek-flash",
    "blocks": [
        {"kind": "thinking", "length": 6, "signature": "S1"},
        {"kind": "text", "length": 3},
        {"kind": "thinking", "length": 4, "signature": ""},
        {"kind": "text", "length": 3},
        {"kind": "tool_use", "id": "a"},
    ],
}
CALL = {"name": "get_weather", "args": {"city": "Oslo"}, "id": "a"}


def stored(envelope=STORED, content="OneTwo", reasoning="secretplan", calls=(CALL,)):
    extra = {"reasoning_content": reasoning, "deepseek_replay": envelope}
    return AIMessage(content, tool_calls=list(calls), additional_kwargs=extra)


def replay(message, **settings):
    results = [result(call["id"]) for call in message.tool_calls] or [HumanMessage("On")]
    return sent(["Go", message, *results], **settings).body["messages"][1]["content"]


def signatures(blocks):
    return [block["signature"] for block in blocks if "signature" in block]


def test_a_reply_gets_the_stored_format():
    events = [start(), *thinking(0, "secret", "S1"), *text(1, "One"), *thinking(2, "plan", "")]
    events += [*text(3, "Two"), *tool_use(4, "a", '{"city": "Oslo"}'), *end("tool_use")]
    reply = replaying(events).invoke("Go")
    assert reply.content == "OneTwo"
    assert json.loads(json.dumps(reply.additional_kwargs)) == stored().additional_kwargs


@pytest.mark.parametrize("model", ["deepseek-flash", "deepseek-reasoner", "DeepSeek-Flash[1m]"])
def test_the_same_model_gets_its_signatures(model):
    assert signatures(replay(stored(), model=model)) == ["S1", ""]


def test_another_model_gets_the_content_unsigned_and_no_warning():
    blocks = replay(stored(), model="deepseek-v4-pro")
    assert signatures(blocks) == []
    assert [block["thinking"] for block in blocks if "thinking" in block] == ["secret", "plan"]


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (stored({**STORED, "version": 2}), "unknown version"),
        (stored("garbage"), "unknown version"),
        (stored({**STORED, "protocol": "messagesmessages"}), "damaged"),
        (stored({**STORED, "blocks": None}), "damaged"),
        (stored({**STORED, "blocks": [{"kind": "text", "length": -1}]}), "damaged"),
        (stored(reasoning="secret"), "does not match"),
    ],
)
def test_an_unusable_envelope_warns_without_content(message, problem):
    with pytest.warns(HistoryWarning, match=problem) as caught:
        blocks = replay(message)
    assert "secret" not in str(caught[0].message)
    assert signatures(blocks) == []
    assert blocks[0]["thinking"] == message.additional_kwargs["reasoning_content"]


def test_edited_text_is_sent_and_the_signatures_stay():
    blocks = replay(stored(content="[REDACTED]"))
    assert [block["text"] for block in blocks if "text" in block] == ["[REDACTED]"]
    assert signatures(blocks) == ["S1", ""]


def test_edited_removed_and_added_calls_are_what_is_sent():
    content = [{"type": "text", "text": "OneTwo"}, {"type": "tool_call", **CALL}]
    edited = [{**CALL, "args": {}}, {**CALL, "id": "new"}]
    blocks = replay(stored(content=content, calls=edited))
    assert [(b["id"], b["input"]) for b in blocks[-2:]] == [("a", {}), ("new", {"city": "Oslo"})]
    assert replay(stored(content=content, calls=[]))[-1]["type"] == "text"


@given(st.data())
def test_a_mutated_envelope_never_loses_content(data):
    envelope = copy.deepcopy(STORED)
    target = data.draw(st.sampled_from([envelope, *envelope["blocks"]]))
    junk = [None, True, -1, 4, 1.5, 10**30, "", "text", "server_tool_use", [], [1], {}]
    target[data.draw(st.sampled_from(sorted(target)))] = data.draw(st.sampled_from(junk))
    with quietly():
        blocks = replay(stored(envelope))
    assert "".join(block.get("thinking", "") for block in blocks) == "secretplan"
    assert "".join(block.get("text", "") for block in blocks) == "OneTwo"
    assert set(signatures(blocks)) <= {"S1", "", "text", "server_tool_use"}
