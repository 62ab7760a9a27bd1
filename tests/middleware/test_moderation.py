import asyncio

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import (
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    get_buffer_string,
    messages_from_dict,
)
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.errors import ContentRefusedError, HistoryWarning
from langchain_deepseek_messages.middleware import (
    ModerationRecoveryMiddleware,
    PromptCacheMiddleware,
    recommended_middleware,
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
        assert not any("forbidden" in message.text for message in say("Another"))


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


@tool(response_format="content_and_artifact")
def pay(amount: int, note: str = ""):
    """Pay."""
    return f"Paid {amount}. Receipt {'0' * 40}77.", {"receipt": 77}


@tool
def news(topic: str):
    """Get the news."""
    if topic == "broken":
        raise ToolException("A forbidden error.")
    return "A forbidden story." if topic.startswith("bad") else f"All is well with {topic}."


news.handle_tool_error = True
PAYING = Call("pay", {"amount": 5})


def topics(*names):
    return [Call("news", {"topic": name}) for name in names]


def after(*replies, trigger=None):
    """Return the checkpoint's messages and the requests, once replies have made these calls."""
    script = [Reply(thinking="Act.", calls=calls) for calls in replies]

    def respond(request):
        return script.pop(0) if script and "forbidden" not in request.prompt else moderate(request)

    emulator = Emulator(respond)
    agent = create_agent(
        emulator.chat_model(),
        [pay, news],
        middleware=recommended_middleware(trigger),
        checkpointer=InMemorySaver(),
    )
    with pytest.warns(HistoryWarning):
        assert agent.invoke({"messages": "Go"}, THREAD)["messages"][-1].text == "Done."
    return agent.get_state(THREAD).values["messages"], emulator.requests


def originals(messages):
    records = filter(None, (each.response_metadata.get("deepseek_withheld") for each in messages))
    return messages_from_dict([record["message"] for record in records])


@pytest.mark.parametrize(
    ("names", "withheld"),
    [(["bad"], 1), (["tea", "bad", "rice"], 1), (["bad 1", "bad 2"], 2)],
    ids=["one", "among others", "two of one tool"],
)
def test_a_receipt_beside_a_refused_result_stays(names, withheld):
    messages, requests = after([PAYING, *topics(*names)])
    assert messages[2].text in requests[-1].prompt
    assert "Receipt" in messages[2].text
    assert [each.text for each in originals(messages)] == ["A forbidden story."] * withheld
    assert "forbidden" not in get_buffer_string(messages)


def test_results_that_are_withheld_together_are_kept_whole_and_did_not_fail():
    messages, requests = after([Call("pay", {"amount": 5, "note": "forbidden"}), *topics("bad")])
    reply, receipt, story = originals(messages)
    assert reply.tool_calls[0]["args"] == {"amount": 5, "note": "forbidden"}
    assert reply.additional_kwargs["reasoning_content"] == "Act."
    assert (story.id, story.name, story.text) == (messages[3].id, "news", "A forbidden story.")
    assert (receipt.artifact, "Receipt" in receipt.text) == ({"receipt": 77}, True)
    assert (messages[2].status, "The tool ran" in requests[-1].prompt) == ("success", True)
    assert not any(block.get("is_error") for block in requests[-1].body["messages"][-1]["content"])


def test_refused_arguments_cost_no_result():
    messages, requests = after([Call("pay", {"amount": 5, "note": "forbidden"})])
    assert [each.type for each in originals(messages)] == ["ai"]
    assert "Receipt" in requests[-1].prompt


def test_a_tool_that_failed_is_not_said_to_have_run():
    messages, requests = after(topics("broken"))
    assert (messages[2].status, "The tool ran" in requests[-1].prompt) == ("error", False)
    assert originals(messages)[0].text == "A forbidden error."


def test_the_original_is_the_threads_and_not_what_the_model_was_shown():
    topic = "tea " * 4000 + "forbidden"
    messages, _ = after(topics(topic), trigger=6000)
    assert originals(messages)[-1].text == f"All is well with {topic}."


def test_the_requests_have_a_cap():
    tools = [news.model_copy(update={"name": f"news_{n}"}) for n in range(15)]
    calls = [Call(each.name, {"topic": topic}) for each in tools for topic in ("tea", "rice")]
    emulator = Emulator([Reply(calls=calls), *[Status(400, "Content Exists Risk")] * 100])
    agent = create_agent(
        emulator.chat_model(),
        tools,
        middleware=recommended_middleware(),
        checkpointer=InMemorySaver(),
    )
    agent.invoke({"messages": "Go"}, THREAD, interrupt_after=["tools"])
    for said in "One", "Two":  # the second turn has results, a failed message and a reply to try
        before = len(emulator.requests)
        with pytest.raises(ContentRefusedError):
            agent.invoke({"messages": said}, THREAD)
        assert 12 < len(emulator.requests) - before <= 20
    assert originals(agent.get_state(THREAD).values["messages"]) == []
