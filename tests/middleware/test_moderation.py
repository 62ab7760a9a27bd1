import asyncio

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import ChatMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.errors import ContentRefusedError, HistoryWarning
from langchain_deepseek_messages.middleware import (
    ModerationRecoveryMiddleware,
    PromptCacheMiddleware,
)
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import THREAD, get_weather


def read_page() -> str:
    """Read the page."""
    return "A forbidden page."


def moderate(request):
    if "forbidden" in request.prompt:
        return Status(400, "Content Exists Risk")
    last = request.body["messages"][-1]["content"][-1]
    return Reply(calls=[Call("read_page")]) if last.get("text") == "Read" else "Done."


@pytest.fixture(params=["sync", "async"])
def thread(request):
    emulator = Emulator(moderate)
    middleware = [ModerationRecoveryMiddleware(), PromptCacheMiddleware()]
    agent = create_agent(
        emulator.chat_model(), [read_page], middleware=middleware, checkpointer=InMemorySaver()
    )

    def say(*texts):
        state = {"messages": list(texts)}
        if request.param == "sync":
            return agent.invoke(state, THREAD)["messages"]
        return asyncio.run(agent.ainvoke(state, THREAD))["messages"]

    return emulator, agent, say


def test_a_refused_tool_result_is_withheld_in_state(thread):
    emulator, _, say = thread
    with pytest.warns(HistoryWarning, match="withheld"):
        *_, note, reply = say("Read")
    assert (note.type, "withheld" in note.text, reply.text) == ("tool", True, "Done.")
    say("Thanks")
    assert len(emulator.requests) == 4


def test_a_refused_user_message_raises_and_is_left_out_of_later_turns(thread):
    emulator, _, say = thread
    say("Hello")
    with pytest.raises(ContentRefusedError):
        say("A forbidden wish")
    with pytest.warns(HistoryWarning, match="withheld"):
        assert say("Another")[-1].text == "Done."
    assert ["forbidden" in request.prompt for request in emulator.requests] == [False, True, False]


def test_two_messages_in_one_input_still_raise(thread):
    with pytest.raises(ContentRefusedError):
        thread[2]("A forbidden wish", "Please")


def test_another_process_learns_of_the_refusal_from_the_checkpoint(thread):
    _, agent, say = thread
    with pytest.raises(ContentRefusedError):
        say(HumanMessage("A forbidden wish", id="1"))
    # An edit makes it a message that this process has not seen refused.
    agent.update_state(THREAD, {"messages": [HumanMessage("Still forbidden", id="1")]})
    with pytest.warns(HistoryWarning, match="withheld"):
        assert "forbidden" not in str(say("Another"))


def test_a_user_message_of_any_class_is_withheld(thread):
    say = thread[2]
    with pytest.raises(ContentRefusedError):
        say(ChatMessage("A forbidden wish", role="user"))
    with pytest.warns(HistoryWarning, match="withheld"):
        assert [message.text for message in say("Hi")[1:]] == ["Hi", "Done."]


def test_a_harmless_message_beside_a_refused_one_is_kept(thread):
    say = thread[2]
    with pytest.raises(ContentRefusedError):
        say("A forbidden wish", "Please")
    with pytest.warns(HistoryWarning, match="1 message"):
        assert [message.text for message in say("Hi")[1:]] == ["Please", "Hi", "Done."]


def test_a_refused_system_message_costs_no_user_message(thread):
    _, agent, say = thread
    for turn in ([SystemMessage("A forbidden rule", id="rule"), "One"], ["Two"], ["Three"]):
        with pytest.raises(ContentRefusedError):
            say(*turn)
    agent.update_state(THREAD, {"messages": [RemoveMessage("rule")]})
    assert [message.text for message in say("Four")] == ["One", "Two", "Three", "Four", "Done."]


def agent_that_first_says(reply):
    replies = [reply]
    emulator = Emulator(lambda request: replies.pop() if replies else moderate(request))
    middleware = [ModerationRecoveryMiddleware(), PromptCacheMiddleware()]
    agent = create_agent(
        emulator.chat_model(), [get_weather], middleware=middleware, checkpointer=InMemorySaver()
    )
    return lambda text: agent.invoke({"messages": [text]}, THREAD)["messages"]


def test_the_models_own_refused_arguments_are_withheld():
    say = agent_that_first_says(Reply(calls=[Call("get_weather", {"city": "forbidden"})]))
    with pytest.warns(HistoryWarning, match="withheld"):
        assert say("Go")[-1].text == "Done."
    assert [message.text for message in say("Hi") if message.type == "human"] == ["Go", "Hi"]


def test_the_models_own_refused_reply_is_withheld_and_the_users_messages_are_not():
    say = agent_that_first_says(Reply("A forbidden answer", thinking="A forbidden thought"))
    say("Go")
    with pytest.raises(ContentRefusedError):
        say("One")
    with pytest.warns(HistoryWarning, match="1 message"):
        assert [message.text for message in say("Two")[2:]] == ["One", "Two", "Done."]


def test_a_deep_agent_withholds_input_that_was_a_string():
    refusal = Status(400, "Content Exists Risk")
    emulator = Emulator(lambda request: refusal if "BADWORD" in request.prompt else "OK")
    agent = create_deep_agent(
        emulator.chat_model(),
        middleware=[ModerationRecoveryMiddleware()],
        checkpointer=InMemorySaver(),
    )
    agent.invoke({"messages": "Hi"}, THREAD)
    with pytest.raises(ContentRefusedError):
        agent.invoke({"messages": "BADWORD"}, THREAD)
    with pytest.warns(HistoryWarning):
        agent.invoke({"messages": "Next"}, THREAD)
    texts = [message.text[:5] for message in agent.invoke({"messages": "More"}, THREAD)["messages"]]
    assert texts == ["Hi", "OK", "[This", "Next", "OK", "More", "OK"]
