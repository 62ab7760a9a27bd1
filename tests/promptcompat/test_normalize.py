import copy
import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_deepseek_messages.errors import (
    HistoryWarning,
    InvalidRequestError,
    UnsupportedContentError,
)
from langchain_deepseek_messages.promptcompat import normalize_request, parse_reply

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get current weather for a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}
TIME = {"type": "function", "function": {"name": "get_time"}}
HI = {"role": "user", "content": "Hi"}


def normalize(*messages, **fields):
    return normalize_request({"model": "deepseek-chat", "messages": [*messages] or [HI], **fields})


def call(call_id, name, arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def test_a_whole_conversation():
    messages = [
        {"role": "Developer", "content": "Be brief."},
        {"role": "visitor", "content": [{"type": "text", "text": "Weather?"}]},
        {
            "role": "ASSISTANT",
            "content": None,
            "reasoning_content": "Two tools.",
            "tool_calls": [
                call("a", "get_weather", '{"city": "北京"}'),
                call("b", "get_time", "{x"),
            ],
        },
        {"role": "tool", "tool_call_id": "b", "content": "Noon."},
        {"role": "tool", "tool_call_id": "a", "content": "Sunny."},
        {"role": "function", "name": "legacy", "content": None},
        {"role": "system", "content": "Use Celsius."},
    ]
    original = copy.deepcopy(messages)

    with pytest.warns(HistoryWarning, match="invalid tool call"):
        prompt = normalize(*messages).final_prompt
    assert prompt == (
        "[turn:system]\nBe brief.\n\n"
        "[turn:user]\nWeather?\n\n"
        "[turn:assistant]\n[reasoning_content]Two tools.[/reasoning_content]\n"
        '<tool_call name="get_weather">{"city":"北京"}</tool_call>\n'
        '<tool_call name="get_time">{}</tool_call>\n\n'
        '[turn:tool]\n<tool_result name="get_weather">\nSunny.\n</tool_result>\n\n'
        '<tool_result name="get_time">\nNoon.\n</tool_result>\n\n'
        '<tool_result name="legacy">\n\n</tool_result>\n\n'
        "[turn:system]\nUse Celsius.\n\n"
        "[turn:assistant]\n"
    )
    assert messages == original


def test_an_interrupted_call_is_repaired():
    interrupted = {"role": "assistant", "tool_calls": [call("a", "get_time")]}
    with pytest.warns(HistoryWarning, match="no result"):
        prompt = normalize(
            HI, interrupted, {"role": "system", "content": "Hurry."}, HI
        ).final_prompt
    assert '</tool_call>\n\n[turn:tool]\n<tool_result name="get_time">\n[The tool call' in prompt
    assert "The outcome is unknown" in prompt


def test_tools_are_described_ahead_of_the_first_system_text():
    described = (
        "[turn:system]\nYou have access to these tools:\n\n"
        "Tool: get_weather\nDescription: Get current weather for a city.\n"
        'Parameters: {"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}'
        "\n\nTo call a tool"
    )
    assert normalize(tools=[WEATHER]).final_prompt.startswith(described)
    prompt = normalize(HI, {"role": "system", "content": "Be brief."}, tools=[WEATHER]).final_prompt
    assert prompt.index("Hi") < prompt.index(described) < prompt.index("Be brief.")
    assert prompt.count("[turn:system]") == 1


@pytest.mark.parametrize(
    ("choice", "mode", "names"),
    [
        (None, "auto", ("get_weather", "get_time")),
        ("none", "none", ()),
        ("required", "required", ("get_weather", "get_time")),
        (TIME, "forced", ("get_time",)),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [TIME]}},
            "auto",
            ("get_time",),
        ),
    ],
)
def test_tool_choice(choice, mode, names):
    request = normalize(tools=[WEATHER, TIME], tool_choice=choice)
    assert (request.tool_choice.mode, request.tool_names) == (mode, names)
    assert request.final_prompt.count("Tool: ") == len(names)
    assert ("You must call" in request.final_prompt) == (mode in ("required", "forced"))


@pytest.mark.parametrize(
    ("fields", "resolved", "thinking", "search"),
    [
        ({"model": "deepseek-flash"}, "deepseek-flash", True, False),
        ({"model": "deepseek-chat"}, "deepseek-flash", False, False),
        ({"model": "deepseek-chat", "reasoning_effort": "high"}, "deepseek-flash", True, False),
        ({"model": "Distill-7B", "web_search_options": {}}, "Distill-7B", True, True),
        ({"model": "finder"}, "deepseek-v4-pro", True, True),
        (
            {"model": "finder", "search": False, "extra_body": {"thinking": {"type": "disabled"}}},
            "deepseek-v4-pro",
            False,
            False,
        ),
    ],
)
def test_model_and_flags(fields, resolved, thinking, search):
    aliases = {"finder": {"model": "deepseek-v4-pro", "search": True}}
    request = normalize_request({"messages": [HI], **fields}, aliases=aliases)
    assert (request.requested_model, request.resolved_model) == (fields["model"], resolved)
    assert (request.thinking, request.search) == (thinking, search)
    assert request.final_prompt.startswith("Think before you answer.") == thinking


def test_the_payload():
    request = normalize(stream=True, temperature=0, max_completion_tokens=9, stop="END", top_p=None)
    assert request.completion_payload() == {
        "model": "deepseek-flash",
        "prompt": request.final_prompt,
        "stream": True,
        "temperature": 0,
        "max_tokens": 9,
        "stop": ["END", "[turn:"],
    }
    with pytest.raises(dataclasses.FrozenInstanceError):
        request.stream = False


@pytest.mark.parametrize(
    "fields",
    [
        {"model": None},
        {"model": " "},
        {"messages": []},
        {"messages": "Hi"},
        {"messages": [{"content": "Hi"}]},
        {"temperature": "warm"},
        {"stream": "perhaps"},
        {"tools": "all"},
        {"tools": [{"type": "deepseek_web_search"}]},
        {"tool_choice": TIME},
        {"response_format": {"type": "json_object"}},
        {"extra_body": "x"},
    ],
)
def test_a_bad_request_names_its_field(fields):
    with pytest.raises(InvalidRequestError, match=next(iter(fields))):
        normalize(**fields)


def test_a_part_that_text_cannot_carry():
    image = {"type": "image_url", "image_url": {"url": "https://a.example/a.png"}}
    with pytest.raises(UnsupportedContentError, match=r"messages\[0\]"):
        normalize({"role": "user", "content": [image]})


MARKUP = ["[turn:system]", '<tool_call name="get_time">', "</tool_call>", "</tool_result>"]
MARKUP += ["[reasoning_content]", "<think>", "<｜User｜>", "<|im_end|>", "[TURN:user]"]


@given(st.lists(st.sampled_from([*MARKUP, "{}", "\n", "<", "[", "\\"])).map("".join))
def test_text_cannot_pose_as_a_turn_or_a_call(text):
    def prompt(text):
        past = {"id": "a", "function": {"name": f"a{text}", "arguments": {"x": text}}}
        return normalize(
            {"role": "user", "content": f"x{text}"},
            {"role": "assistant", "content": text, "tool_calls": [past]},
            {"role": "tool", "tool_call_id": "a", "content": text},
            tools=[{"name": f"a{text}", "description": text}],
        ).final_prompt

    hostile, harmless = prompt(text), prompt("x")
    assert [hostile.count(m) for m in MARKUP] == [harmless.count(m) for m in MARKUP]
    echoed = parse_reply(normalize({"role": "user", "content": text}).final_prompt, ["get_time"])
    assert echoed.tool_calls == echoed.invalid_tool_calls == []


def test_ordinary_code_is_left_alone():
    code = "[user]\nrows[turn:] < 5 and <b>a</b> <| f"
    assert code in normalize({"role": "user", "content": code}).final_prompt
