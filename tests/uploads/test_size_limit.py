"""A gateway answers 413 to any body over its limit."""

import httpx
import pytest
from langchain.agents import create_agent
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.errors import (
    AttachmentWarning,
    ContextWindowExceededError,
    InvalidRequestError,
    UnsupportedContentError,
)
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.testing import Emulator
from tests.support import THREAD, b64, calling, image_block, picture, quietly, result

LIMIT = 1_000_000
SEEN = AIMessage("Seen.")


def photo(kilobytes, seed=0):
    side = int((kilobytes * 1000 / 3) ** 0.5)
    return {**image_block(picture(side, side, seed=seed)), "filename": "photo.png"}


def behind_gateway(script=lambda request: "Seen.", limit=LIMIT, **settings):
    emulator = Emulator(script)

    def gateway(request):
        if len(request.read()) > limit:
            return httpx.Response(413, text="<html><h1>413 Request Entity Too Large</h1></html>")
        return emulator.transport.handle_request(request)

    client = httpx.Client(transport=httpx.MockTransport(gateway))
    return emulator, emulator.chat_model(http_client=client, **settings)


def images(emulator):
    return emulator.requests[-1].prompt.count("<｜image｜>")


@pytest.mark.parametrize("has_middleware", [False, True])
@pytest.mark.parametrize("upload", [False, True])
def test_a_photo_over_the_limit_raises_once(upload, has_middleware):
    emulator, model = behind_gateway(attachments={"upload": upload})
    middleware = recommended_middleware() if has_middleware else []
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    with quietly():
        agent.invoke({"messages": "Hello"}, THREAD)
        with pytest.raises(UnsupportedContentError, match=r"size limit.*photo\.png") as caught:
            agent.invoke({"messages": [HumanMessage(["Look", photo(1200)])]}, THREAD)
    assert caught.value.status_code == 413

    for content in "Never mind", ["A smaller one", photo(100)]:
        with pytest.warns(AttachmentWarning, match=r"photo\.png"):
            agent.invoke({"messages": [HumanMessage(content)]}, THREAD)

    *_, first, later = emulator.requests
    assert "cannot be shown: image/png" in first.prompt
    assert later.body["messages"][:3] == first.body["messages"]
    assert images(emulator) == 1


def test_an_older_photo_that_cannot_be_uploaded_does_not_send_the_others_inline():
    emulator, model = behind_gateway()
    newest = HumanMessage([photo(500, seed) for seed in range(3)])
    with quietly():
        model.invoke([HumanMessage([photo(1200)]), newest])
    assert images(emulator) == 3


def test_older_images_go_first_and_what_a_tool_just_returned_goes_next():
    emulator, model = behind_gateway(attachments={"upload": False})
    run = [HumanMessage([photo(300)]), SEEN, HumanMessage([photo(300, 1)]), calling("a")]
    for kilobytes, kept in (100, 3), (300, 2), (600, 1):
        with quietly():
            model.invoke([*run, result("a", [photo(kilobytes, 2)])])
        assert images(emulator) == kept
        assert photo(300, 1)["base64"] in str(emulator.requests[-1].body)


def test_an_image_that_one_thread_had_no_room_for_is_sent_in_another():
    emulator, model = behind_gateway(attachments={"upload": False})
    example = [HumanMessage([photo(400)]), SEEN]
    with quietly():
        model.invoke([*example, HumanMessage([photo(400, 1)])])
    model.invoke([*example, "Go on"])
    assert images(emulator) == 1


def test_the_strict_policy_leaves_out_nothing():
    _, model = behind_gateway(attachments={"upload": False}, history_policy="strict")
    with pytest.raises(ContextWindowExceededError):
        model.invoke([HumanMessage([photo(1200)]), SEEN, "On"])


def test_a_long_history_is_an_overflow_that_blames_no_small_image():
    _, model = behind_gateway(attachments={"upload": False})
    with pytest.raises(ContextWindowExceededError, match="413") as caught:
        model.invoke(["word " * LIMIT, SEEN, HumanMessage([photo(1)])])
    assert not isinstance(caught.value, UnsupportedContentError)
    assert (caught.value.limit, caught.value.is_retryable) == (None, False)


def test_a_413_on_an_upload_is_no_overflow():
    _, model = behind_gateway()
    pdf = b"%PDF-" + bytes(LIMIT)
    for call in (
        lambda: model.files.upload(pdf, "a.pdf"),
        lambda: model.invoke([HumanMessage([{"type": "file", "base64": b64(pdf)}])]),
    ):
        with pytest.raises(InvalidRequestError, match="413") as caught:
            call()
        assert not isinstance(caught.value, ContextOverflowError)


def test_compaction_keeps_a_thread_under_the_limit():
    def respond(request):
        is_summary = "Write that summary now" in request.prompt
        return "The user has sent many reports. " * 30 if is_summary else "Noted."

    _, model = behind_gateway(respond, limit=100_000)
    agent = create_agent(model, middleware=recommended_middleware(), checkpointer=InMemorySaver())
    with quietly():
        for turn in range(25):
            state = agent.invoke({"messages": f"Report {turn}: " + "word " * 2500}, THREAD)
            assert state["messages"][-1].text == "Noted."


def test_a_text_file_over_the_limit_is_never_cut_on_its_own_turn():
    emulator, model = behind_gateway(lambda request: "A summary. " * 99, limit=100_000)
    agent = create_agent(model, middleware=recommended_middleware(), checkpointer=InMemorySaver())
    table = {"type": "file", "base64": b64(b"Oslo,12\n" * 20_000), "filename": "a.csv"}
    with quietly():
        with pytest.raises(ContextWindowExceededError):
            agent.invoke({"messages": [HumanMessage(["Add up", table])]}, THREAD)
        assert emulator.requests == []
        agent.invoke({"messages": "Never mind"}, THREAD)
    assert "Never mind" in emulator.requests[-1].prompt
