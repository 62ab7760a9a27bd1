"""Each row of the README's comparison with the peers, all of them on loopback."""

import base64
import json
from contextlib import suppress

import deepseek_recipe as recipe
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_deepseek import ChatDeepSeek
from pydantic import BaseModel

from benchmarks.frames import expected_text, sse_frames, whole_reply
from benchmarks.loopback import END_OF_BODY, chunk, head
from integration_tests.support import peer_at, raw_server
from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import HistoryWarning, RequestTimeoutError
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import KEY, ROUTES, get_weather, picture, quietly

ASKING = AIMessage("", tool_calls=[{"name": "get_weather", "args": {"city": "Oslo"}, "id": "a"}])
LIKE_THE_SERVICE = recipe.ConversionOptions(
    reasoning_content_behavior=recipe.ReasoningContentBehavior.Reject
).with_model_versions_by_name({"deepseek-flash": recipe.ModelVersion.DeepseekV41Flash})


class City(BaseModel):
    """A city."""

    name: str


@pytest.fixture(params=[ChatDeepSeek, ChatAnthropic])
def peer(request):
    return request.param


def refusal(peer, body):
    """Return why DeepSeek's parser refuses what a peer sent."""
    protocol = recipe.MessagesRequest if peer is ChatAnthropic else recipe.ChatCompletionRequest
    with pytest.raises(recipe.ConversionError) as caught:
        protocol(body).convert(LIKE_THE_SERVICE)
    return caught.value.body


def test_a_past_tool_turn_with_no_thinking(peer, recorder):
    url, bodies = recorder
    history = [HumanMessage("Weather?"), ASKING, ToolMessage("Sunny", tool_call_id="a")]
    peer_at(peer, url).bind_tools([get_weather]).invoke(history)

    assert "must be passed back" in refusal(peer, bodies[0])
    assert Emulator(["OK"]).chat_model().bind_tools([get_weather]).invoke(history).text == "OK"


def test_a_call_interrupted_before_its_result(peer, recorder):
    url, bodies = recorder
    history = [HumanMessage("Weather?"), ASKING, HumanMessage("Never mind.")]
    peer_at(peer, url).invoke(history)

    assert "tool" in refusal(peer, bodies[0] | {"thinking": {"type": "disabled"}})
    with pytest.warns(HistoryWarning):
        assert Emulator(["OK"]).chat_model().invoke(history).text == "OK"


def test_structured_output_on_default_settings(peer, recorder):
    url, bodies = recorder
    with suppress(OutputParserException):
        peer_at(peer, url).with_structured_output(City).invoke("I live in Oslo.")

    assert "tool_choice" in refusal(peer, bodies[0])
    ours = Emulator([Reply(calls=[Call("City", {"name": "Oslo"})])]).chat_model()
    assert ours.with_structured_output(City).invoke("I live in Oslo.") == City(name="Oslo")


def cut_call(*, messages):
    """Return a stream whose call lacks the end of its arguments, and stops at the limit."""
    frames = list(sse_frames("call", 3, messages=messages))
    brace = next(place for place, frame in enumerate(frames) if b':"}"' in frame)
    del frames[brace - 1 : brace + 1]  # the closing quote and brace
    stream = b"".join(frames).replace(b'reason":"tool_use"', b'reason":"max_tokens"')
    stream = stream.replace(b'reason":"tool_calls"', b'reason":"length"')
    return head(), chunk(stream), END_OF_BODY


def test_a_streamed_call_cut_by_max_tokens(peer):
    with raw_server(*cut_call(messages=peer is ChatAnthropic)) as (url, _):
        assert ROUTES["stream"](peer_at(peer, url).bind_tools([get_weather]), "Go.").tool_calls
    with raw_server(*cut_call(messages=True)) as (url, _), quietly():
        model = ChatDeepSeekMessages(base_url=url, api_key=KEY, max_corrections=0)  # one answer
        ours = ROUTES["stream"](model, "Go.")
    assert (len(ours.tool_calls), len(ours.invalid_tool_calls)) == (0, 1)


def test_keep_alives_and_nothing_else(peer):
    reply = whole_reply("text", 3, messages=peer is ChatAnthropic)
    script = head(content_type="application/json"), *[0.1, chunk(b"\n")] * 15, chunk(reply)
    with raw_server(*script, END_OF_BODY) as (url, _):
        assert peer_at(peer, url, timeout=1).invoke("Go.").text == expected_text(3)

    stream = b"".join(sse_frames("text", 3, messages=True))
    script = head(), *[0.1, chunk(b": keep-alive\n\n")] * 15, chunk(stream), END_OF_BODY
    with raw_server(*script) as (url, _), pytest.raises(RequestTimeoutError):
        ChatDeepSeekMessages(base_url=url, api_key=KEY, timeout=1, max_retries=0).invoke("Go.")


def test_an_image_in_a_later_turn(peer, recorder):
    url, bodies = recorder
    encoded = base64.b64encode(picture(256, 256)).decode()
    first = [HumanMessage([{"type": "image", "base64": encoded, "mime_type": "image/png"}])]
    later = [*first, AIMessage("Noise."), HumanMessage("Sure?")]
    emulator = Emulator(["Noise.", "Yes."])
    for model in peer_at(peer, url), emulator.chat_model():
        model.invoke(first)
        model.invoke(later)

    assert encoded in json.dumps(bodies[1])
    assert encoded not in json.dumps(emulator.requests[1].body)
    assert len(emulator.files.stored) == 1
