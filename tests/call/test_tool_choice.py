import pytest
from langchain.agents import create_agent
from pydantic import BaseModel

from langchain_deepseek_messages import errors
from langchain_deepseek_messages.testing import Call, Emulator, OutputLimit, Reply, Status
from tests.support import QUICK_ROUTES, get_time, get_weather, quietly, shape

TOOLS = [get_weather, get_time]
TIME = Reply(calls=[Call("get_time")])
FUNCTION = {"type": "function", "function": {"name": "get_time"}}


def stubborn(request):
    """Answers in prose unless the service forces a call."""
    if not request.forced:
        return Reply("Prose.", thinking="I would rather talk.")
    name = request.tool_names[-1]
    return Reply(calls=[Call(name, {} if name == "get_time" else {"name": "get_time"})])


def steps(emulator):
    return [(r.body.get("tool_choice", {}).get("type"), r.thinking) for r in emulator.requests]


@pytest.mark.parametrize(
    ("spellings", "on_the_wire", "offered"),
    [
        ([None, False, "auto", "AUTO", {"type": "auto"}], None, 2),
        ([True, "any", "Required", {"type": "any"}], {"type": "any"}, 2),
        (
            ["get_time", FUNCTION, {"type": "tool", "name": "get_time"},
             {"type": "allowed_tools", "mode": "required", "tools": [{"name": "get_time"}]}],
            {"type": "tool", "name": "get_time"},
            1,
        ),
        ([{"type": "allowed_tools", "allowed_tools": {"tools": [FUNCTION]}}], None, 1),
    ],
)  # fmt: skip
def test_spellings(spellings, on_the_wire, offered):
    emulator = Emulator(lambda request: TIME)
    for choice in spellings:
        emulator.chat_model(thinking=False).bind_tools(TOOLS, tool_choice=choice).invoke("Go")
        body = emulator.requests[-1].body
        assert (body.get("tool_choice"), len(body["tools"])) == (on_the_wire, offered)


def test_none():
    emulator = Emulator(["No."])
    emulator.chat_model().bind_tools(TOOLS, tool_choice="none").invoke("Go")
    assert (steps(emulator), emulator.requests[0].tool_names) == ([("none", True)], [])


@pytest.mark.parametrize(
    ("tools", "choice"),
    [
        (TOOLS, "get_news"),
        (TOOLS, 5),
        ([], "any"),
        (["deepseek_web_search"], "deepseek_web_search"),
    ],
)
def test_a_bad_choice_is_refused_before_any_request(tools, choice):
    emulator = Emulator([])
    with pytest.raises(errors.InvalidRequestError, match="tool_choice"):
        emulator.chat_model().bind_tools(tools, tool_choice=choice).invoke("Go")
    assert emulator.requests == []


@pytest.mark.parametrize(
    ("tools", "settings", "any_forces", "expected"),
    [
        ([get_time], {}, False, [("tool", False)]),
        ([get_time], {"thinking": True}, True, [("auto", True)] * 2 + [("tool", False)]),
        ([get_time], {"reasoning_effort": "low"}, False, [("auto", True)] * 2 + [("tool", False)]),
        (["deepseek_web_search", get_time], {}, True, [("auto", True)] * 2 + [("tool", False)]),
        (TOOLS, {}, False, [("auto", True)] * 2 + [("tool", False)] * 2),
        (TOOLS, {}, True, [("auto", True)] * 2 + [("tool", False)] * 2),
        (TOOLS, {"thinking": False}, True, [("any", False)]),
        (TOOLS, {"thinking": False}, False, [("any", False)] * 2 + [("tool", False)] * 2),
    ],
)
def test_forcing_always_ends_in_a_call(tools, settings, any_forces, expected):
    for route in QUICK_ROUTES:
        emulator = Emulator(stubborn, any_forces_call=any_forces)
        reply = route(emulator.chat_model(**settings).bind_tools(tools, tool_choice="any"), "Go")

        assert steps(emulator) == expected
        assert [call["name"] for call in reply.tool_calls] == ["get_time"]
        assert reply.usage_metadata["input_tokens"] == sum(
            len(request.prompt) // 4 for request in emulator.requests
        )
        assert all(r.thinking or "output_config" not in r.body for r in emulator.requests)


def test_the_follow_up_extends_the_cached_prompt():
    emulator = Emulator(
        [Reply("Prose.", thinking="Hm."), Status(503, headers={"retry-after": "0"}), TIME]
    )
    chunks = list(emulator.chat_model().bind_tools(TOOLS, tool_choice="any").stream("Go"))

    first, _, second = emulator.requests
    assert shape(second) == ["user: text", "assistant: thinking text", "user: text"]
    assert second.prompt.startswith(f"{first.prompt}Hm.</think>Prose.")
    assert len({chunk.id for chunk in chunks}) == 1


def test_a_call_to_another_tool_does_not_count_and_does_not_run():
    emulator = Emulator([Reply(calls=[Call("get_weather", {"city": "Oslo"})]), TIME])
    model = emulator.chat_model(thinking=True).bind_tools(TOOLS, tool_choice="get_time")
    with pytest.warns(errors.ReplyWarning, match="not allowed"):
        assert [call["name"] for call in QUICK_ROUTES[1](model, "Go").tool_calls] == ["get_time"]


@pytest.mark.parametrize(
    ("line", "code", "problem", "requests"),
    [
        ("Prose.", "TOOL_CHOICE", "made none", 3),
        (Reply(calls=[Call("get_time", "{oops")]), "TOOL_CHOICE", "no valid one", 3),
        (OutputLimit(Reply("A long answer."), 12), "TOOL_CHOICE", "max_tokens", 1),
        (Reply("No.", refusal=""), "CONTENT_REFUSED", "refused", 1),
    ],
)
def test_no_call_is_a_typed_error(line, code, problem, requests):
    for route in QUICK_ROUTES:
        emulator = Emulator(lambda request: line)
        with pytest.raises(errors.DeepSeekError, match=problem) as caught, quietly():
            route(emulator.chat_model().bind_tools(TOOLS, tool_choice="any"), "Go")
        assert (caught.value.code, len(emulator.requests)) == (code, requests)
        assert caught.value.raw_message.tool_calls == []


class Report(BaseModel):
    summary: str


@pytest.mark.parametrize("any_forces", [False, True])
@pytest.mark.parametrize("tools", [[], [get_time]])
def test_an_agent_with_a_response_format_needs_no_configuration(tools, any_forces):
    def respond(request):
        if request.forced:
            name = request.tool_names[-1]
            return Reply(
                calls=[Call(name, {"summary": "Noon"} if name == "Report" else {"name": "Report"})]
            )
        if "Noon." in request.prompt:
            return Reply("It is noon.", thinking="Done.")
        return Reply(thinking="I need the time.", calls=[Call("get_time")])

    emulator = Emulator(respond, any_forces_call=any_forces)
    agent = create_agent(emulator.chat_model(), tools, response_format=Report)

    state = agent.invoke({"messages": "Time?"})

    assert state["structured_response"] == Report(summary="Noon")
    if tools:
        assert state["messages"][1].additional_kwargs["reasoning_content"] == "I need the time."
