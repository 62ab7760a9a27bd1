import pytest
from langchain_core.messages import HumanMessage

from langchain_deepseek_messages import DeepSeekError
from langchain_deepseek_messages.errors import StreamClosedError
from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply, Stall
from tests.support import QUICK_ROUTES, get_weather, sent

LOST = Reply("Never.", thinking="A thought that is lost.")
WHOLE = Reply("Yes.", thinking="Again.", signature="S")


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr("random.uniform", lambda low, high: 0)


@pytest.mark.parametrize("fault", [Cut(LOST, 5), Stall(LOST, seconds=5, after=5)], ids=type)
def test_a_break_during_thinking_is_retried_on_every_route(fault, route, output_version):
    emulator = Emulator([fault, WHOLE])
    reply = route(emulator.chat_model(timeout=0.1, output_version=output_version), "Go")

    assert reply.text == "Yes."
    assert reply.usage_metadata["input_tokens"] == len(emulator.requests[1].prompt) // 4
    assert sent([HumanMessage("Go"), reply, "On"]).body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Again.", "signature": "S"},
        {"type": "text", "text": "Yes."},
    ]


@pytest.mark.parametrize("route", QUICK_ROUTES)
def test_an_error_holds_the_partial_reply_and_no_runnable_cut_call(route):
    cut = Cut(
        Reply("Looking.", thinking="Hm.", calls=[Call("get_weather", '{"city": "Oslo"}')]), -5
    )
    with pytest.raises(StreamClosedError) as caught:
        route(Emulator([cut]).chat_model(max_retries=0).bind_tools([get_weather]), "Go")

    partial = caught.value.raw_message
    assert (partial.text, partial.additional_kwargs["reasoning_content"]) == ("Looking.", "Hm.")
    assert (partial.tool_calls, len(partial.invalid_tool_calls)) == ([], 1)
    assert partial.response_metadata["normalized_finish_reason"] == "error"


def test_an_error_before_any_content_holds_no_reply():
    with pytest.raises(DeepSeekError) as caught:
        Emulator([Cut("Hi", 1)]).chat_model(max_retries=0).invoke("Go")
    assert caught.value.raw_message is None
