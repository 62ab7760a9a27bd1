"""AG-UI clients send a reply's reasoning back as a message of its own."""

import pytest
from langchain_core.messages import AIMessage, ChatMessage

from langchain_deepseek_messages.promptcompat import normalize_request
from tests.support import calling, quietly, result, sent, shape

THOUGHT = "They want a greeting."
REASONING = {"id": "r1", "role": "reasoning", "content": THOUGHT}
REPLY = AIMessage("Hello.", additional_kwargs={"reasoning_content": THOUGHT})


@pytest.mark.parametrize("tool_mode", ["native", "prompt"])
@pytest.mark.parametrize(
    "message",
    [
        REASONING,
        {**REASONING, "role": " Reasoning", "encryptedValue": "abc"},
        {**REASONING, "content": [{"type": "text", "text": THOUGHT}]},
        {**REASONING, "content": [{"type": "thinking", "thinking": THOUGHT}]},
        ("reasoning", THOUGHT),
        ["REASONING", [THOUGHT]],
        ChatMessage(THOUGHT, role="reasoning"),
    ],
)
def test_it_is_the_reasoning_of_the_reply_after_it(message, tool_mode):
    split = sent(["Hi", message, ("assistant", "Hello."), "On"], tool_mode=tool_mode)
    assert split.body == sent(["Hi", REPLY, "On"], tool_mode=tool_mode).body
    assert THOUGHT in split.prompt


def test_it_goes_with_each_call_of_a_tool_loop():
    request = sent(
        ["Hi", REASONING, calling("a"), result("a"), REASONING, calling("b"), result("b")]
    )
    assert shape(request)[1::2] == ["assistant: thinking tool_use"] * 2
    assert request.prompt.count(THOUGHT) == 2


def test_reasoning_that_the_reply_still_has_is_sent_once():
    assert sent(["Hi", REASONING, REPLY, "On"]).body == sent(["Hi", REPLY, "On"]).body


@pytest.mark.parametrize(
    "history",
    [
        ["Hi", REASONING],
        ["Hi", REASONING, "Are you there?"],
        [REASONING, "Hi"],
        ["Hi", calling("a"), REASONING, result("a")],
        ["Hi", {**REASONING, "content": None}, "On"],
    ],
)
def test_out_of_place_it_is_accepted_and_is_not_the_users(history):
    with quietly():
        turns = sent(history).body["messages"]
    assert THOUGHT not in str([turn for turn in turns if turn["role"] == "user"])


def test_a_plain_text_prompt_has_it_in_the_assistants_turn():
    split, whole = (
        normalize_request({"model": "deepseek-flash", "messages": ["Hi", *reply, "On"]})
        for reply in ([REASONING, ("assistant", "Hello.")], [REPLY])
    )
    assert split.final_prompt == whole.final_prompt
