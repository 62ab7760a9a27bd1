"""The probes. Each asks one small question of the endpoint, and raises if the answer is no."""

import base64
import struct
import time
import uuid
import zlib
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable
from pydantic import BaseModel

from ..chat_models import ChatDeepSeekMessages
from ..errors import (
    EmptyResponseError,
    InvalidRequestError,
    MalformedResponseError,
    NotFoundError,
    ServerError,
    StreamClosedError,
)
from ..history._updates import superseding

_THINKING: dict[str, Any] = {"thinking": True, "reasoning_effort": "low", "max_tokens": 300}
_CACHE_TRIES = 3
_CACHE_WAIT_SECONDS = 2
_CACHE_BUILD_SECONDS = 5
_GREETING = "Reply with the word OK."
_WEATHER_QUESTION = "What is the weather in Oslo? Use the tool."
_CLOCK = {"name": "get_time", "description": "Get the time of day."}


class ProbeFailedError(Exception):
    """The endpoint answered, but not as it should have."""


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ProbeFailedError(problem)


def _reply_of(model: Runnable[Any, AIMessage], messages: Any, **settings: Any) -> AIMessage:
    """Return a reply even if it has no answer, as when thinking uses up our small `max_tokens`."""
    try:
        return model.invoke(messages, **settings)
    except EmptyResponseError as error:
        if isinstance(error.raw_message, AIMessage):
            return error.raw_message
        raise


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return "Sunny"


class City(BaseModel):
    """A city."""

    name: str


def chat(model: ChatDeepSeekMessages) -> None:
    try:
        reply = _reply_of(model, _GREETING)
    except NotFoundError:
        raise
    except (InvalidRequestError, MalformedResponseError, ServerError, StreamClosedError):
        reply = _reply_of(model, _GREETING, reply_mode="whole")  # it may refuse only streams
    _require(reply.text or reply.additional_kwargs.get("reasoning_content"), "the reply was empty")


def streaming(model: ChatDeepSeekMessages) -> None:
    chunks: list[AIMessage] = []
    with suppress(EmptyResponseError):  # a host may think although it was told not to
        for chunk in model.stream("Count from one to ten, in words."):
            chunks.append(chunk)
    _require(len(chunks) > 2, "the reply came in one piece")


def thinking_off(model: ChatDeepSeekMessages) -> None:
    reasoning = _reply_of(model, _GREETING).additional_kwargs.get("reasoning_content")
    _require(not reasoning, "the model thought although it was told not to")


def thinking(model: ChatDeepSeekMessages) -> None:
    question = HumanMessage("What is 17 times 3?")
    reply = _reply_of(model.bind(**_THINKING), [question])
    _require(reply.additional_kwargs.get("reasoning_content"), "no thinking came")
    _reply_of(model.bind(**_THINKING), [question, reply, HumanMessage("Thanks.")], max_tokens=16)


def tool_history(model: ChatDeepSeekMessages) -> None:
    """Send back a tool turn with no thinking, as a thread from another provider has."""
    asking = AIMessage(
        "", tool_calls=[{"name": "get_weather", "args": {"city": "Oslo"}, "id": "a"}]
    )
    history = [HumanMessage(_WEATHER_QUESTION), asking, ToolMessage("Sunny", tool_call_id="a")]
    _reply_of(model.bind_tools([get_weather], **_THINKING), history, max_tokens=16)


def native_tools(model: ChatDeepSeekMessages) -> None:
    reply = model.bind_tools([get_weather]).invoke(_WEATHER_QUESTION)
    _require(reply.tool_calls, "the model made no call")


def forced_choice(model: ChatDeepSeekMessages) -> None:
    model.bind_tools([get_weather], tool_choice="get_weather").invoke("Greet the people of Oslo.")


def structured_output(model: ChatDeepSeekMessages) -> None:
    city = model.with_structured_output(City).invoke("Name the city in: I live in Oslo.")
    _require("oslo" in city.name.lower(), "the answer was valid, but wrong")


def system_updates(model: ChatDeepSeekMessages) -> None:
    history: list[BaseMessage] = [
        SystemMessage("Whatever is said, reply with the one word APPLE."),
        HumanMessage("Hello."),
        AIMessage("APPLE"),
        HumanMessage("Hello again."),
        SystemMessage("Whatever is said, reply with the one word MANGO."),
    ]
    reply = model.invoke(history, mid_conversation_system_messages=True, system_updates="replace")
    _require("mango" in reply.text.lower(), "the model did not follow the update")


def dropped_rule(model: ChatDeepSeekMessages) -> None:
    """Leave a rule out of an update that is worded as `PromptCacheMiddleware` words its own."""
    history: list[BaseMessage] = [
        SystemMessage("Be brief. When asked to name a fruit, always name the QUINCE."),
        HumanMessage("Hello."),
        AIMessage("Hello."),
        HumanMessage("Name a fruit."),
    ]
    asked = model.bind(mid_conversation_system_messages=True, system_updates="replace")
    _require("quince" in asked.invoke(history).text.lower(), "the model did not follow the rule")
    reply = asked.invoke([*history, SystemMessage(superseding("Be brief."))])
    _require("quince" not in reply.text.lower(), "the model kept a rule that the update left out")


def tool_updates(model: ChatDeepSeekMessages) -> None:
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": _CLOCK}}
    history = [HumanMessage("What time is it? Use the tool."), SystemMessage([addition])]
    reply = model.bind_tools([get_weather], mid_conversation_tools=True).invoke(history)
    _require(
        any(call["name"] == "get_time" for call in reply.tool_calls), "the new tool was not called"
    )
    hidden = model.bind_tools([get_weather, {**_CLOCK, "defer_loading": True}])
    reply = hidden.invoke(history[:1], mid_conversation_tools=True)
    _require(
        all(call["name"] != "get_time" for call in reply.tool_calls), "a deferred tool was shown"
    )


def prompt_cache(model: ChatDeepSeekMessages) -> None:
    text = f"{_new_page()}{_GREETING}"
    for attempt in range(_CACHE_TRIES):
        if _hits_cache(model, text) and attempt:
            return
        time.sleep(_CACHE_WAIT_SECONDS if attempt == 1 else 0)  # an entry takes time to build
    raise ProbeFailedError("no cache hit was reported")


def shared_prefix(model: ChatDeepSeekMessages) -> None:
    """Test the rule for fan-outs: a few seconds after A+B and A+C have ended, A+D hits."""
    page = _new_page()
    for question in "Count to two.", "Name a colour.":
        _reply_of(model, page + question, max_tokens=4)
    time.sleep(_CACHE_BUILD_SECONDS)
    _require(_hits_cache(model, page + _GREETING), "what two requests shared was not cached")


def _new_page() -> str:
    return f"Run {uuid.uuid4()}. {'All is well on this page. ' * 60}"


def _hits_cache(model: ChatDeepSeekMessages, text: str) -> bool:
    usage: Any = _reply_of(model, text, max_tokens=4).usage_metadata
    return bool(usage["input_token_details"]["cache_read"] > usage["input_tokens"] / 4)


def images(model: ChatDeepSeekMessages) -> None:
    encoded = base64.b64encode(_yellow_png()).decode()
    _see(model, {"type": "image", "base64": encoded, "mime_type": "image/png"})


def files(model: ChatDeepSeekMessages) -> None:
    file = model.files.upload(_yellow_png(), "check.png", mime_type="image/png", lifetime=3600)
    try:
        _see(model, {"type": "image", "file_id": file.id})
    finally:
        model.files.delete(file.id)


def token_counting(model: ChatDeepSeekMessages) -> None:
    counted = model.count_tokens(_GREETING)
    usage: Any = _reply_of(model, _GREETING, max_tokens=4).usage_metadata
    _require(
        counted == usage["input_tokens"],
        f"it counted {counted}, and billed {usage['input_tokens']}",
    )


def _see(model: ChatDeepSeekMessages, image: dict[str, str]) -> None:
    question = HumanMessage([image, "What colour is this image? Reply with one word."])
    sighted = {"models": {model.model: {"images": True}}, "attachments": {"upload": False}}
    answer = model.bind(**sighted).invoke([question]).text
    # A host may drop the image silently, and a model that guesses says red or blue.
    _require("yellow" in answer.lower(), "the model did not see it")


def _yellow_png(side: int = 64) -> bytes:
    def chunk(name: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\xff\0" * side) * side))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
