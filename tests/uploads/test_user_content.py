"""Whatever an end user uploads, the app hears of it once, and the thread goes on."""

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, trim_messages
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.errors import (
    AttachmentWarning,
    InvalidRequestError,
    UnsupportedContentError,
)
from langchain_deepseek_messages.promptcompat import normalize_request
from langchain_deepseek_messages.testing import Emulator, Status
from tests.support import THREAD, b64, calling, image_block, picture, quietly, result, sent


def file(data, mime_type, **fields):
    return {"type": "file", "base64": b64(data), "mime_type": mime_type, **fields}


SEEN = AIMessage("Seen.")
URL = "https://a.example/cat.png"
UNSENDABLE = {
    "image/svg+xml, 6 bytes": file(b"<svg/>", "image/svg+xml"),
    "application/zip, 4 bytes, a.zip": file(b"PK\3\4", "application/zip", filename="a.zip"),
    "text/csv, 4 bytes": file(b"\xff\0\1\2", "text/csv"),
    "audio/wav, 4 bytes": {**file(b"RIFF", "audio/wav"), "type": "audio"},
    "input_audio": {"type": "input_audio", "input_audio": {"data": "", "format": "wav"}},
    "file, https://a.example/a.pdf": {"type": "file", "url": "https://a.example/a.pdf"},
    "hologram": {"type": "hologram"},
}


@pytest.mark.parametrize(("label", "block"), UNSENDABLE.items(), ids=UNSENDABLE)
def test_an_upload_raises_on_its_own_turn_and_then_becomes_a_placeholder(label, block):
    emulator = Emulator(["One", "Two"])
    agent = create_agent(emulator.chat_model(), checkpointer=InMemorySaver())
    with pytest.raises(UnsupportedContentError, match=r"messages\[0\]"):
        agent.invoke({"messages": [HumanMessage(["Look:", block])]}, THREAD)
    for text in "Never mind", "Go on":
        with pytest.warns(AttachmentWarning, match=r"placeholder.*messages\[0\]"):
            agent.invoke({"messages": [text]}, THREAD)

    first, later = emulator.requests
    assert f"Look:\n\n[The user attached content that cannot be shown: {label}]" in first.prompt
    assert later.body["messages"][0] == first.body["messages"][0]


@pytest.mark.parametrize("block", UNSENDABLE.values(), ids=UNSENDABLE)
def test_a_system_update_or_the_strict_policy_leaves_the_error(block):
    with pytest.raises(UnsupportedContentError, match=r"messages\[0\]"):
        sent([HumanMessage([block]), SystemMessage("New"), ("developer", "Newer")])
    with pytest.raises(UnsupportedContentError, match=r"messages\[0\]"):
        sent([HumanMessage([block]), SEEN, "On"], history_policy="strict")


def test_trimming_counts_what_cannot_be_sent():
    history = [HumanMessage([block]) for block in UNSENDABLE.values()]
    kept = trim_messages(history, max_tokens=60, token_counter=ChatDeepSeekMessages())
    assert 0 < len(kept) < len(history)


def test_an_image_with_no_type_gets_past_tracing():
    block = {"type": "image", "base64": b64(picture())}
    assert "<｜image｜>" in sent([HumanMessage([block])], callbacks=[BaseCallbackHandler()]).prompt


def test_an_image_that_can_no_longer_be_downloaded(invoke):
    gone = Status(400, "Failed to download image")
    emulator = Emulator(lambda request: gone if "'url'" in str(request.body) else "Seen.")
    model, history = emulator.chat_model(), [HumanMessage([{"type": "image", "url": URL}])]
    with pytest.raises(InvalidRequestError, match="Failed to download"):
        invoke(model, history)
    for _ in range(2):
        with pytest.warns(AttachmentWarning, match="image 1 was refused"):
            invoke(model, [*history, SEEN, "On"])

    _, _, accepted, next_turn = emulator.requests
    assert f"cannot be shown: image, {URL}]" in accepted.prompt
    assert next_turn.prompt == accepted.prompt


def test_past_the_limit_the_tools_documents_go_before_the_users():
    pdf = file(b"%PDF-1.4", "application/pdf")
    history = [HumanMessage([pdf] * 18), calling("a"), result("a", [pdf] * 3)]
    with quietly():
        first, later = sent(history), sent([*history, SEEN, HumanMessage([pdf] * 3)])
    counts = [
        (request.prompt.count("[The tool returned"), request.prompt.count("[The user attached"))
        for request in (first, later)
    ]
    assert counts == [(3, 0), (3, 5)]


def test_a_plain_text_prompt_goes_on_past_an_earlier_image():
    messages = [{"role": "user", "content": [image_block(b"abc")]}]
    with pytest.raises(UnsupportedContentError, match="plain-text prompt"):
        normalize_request({"model": "deepseek-flash", "messages": messages})
    with pytest.warns(AttachmentWarning, match="plain-text prompt"):
        request = normalize_request({"model": "deepseek-flash", "messages": [*messages, "On"]})
    assert "cannot be shown: image/png, 3 bytes]" in request.final_prompt
