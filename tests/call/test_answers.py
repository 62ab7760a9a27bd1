"""A call returns an answer or raises."""

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.messages import HumanMessage, SystemMessage

from langchain_deepseek_messages.errors import DeepSeekError, EmptyResponseError
from langchain_deepseek_messages.testing import (
    Call,
    Emulator,
    OutputLimit,
    Reply,
    Status,
    WebSearch,
)
from tests.support import QUICK_ROUTES, calling, get_time, get_weather, result, sent

LONG_THOUGHT = Reply("positive", thinking="Let me think. " * 2000)
THOUGHT = Reply(thinking="Nothing to add.")
TIME = Reply(calls=[Call("get_time")])
AFTER_A_RESULT = [HumanMessage("Go"), calling("a"), result("a")]
ASKING_FOR_THINKING = [
    {"thinking": True},
    {"reasoning_effort": "low"},
    {"model": "deepseek-reasoner"},
    {"model": "deep", "aliases": {"deep": {"model": "deepseek-flash", "thinking": True}}},
]


def test_a_small_max_tokens_turns_thinking_off(route):
    emulator = Emulator([LONG_THOUGHT])
    assert route(emulator.chat_model(max_tokens=20), ["Label it"]).text == "positive"
    assert [request.thinking for request in emulator.requests] == [False]


def test_where_thinking_starts():
    assert [sent(["Go"], call={"max_tokens": n}).thinking for n in (1023, 1024)] == [False, True]


def test_extended_mode_still_thinks_for_its_tools():
    assert sent(["Go"], title=True, max_tokens=500).thinking
    assert not sent(["Go"], tools=[], title=True, max_tokens=500).thinking


def test_a_reply_that_is_cut_before_its_answer_is_asked_for_again(route, output_version):
    emulator = Emulator([LONG_THOUGHT] * 2)
    reply = route(emulator.chat_model(max_tokens=2000, output_version=output_version), ["Go"])
    assert (reply.text, reply.response_metadata["stop_reason"]) == ("positive", "end_turn")
    assert [request.thinking for request in emulator.requests] == [True, False]
    assert "Let me think" not in sent([HumanMessage("Go"), reply, "On"]).prompt


@pytest.mark.parametrize("choice", ["auto", "any"])
def test_so_is_one_that_was_to_make_a_call(choice):
    emulator = Emulator([LONG_THOUGHT, TIME])
    model = emulator.chat_model(max_tokens=2000)
    assert model.bind_tools([get_time, get_weather], tool_choice=choice).invoke("Go").tool_calls


def test_so_is_a_correction():
    emulator = Emulator([THOUGHT, LONG_THOUGHT, LONG_THOUGHT])
    assert emulator.chat_model(max_tokens=2000).invoke("Go").text == "positive"


@pytest.mark.parametrize("settings", [*ASKING_FOR_THINKING, {"title": True}])
@pytest.mark.parametrize("history", [["Go"], AFTER_A_RESULT])
def test_when_thinking_must_stay_the_error_names_max_tokens(settings, history):
    for route in QUICK_ROUTES:
        emulator = Emulator([LONG_THOUGHT])
        model = emulator.chat_model(max_tokens=20, **settings).bind_tools([get_weather])
        with pytest.raises(EmptyResponseError, match="max_tokens=20"):
            route(model, history)
        assert [request.thinking for request in emulator.requests] == [True]


@pytest.mark.parametrize("choice", ["auto", "any"])
def test_a_cut_call_is_corrected(choice, route):
    whole = Reply(calls=[Call("get_weather", {"city": "Oslo"})])
    emulator = Emulator([OutputLimit(whole, -45), whole])
    model = emulator.chat_model().bind_tools([get_weather, get_time], tool_choice=choice)
    assert [call["args"] for call in route(model, ["Go"]).tool_calls] == [{"city": "Oslo"}]


@pytest.mark.parametrize("silence", [THOUGHT, Reply(), Reply(" \n"), Reply(web=[WebSearch("q")])])
def test_silence_raises_after_its_correction(silence, route):
    emulator = Emulator([silence] * 2)
    model = emulator.chat_model(max_retries=0).bind_tools([{"type": "deepseek_web_search"}])
    with pytest.raises(EmptyResponseError):
        route(model, ["Go"])
    assert len(emulator.requests) == 2


@pytest.mark.parametrize("correction", [THOUGHT, Status(400), Reply(refusal="")])
def test_silence_never_enters_the_llm_cache(correction, invoke):
    model = Emulator([THOUGHT, correction, "Here."]).chat_model(cache=InMemoryCache())
    with pytest.raises(EmptyResponseError) as caught:
        invoke(model, "Go")
    assert caught.value.raw_message.additional_kwargs["reasoning_content"] == "Nothing to add."
    assert invoke(model, "Go").text == "Here."


def test_a_refusal_and_a_stop_sequence_stay_messages(route):
    model = Emulator([Reply(refusal="no"), "END"]).chat_model(stop="END")
    reasons = [route(model, ["Go"]).response_metadata["stop_reason"] for _ in range(2)]
    assert reasons == ["refusal", "stop_sequence"]


@pytest.mark.parametrize("silence", [THOUGHT, Reply()])
def test_after_a_result_silence_is_an_answer(silence, route):
    emulator = Emulator([silence] * 2)
    history = [*AFTER_A_RESULT, SystemMessage("It is Monday.")]
    assert route(emulator.chat_model().bind_tools([get_weather]), history).text == ""
    assert len(emulator.requests) == 2


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_a_finished_run_survives_its_silent_end_and_goes_on(mode):
    script = [Reply("It is 42.", calls=TIME.calls), Reply(), Reply(), "Welcome."]
    agent = create_agent(Emulator(script).chat_model(), [get_time])
    *_, (_, state) = agent.stream({"messages": "Go"}, stream_mode=[mode, "values"])
    assert [message.text for message in state["messages"]] == ["Go", "It is 42.", "Noon.", ""]
    assert agent.invoke({"messages": [*state["messages"], "Ta"]})["messages"][-1].text == "Welcome."


@pytest.mark.parametrize(
    "required", [{"tool_choice": "any"}, {"response_format": {"type": "json_object"}}]
)
@pytest.mark.parametrize("silence", [THOUGHT, Reply()])
def test_but_not_where_a_call_or_a_structured_answer_was_required(required, silence):
    model = Emulator(lambda request: silence).chat_model(max_retries=0)
    with pytest.raises(DeepSeekError, match=r"no answer|call was required"):
        model.bind_tools([get_weather], **required).invoke(AFTER_A_RESULT)
