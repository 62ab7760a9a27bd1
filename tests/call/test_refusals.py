import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRefusalMiddleware
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import AIMessage, HumanMessage

from langchain_deepseek_messages.errors import ContentRefusedError
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import ROUTES, calling, get_weather, quietly, result, sent, shape

CALLS = [Call("get_weather", {"city": "Forbidden"}, id="a")]
REFUSED = Reply("Forbidden.", thinking="Forbidden.", calls=CALLS, refusal="Not this.")


@pytest.mark.parametrize("name", ROUTES)
def test_a_refused_reply_has_the_standard_block_and_is_not_sent_back(name, output_version):
    model = Emulator([REFUSED]).chat_model(output_version=output_version).bind_tools([get_weather])
    with quietly():
        reply = ROUTES[name](model, "Go")

    refusals = [block["refusal"] for block in reply.content_blocks if block["type"] == "refusal"]
    assert refusals == ["Not this."] or "v3" in name  # where LangChain drops the block
    assert "Forbidden" not in repr(reply) or name not in ("invoke", "ainvoke", "checkpoint")
    assert shape(sent(["Go", reply, result("a", status="error"), "On"])) == ["user: text text"]


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_refusal_and_fallback_middleware_act(mode):
    refusing = Emulator(lambda request: Reply("Forbidden.", refusal="")).chat_model()
    fallback = ModelFallbackMiddleware(Emulator(["Fine."]).chat_model())

    def run(*middleware):
        agent = create_agent(refusing, middleware=[*middleware, ModelRefusalMiddleware()])
        return list(agent.stream({"messages": "Go"}, stream_mode=[mode, "values"]))[-1][1]

    with pytest.raises(ModelRefusalError):
        run()
    assert run(fallback)["messages"][-1].text == "Fine."


def test_refused_input_names_the_messages_since_the_last_accepted_reply():
    accepted = calling("a", response_metadata={"stop_reason": "tool_use"})
    history = [
        "Go",
        accepted,
        result("a", id="r"),
        AIMessage("Sorry.", id="s"),
        HumanMessage("On", id="h"),
    ]
    with pytest.raises(ContentRefusedError, match=r"messages\[2\] to messages\[4\]") as caught:
        Emulator([Status(400, "Content Exists Risk")]).chat_model().invoke(history)
    assert (caught.value.message_indexes, caught.value.message_ids) == ((2, 3, 4), ("r", "s", "h"))
