"""With a title, high safety or a DeepSeek web tool, the service has stricter rules."""

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from pydantic import BaseModel

from langchain_deepseek_messages.errors import InvalidRequestError, SettingsWarning, ToolChoiceError
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import calling, get_time, get_weather, image_block, picture, result, sent, shape

WEB = {"type": "deepseek_web_search"}
MODES = [
    ({"title": True}, []),
    ({"safety_check": "High"}, []),
    ({"extra_body": {"title": {"enabled": True}}}, []),
    ({"model_kwargs": {"safety_check": {"level": "high"}}}, []),
    ({}, [WEB]),
]
extended = pytest.mark.parametrize(("settings", "web"), MODES)


class City(BaseModel):
    name: str


def test_title_and_safety_are_settings():
    emulator = Emulator([Reply("Hi", title="A greeting"), "Hi"])
    model = emulator.chat_model(title=True, safety_check="high")
    assert model.invoke("Go").response_metadata["title"] == "A greeting"
    model.invoke("Go", title=False)
    bodies = [request.body for request in emulator.requests]
    assert [body.get("title") for body in bodies] == [{"enabled": True}, None]
    assert bodies[1]["safety_check"] == {"level": "high"}


@extended
def test_structured_output_keeps_thinking_on(settings, web):
    emulator = Emulator([Reply(calls=[Call("City", {"name": "Oslo"})])])
    structured = emulator.chat_model(**settings).with_structured_output(City, tools=web)
    assert structured.invoke("Go") == City(name="Oslo")
    assert emulator.requests[0].body["tool_choice"] == {"type": "auto"}


@pytest.mark.parametrize("safety", ["low", "high"])
def test_the_last_step_drops_web_tools_and_the_title_but_never_safety(safety):
    emulator = Emulator(lambda r: Reply(calls=[Call("get_time")]) if r.forced else "Prose.")
    model = emulator.chat_model(title=True, safety_check=safety)
    forced = model.bind_tools([WEB, get_time], tool_choice="get_time")
    if safety == "high":
        with pytest.raises(ToolChoiceError):
            forced.invoke("Go")
    else:
        assert forced.invoke("Go").tool_calls
        assert "title" not in emulator.requests[-1].body
    assert [request.body["safety_check"] for request in emulator.requests] == [
        {"level": safety}
    ] * 3


@extended
def test_no_tool_is_deferred_and_images_follow_their_results(settings, web):
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "get_time"}}
    history = ["Go", calling("a"), result("a", [image_block(picture())]), SystemMessage([addition])]
    request = sent(history, [*web, get_weather, get_time], **settings)
    assert shape(request)[-1] == "user: tool_result image"


@pytest.mark.parametrize(
    "off", [{"model": "deepseek-chat"}, {"effort": "off"}, {"thinking": False}]
)
def test_own_tools_beside_web_search_turn_thinking_on(off):
    with pytest.warns(SettingsWarning, match="Thinking is turned on"):
        assert sent(["Go"], [WEB, get_time], **off).thinking
    assert not sent(["Go"], [WEB], **off).thinking


@pytest.mark.parametrize("arguments", [{"title": True}, {"tools": [WEB]}])
def test_what_pro_refuses_is_an_error_before_any_request_or_upload(arguments):
    emulator = Emulator([])
    pdf = HumanMessage([{"type": "file", "base64": "JVBERi0x", "mime_type": "application/pdf"}])
    with pytest.raises(InvalidRequestError, match="use deepseek-flash"):
        emulator.chat_model(model="deepseek-v4-pro").invoke([pdf], **arguments)
    assert emulator.requests == emulator.files.requests == []


TOOL = {"name": "a", "input_schema": {"type": "object"}}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://a.example/a.png"}}
USE = {"type": "tool_use", "id": "a", "name": "a", "input": {}}
SHOWN = [
    {"role": "user", "content": "Go"},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": ""}, USE]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}]},
]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"tools": [TOOL], "thinking": {"type": "disabled"}}, "in thinking mode"),
        ({"tools": [TOOL], "tool_choice": {"type": "any"}}, "auto or none"),
        ({"tools": [TOOL, {**TOOL, "name": "b", "defer_loading": True}]}, "defer_loading"),
        ({"messages": SHOWN}, "only text content"),
        ({"model": "deepseek-v4-pro", "title": {"enabled": True}}, "not supported"),
        ({"messages": [*SHOWN[:1], {"role": "latest_reminder", "content": ",,,,"}]}, "directly"),
    ],
)
def test_the_emulator_keeps_the_rules(fields, problem):
    body = {"model": "deepseek-flash", "messages": SHOWN[:1], "safety_check": {"level": "high"}}
    client = Emulator(["Hi"]).chat_model().http_client
    response = client.post(
        "http://127.0.0.1/messages", json=body | fields, headers={"x-api-key": "k"}
    )
    assert (response.status_code, problem in response.text) == (400, True)
