import httpx
import pytest

from langchain_deepseek_messages import errors
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import calling, get_weather

TOOLS = [{"name": "a", "input_schema": {"type": "object"}}]
USER = {"role": "user", "content": "Go"}
KEY = {"x-api-key": "key"}


def post(emulator, path="/anthropic/v1/messages", headers=KEY, **fields):
    body = {"model": "deepseek-flash", "messages": [USER], **fields}
    with httpx.Client(transport=emulator.transport, base_url="http://127.0.0.1") as client:
        return client.post(path, json=body, headers=headers)


def saying(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


BARE_CALL = [
    USER,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "a", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]},
]


@pytest.mark.parametrize(
    ("fields", "status", "problem"),
    [
        ({"messages": BARE_CALL, "tools": TOOLS}, 400, "must be passed back"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "a"}}, 400, "Thinking mode"),
        ({"tools": TOOLS, "tool_choice": {"type": "any"}}, 400, "Thinking mode"),
        ({"model": "gpt"}, 400, "model"),
        ({"messages": 5}, 422, "Failed to deserialize"),
        (saying({"type": "document", "source": {"type": "base64"}}), 400, "file id or text"),
        (saying({"type": "image", "source": {"type": "file", "file_id": "a"}}), 400, "beta"),
    ],
)
def test_a_rejected_request_is_recorded_and_uses_no_line(fields, status, problem):
    emulator = Emulator(["Hi"], any_forces_call=True)

    response = post(emulator, **fields)

    assert response.status_code == status
    assert problem in response.json()["error"]["message"] == emulator.requests[0].rejection
    assert emulator.chat_model().invoke("Go").text == "Hi"


def test_routes_and_keys():
    emulator = Emulator([])
    assert post(emulator, "/models").status_code == 404
    assert post(emulator, headers={}).status_code == 401
    assert "beta" in post(emulator, "/v1/files").text
    assert "no reply left" in post(emulator).text


@pytest.mark.parametrize("model", ["deepseek-flash", "deepseek-v4-pro"])
def test_a_turn_that_is_sent_back_is_a_cache_hit(model):
    calls = [Call("get_weather", {"city": "Oslo", "days": [1]}, id="a")]
    emulator = Emulator([Reply("Hi", thinking="Hm", calls=calls), "Sunny.", "Hi"])
    bound = emulator.chat_model(model=model).bind_tools([get_weather])

    first = bound.invoke("Go")
    second = bound.invoke(["Go", first, {"role": "tool", "tool_call_id": "a", "content": "Sun"}])
    other_user = bound.invoke("Go", user_id="other")

    hits = [m.usage_metadata["input_token_details"]["cache_read"] for m in (first, other_user)]
    request = emulator.requests[1]
    assert hits == [0, 0]
    assert request.prompt[request.cached_characters :].startswith("<｜end▁of▁sentence｜><｜User｜>")
    assert (
        second.usage_metadata["input_token_details"]["cache_read"] == request.cached_characters // 4
    )


def test_the_context_window():
    with pytest.raises(errors.ContextWindowExceededError):
        Emulator(["Hi"], context_window=100).chat_model(max_tokens=10).invoke("word " * 100)


def test_a_line_may_be_a_message_and_usage_may_be_scripted():
    usage = {"input_tokens": 90, "output_tokens": 9, "total_tokens": 99}
    said = calling(
        "a", text="Hi", additional_kwargs={"reasoning_content": "Hmm."}, usage_metadata=usage
    )
    script = [said, Reply("Hi", usage={"cache_read_input_tokens": 7})]
    model = Emulator(script).chat_model().bind_tools([get_weather])
    first, second = model.invoke("Go"), model.invoke("Go")
    assert (first.text, first.tool_calls) == ("Hi", said.tool_calls)
    assert first.usage_metadata["total_tokens"] == 99
    assert first.usage_metadata["output_token_details"] == {"reasoning": 1}
    assert second.usage_metadata["input_token_details"]["cache_read"] == 7


def test_httpx_does_not_log_a_call_to_deepseek(caplog):
    caplog.set_level("INFO", "httpx")
    Emulator(["Hi"]).chat_model().invoke("Go")
    assert "emulator.invalid" in caplog.text
    assert "deepseek.com" not in caplog.text


def test_it_serves_on_a_given_port():
    with Emulator([]).serve() as first:
        url = first.base_url
    with Emulator([]).serve(port=httpx.URL(url).port) as second:
        assert second.base_url == url
