"""Whatever a tool returns, the thread goes on."""

import io
import zipfile

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompt_values import ChatPromptValue
from PIL import Image

from langchain_deepseek_messages.errors import AttachmentWarning, InvalidRequestError
from langchain_deepseek_messages.testing import Emulator, Status
from tests.support import b64, calling, image_block, picture, quietly, result, sent

PNG = picture(32, 32)
PDF = {"type": "file", "base64": b64(b"%PDF-1.4"), "mime_type": "application/pdf"}
REFUSED = "You have uploaded an unsupported image. Please make sure your image is valid"


def archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as files:
        files.writestr(zipfile.ZipInfo("a.txt"), "")
    return b64(buffer.getvalue())


def returning(*blocks):
    return ["Go", calling("a"), result("a", list(blocks))]


@pytest.mark.parametrize(
    ("block", "label"),
    [
        ({**image_block(b"<svg/>"), "mime_type": "image/svg+xml"}, "image/svg+xml, 6 bytes"),
        ({"type": "file", "base64": archive(), "filename": "a.zip"}, "108 bytes, a.zip"),
        (image_block(PNG[:900]), "image/png, 900 bytes"),
        ({**image_block(PNG), "base64": b64(PNG)[:401]}, "image/png, 300 bytes"),
        ({"type": "file", "url": "https://a.example/a.pdf"}, "https://a.example/a.pdf"),
        ({"type": "audio", "base64": "AAAA", "mime_type": "audio/wav"}, "audio/wav, 3 bytes"),
        ({"type": "video", "url": "https://a.example/v"}, "video, https://a.example/v"),
        ({"type": "text-plain", "base64": b64(b"\xff")}, "text-plain, 1 bytes"),
    ],
)
def test_what_cannot_be_sent_becomes_a_placeholder(block, label):
    history = returning("Here:", block)
    with pytest.warns(AttachmentWarning, match=r"placeholder.*messages\[2\]"):
        first, later = sent(history), sent([*history, AIMessage("Seen."), "On"])
    assert f"{label}]" in first.prompt
    assert later.prompt.startswith(first.prompt)
    with pytest.raises(InvalidRequestError, match=r"messages\[2\]"):
        sent(history, history_policy="strict")
    with pytest.raises(InvalidRequestError, match=r"messages\[0\]"):
        sent([HumanMessage([block])])


def test_fields_beside_an_image_and_values_that_json_lacks_are_kept():
    loop = {"name": "loop"}
    loop["self"] = loop
    prompt = sent(
        returning({**image_block(PNG), "caption": "A cat"}, {"raw": b"\xff"}, loop)
    ).prompt
    assert all(text in prompt for text in ('{"caption":"A cat"}', r"b'\xff'", "'name': 'loop'"))


def test_a_bad_checksum_in_the_colour_profile_does_not_spoil_a_png():
    good = picture(icc_profile=b"profile")
    at = good.index(b"iCCP") + 6
    emulator = Emulator(["Seen."])
    emulator.chat_model().invoke(returning(image_block(good[:at] + b"?" + good[at + 1 :])))
    uploaded = Image.open(io.BytesIO(emulator.files.uploads[0].data))
    assert uploaded.tobytes() == Image.open(io.BytesIO(good)).tobytes()


def refusing(bad, place):
    """An emulator that refuses any request which holds this image."""
    return Emulator(lambda r: Status(400, place + REFUSED) if b64(bad) in str(r.body) else "Seen.")


@pytest.mark.parametrize(
    ("place", "requests"), [("messages.2.content.0.tool_result.image[1]: ", 2), ("", 3)]
)
def test_only_the_image_that_the_service_refuses_is_replaced(place, requests, invoke):
    images = [picture(seed=seed) for seed in range(3)]
    emulator = refusing(images[1], place)
    model = emulator.chat_model(attachments={"upload": False})
    for _ in range(2):
        with pytest.warns(AttachmentWarning, match="image 2 was refused"):
            invoke(model, returning(*map(image_block, images)))

    *_, accepted, next_turn = emulator.requests
    assert len(emulator.requests) == requests + 1
    assert accepted.prompt == next_turn.prompt
    assert accepted.prompt.count("<｜image｜>") == 2


@pytest.mark.parametrize("place", ["messages[2].image[1]: ", ""])
def test_a_users_own_refused_image_raises_and_blames_no_tool(place):
    model = refusing(PNG, place).chat_model(attachments={"upload": False})
    history = returning(image_block(picture()))
    with pytest.raises(InvalidRequestError, match="unsupported image"):
        model.invoke([*history, HumanMessage([image_block(PNG)])])
    assert model.invoke(history).text == "Seen."


@pytest.mark.parametrize(
    ("block", "fault"),
    [
        (PDF, Status(400, "The file is password-protected")),
        (PDF, Status(504)),
        (image_block(PNG), Status(400, "The image is too large to process")),
    ],
)
def test_a_refused_upload_is_a_placeholder_and_is_not_tried_again(block, fault):
    emulator = Emulator(["One", "Two"])
    emulator.files.faults = [fault]
    for _ in range(2):
        with pytest.warns(AttachmentWarning, match="could not be uploaded"):
            emulator.chat_model().invoke(returning(block))
    assert len(emulator.files.requests) == 1
    assert "cannot be shown" in emulator.requests[1].prompt


def test_a_tools_own_file_that_is_gone():
    with pytest.warns(AttachmentWarning, match="no longer exists"):
        request = (
            Emulator(["Seen."]).chat_model().invoke(returning({"type": "image", "file_id": "f"}))
        )
    assert request.text == "Seen."


def test_documents_past_the_limit_or_the_policy_give_way():
    with quietly():
        assert sent(returning(*[PDF] * 21)).prompt.count("cannot be shown") == 5
        assert "cannot be shown" in sent(returning(PDF), attachments={"upload": False}).prompt


@pytest.mark.parametrize(
    ("block", "shown"),
    [
        ({**image_block(b"abc"), "source_type": "base64"}, "image/png, 3 bytes"),
        ({"type": "file", "source_type": "id", "file_id": "a", "size": 1}, '"file_id":"a"'),
        ({"type": "file", "source_type": "url", "link": "x"}, '"link":"x"'),
        ({"type": "file", "source_type": ["url"]}, '["url"]'),
        ({"type": "file", "file": {"file_id": ""}}, '"file_id":""'),
        ({"type": "image", "text": "A cat"}, "A cat"),
        ({"type": "image", "url": "a.png", "extras": "none"}, "a.png"),
        ({"type": ["object", "null"]}, '{"type":["object","null"]}'),
        ({"type": {"name": "bug"}}, '{"type":{"name":"bug"}}'),
    ],
)
def test_a_block_that_langchain_cannot_convert_is_sent(block, shown):
    history = [HumanMessage("Go"), calling("a"), result("a", [block])]
    with quietly():
        assert shown in sent(history).prompt
        assert shown in sent(ChatPromptValue(messages=history)).prompt
    assert history[-1].content == [block]


@pytest.mark.parametrize(
    ("block", "notes"),
    [
        (
            {"type": "file", "text": "body", "id": "F1", "url": "http://127.0.0.1/x"},
            '{"id":"F1","url":"http://127.0.0.1/x"}',
        ),
        (
            {"type": "document", "text": "body", "source": "wiki", "metadata": {"type": "memo"}},
            '{"source":"wiki","metadata":{"type":"memo"}}',
        ),
        (
            {**image_block(PNG), "id": "lc_1", "text": "A cat", "metadata": {"author": "bob"}},
            '{"text":"A cat","metadata":{"author":"bob"}}',
        ),
        ({"type": "video", "url": "http://127.0.0.1/v", "text": "Hello"}, '{"text":"Hello"}'),
        ({**PDF, "extras": {"filename": "a.pdf", "pages": 2}}, '{"extras":{"pages":2}}'),
    ],
)
def test_only_the_fields_that_are_sent_as_media_are_left_out_of_the_notes(block, notes):
    with quietly():
        assert notes in sent(returning(block)).prompt
