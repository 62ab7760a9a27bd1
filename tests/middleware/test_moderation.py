import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.errors import ContentRefusedError, HistoryWarning
from langchain_deepseek_messages.middleware import (
    ModerationRecoveryMiddleware,
    PromptCacheMiddleware,
)
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import THREAD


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
