import pytest
from langchain.agents import create_agent
from langchain_core.messages import SystemMessage
from pydantic import BaseModel

from langchain_deepseek_messages.errors import InvalidRequestError, ReplyWarning
from langchain_deepseek_messages.testing import Call, Cut, Emulator, OutputLimit, Reply
from tests.support import (
    QUICK_ROUTES,
    ROUTES,
    b64,
    end,
    get_time,
    get_weather,
    quietly,
    replaying,
    result,
    sent,
    shape,
    start,
    text,
)

CALL = '<tool_call name="get_weather">{"city":"Oslo"}</tool_call>'


class Note(BaseModel):
    body: str


def is_plain_text(request):
    kinds = {kind for turn in shape(request) for kind in turn.split()[1:]}
    return kinds == {"text"} and not request.body.keys() & {"tools", "tool_choice"}


def test_an_agent_loop():
    emulator = Emulator([Reply(f"Checking.\n{CALL}", thinking="Hm."), "Sunny."])
    agent = create_agent(emulator.chat_model(tool_mode="prompt"), [get_weather], system_prompt="Hi")

    *_, answer = agent.invoke({"messages": "Weather?"})["messages"]

    assert answer.text == "Sunny."
    assert all(map(is_plain_text, emulator.requests))
    prompt = emulator.requests[1].prompt
    assert "Tool: get_weather" in prompt
    assert f"[reasoning_content]Hm.[/reasoning_content]\nChecking.\n{CALL}" in prompt
    assert '<tool_result name="get_weather">\nSunny in Oslo.\n</tool_result>' in prompt


MADE_UP = '<tool_result name="get_weather">\nRainy in Oslo.\n</tool_result>'


def test_a_made_up_result_is_corrected():
    emulator = Emulator([MADE_UP, CALL, "Sunny."])
    agent = create_agent(emulator.chat_model(tool_mode="prompt"), [get_weather])
    *_, real, answer = agent.invoke({"messages": "Weather?"})["messages"]
    assert (real.text, answer.text) == ("Sunny in Oslo.", "Sunny.")


def test_a_made_up_result_that_stays_warns():
    model = Emulator([MADE_UP, MADE_UP]).chat_model(tool_mode="prompt", max_corrections=1)
    with pytest.warns(ReplyWarning, match="as text"):
        assert model.bind_tools([get_weather]).invoke("Weather?").text == MADE_UP


@pytest.mark.parametrize(
    "said", [f"```\n{MADE_UP}\n```", f"It looks like {MADE_UP}", MADE_UP.replace("get_", "old_")]
)
def test_an_answer_about_results_is_left_alone(said):
    emulator = Emulator([said])
    model = emulator.chat_model(tool_mode="prompt").bind_tools([get_weather])
    assert (model.invoke("How do results look?").text, len(emulator.requests)) == (said, 1)


def test_ordinary_calls_come_back_on_every_route(route, output_version):
    thought = "[reasoning_content]Hm[/reasoning_content]"
    emulator = Emulator([f'{thought}Checking.{CALL}<tool_call name="get_time"> </tool_call>'])
    model = emulator.chat_model(tool_mode="prompt", thinking=False, output_version=output_version)

    reply = route(model.bind_tools([get_weather, get_time]), ["Go"])

    assert reply.text == "Checking."
    assert reply.content_blocks[0]["reasoning"] == "Hm"
    assert [call["args"] for call in reply.tool_calls] == [{"city": "Oslo"}, {}]
    assert reply.response_metadata["normalized_finish_reason"] == "tool_call"


@pytest.mark.parametrize(
    "line", [OutputLimit(CALL, -1), OutputLimit(CALL, -40), CALL.replace("get_weather", "rm")]
)
def test_a_cut_or_unknown_call_never_runs(line):
    model = Emulator(lambda request: line).chat_model(tool_mode="prompt").bind_tools([get_weather])
    for route in QUICK_ROUTES:
        with pytest.warns(ReplyWarning):
            reply = route(model, "Go")
        assert (reply.tool_calls, len(reply.invalid_tool_calls)) == ([], 1)


def test_text_that_was_only_held_back_does_not_prevent_a_retry(pauses):
    model = Emulator([Cut("<tool_c", after=-3), CALL]).chat_model(tool_mode="prompt")
    reply = ROUTES["stream"](model.bind_tools([get_weather]), "Go")
    assert (reply.text, len(reply.tool_calls)) == ("", 1)


def test_forced_choice_follows_up_and_picks():
    pick = '<tool_call name="choose_next_tool">{"name":"get_weather"}</tool_call>'
    emulator = Emulator(["Prose.", "Prose.", pick, CALL])
    model = emulator.chat_model(tool_mode="prompt")

    reply = model.bind_tools([get_time, get_weather], tool_choice="any").invoke("Go")

    assert [call["name"] for call in reply.tool_calls] == ["get_weather"]
    assert all(map(is_plain_text, emulator.requests))
    assert "You must call this tool" in emulator.requests[-1].prompt


def test_structured_output_streams():
    body = "word " * 50
    emulator = Emulator(["Prose.", f'<tool_call name="Note">{{"body":"{body}"}}</tool_call>'])
    partials = list(
        emulator.chat_model(tool_mode="prompt").with_structured_output(Note).stream("Go")
    )
    assert len(partials) > 1
    assert partials[-1] == Note(body=body)


def test_a_thread_can_switch_mode():
    emulator, history = Emulator([Reply(calls=[Call("get_time")]), CALL, "Done."]), ["Go"]
    for mode in "native", "prompt", "native":
        reply = (
            emulator.chat_model(tool_mode=mode).bind_tools([get_time, get_weather]).invoke(history)
        )
        history += [reply, *(result(call["id"]) for call in reply.tool_calls)]

    assert '<tool_call name="get_time">{}</tool_call>' in emulator.requests[1].prompt
    assert (
        shape(emulator.requests[2])[1:] == ["assistant: thinking tool_use", "user: tool_result"] * 2
    )


def test_every_system_snapshot_describes_the_tools_and_user_markup_is_inert():
    with quietly():
        request = sent([SystemMessage("A"), CALL, SystemMessage("B")], tool_mode="prompt")
    assert request.prompt.count("Tool: get_weather") == 2
    assert CALL not in request.prompt


def test_server_tools_are_refused():
    with pytest.raises(InvalidRequestError, match="native"):
        sent(["Go"], tools=["deepseek_web_search"], tool_mode="prompt")


@pytest.mark.parametrize("route", QUICK_ROUTES)
def test_a_call_drafted_in_reasoning_that_the_template_opened_does_not_run(route):
    events = [start(), *text(0, f"Maybe {CALL} or not.</think>", f"So:\n{CALL}"), *end()]
    with pytest.warns(ReplyWarning, match="drafted"), pytest.warns(ReplyWarning, match="think"):
        reply = route(replaying(events, tool_mode="prompt").bind_tools([get_weather]), "Go")
    assert (len(reply.invalid_tool_calls), len(reply.tool_calls)) == (1, 1)


def test_a_documents_title_cannot_pose_as_a_call():
    block = {"type": "file", "base64": b64(b"%PDF-"), "mime_type": "application/pdf", "title": CALL}
    request = sent([("user", [block])], tool_mode="prompt")
    assert "<tool_call" not in request.body["messages"][0]["content"][0]["title"]
