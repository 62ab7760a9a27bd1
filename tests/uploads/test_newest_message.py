"""All that is attached to the newest user message is sent, or the call raises and names it."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from langchain_deepseek_messages.errors import UnsupportedContentError
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import b64, calling, get_weather, image_block, picture, quietly, result, sent

PNG = picture()
PHOTO = {**image_block(PNG), "filename": "cat.png"}
PDF = {"type": "file", "base64": b64(b"%PDF-1.4"), "filename": "a.pdf"}
ZIP = {"type": "file", "base64": b64(b"PK\3\4"), "filename": "a.zip"}
SEEN = AIMessage("Seen.")
NOTICE = HumanMessage("A task has finished.", additional_kwargs={"lc_source": "tasks"})
ROOM_FOR_NINE = {
    "max_images": {"max_images": 9},
    "max_bytes": {"max_bytes": 9 * len(PNG)},
    "max_inline_bytes": {"upload": False, "max_inline_bytes": 9 * len(b64(PNG))},
}


def images_by_turn(history, **settings):
    with quietly():
        turns = sent(history, **settings).body["messages"]
    return [str(turn).count("'type': 'image'") for turn in turns if turn["role"] == "user"]


@pytest.mark.parametrize("block", [PHOTO, {"type": "image", "url": "https://a.example/a.png"}])
@pytest.mark.parametrize("name", ["deepseek-v4-pro", "my-model"])
def test_a_model_that_reads_no_images_raises_once(name, block, invoke):
    emulator = Emulator(["Fine."])
    model, history = emulator.chat_model(model=name), [HumanMessage([block])]
    advice = rf"image 1.* {name} reads text only.*deepseek-flash.*'{name}': {{'images': True}}"
    with pytest.raises(UnsupportedContentError, match=advice):
        invoke(model, history)
    assert emulator.requests == []
    assert images_by_turn([*history, "Never mind"], model="deepseek-v4-pro") == [0]


def test_the_declaration_that_the_error_gives_works():
    settings = {"model": "deepseek-v4-pro", "models": {"deepseek-v4-pro": {"images": True}}}
    assert images_by_turn([HumanMessage([PHOTO])], **settings) == [1]


@pytest.mark.parametrize("policy", ROOM_FOR_NINE.values(), ids=ROOM_FOR_NINE)
def test_a_budget_evicts_only_from_other_messages(policy):
    history = [HumanMessage([PHOTO] * 2), SEEN, HumanMessage([PHOTO] * 8)]
    assert images_by_turn(history, attachments=policy) == [0, 8]
    history += [NOTICE, calling("a"), result("a", [PHOTO]), calling("b"), result("b", [PHOTO])]
    assert images_by_turn(history, attachments=policy) == [0, 8, 0, 1]
    history[2] = HumanMessage([PHOTO] * 9)
    assert images_by_turn(history, attachments=policy) == [0, 9, 0, 0]


@pytest.mark.parametrize("limit", ROOM_FOR_NINE)
def test_a_message_that_is_over_a_budget_alone_raises_once(limit):
    history, policy = [HumanMessage([PHOTO] * 10)], ROOM_FOR_NINE[limit]
    with pytest.raises(UnsupportedContentError, match=rf"\('cat.png'\) does not fit.*{limit}"):
        sent(history, attachments=policy)
    assert images_by_turn([*history, HumanMessage([PHOTO])], attachments=policy) == [1]
    assert images_by_turn([*history, calling("a"), result("a")], attachments=policy) == [9, 0]


def test_a_fall_back_to_inline_drops_nothing_either():
    emulator = Emulator([])
    emulator.files.available = False
    model = emulator.chat_model(attachments={"max_inline_bytes": len(PNG)})
    with pytest.raises(UnsupportedContentError, match="max_inline_bytes"):
        model.invoke([HumanMessage([PHOTO])])


def test_documents_of_the_newest_message_stay_through_its_run():
    history = [HumanMessage([PDF] * 2), SEEN, HumanMessage([PDF] * 20)]
    with quietly():
        turns = sent([*history, calling("a"), result("a", [PDF])]).body["messages"]
    assert [str(turn).count("'type': 'document'") for turn in turns[::2]] == [0, 20, 0]


@pytest.mark.parametrize("after", [[NOTICE], [SystemMessage("New"), NOTICE, NOTICE]])
def test_what_middleware_adds_does_not_hide_the_users_message(after):
    with pytest.raises(UnsupportedContentError, match=r"a\.zip"):
        sent([HumanMessage([ZIP]), *after])


@pytest.mark.parametrize(
    "history",
    [
        ["Go", HumanMessage([ZIP], additional_kwargs={"lc_source": "tasks"})],
        [HumanMessage([ZIP]), SEEN, NOTICE],
        [HumanMessage([ZIP]), calling("a"), result("a")],
    ],
)
def test_nothing_else_raises(history):
    with quietly():
        assert "cannot be shown: application/zip" in sent(history).prompt


def test_a_user_message_of_tool_results_is_part_of_the_run():
    results = HumanMessage([{"type": "tool_result", "tool_use_id": "a", "content": [PHOTO]}])
    history = [HumanMessage([PHOTO] * 9), calling("a"), results]
    assert images_by_turn(history, attachments={"max_images": 9}) == [9, 0]


def test_a_correction_keeps_the_images():
    emulator = Emulator(["Prose.", Reply(calls=[Call("get_weather", {"city": "Oslo"})])])
    model = emulator.chat_model(thinking=True, attachments={"max_images": 9})
    with quietly():
        model.bind_tools([get_weather], tool_choice="any").invoke(
            [HumanMessage([PHOTO]), SEEN, HumanMessage([PHOTO] * 9)]
        )
    assert [request.prompt.count("<｜image｜>") for request in emulator.requests] == [9, 9]


@pytest.mark.parametrize(
    ("block", "refusal", "upload"),
    [
        (PHOTO, Status(400, "messages[0].image[0]: unsupported image"), None),
        (PHOTO, Status(400, "You have uploaded an unsupported image"), None),
        (PDF, "Never.", Status(400, "The file is password-protected")),
        (PDF, "Never.", Status(413)),
        ({"type": "image", "file_id": "gone", "filename": "cat.png"}, "Never.", None),
        ({"type": "audio", "base64": "AAAA", "filename": "call.mp3"}, "Never.", None),
    ],
)
def test_what_the_service_refuses_is_named(block, refusal, upload):
    emulator = Emulator([refusal])
    emulator.files.faults = [upload]
    with pytest.raises(UnsupportedContentError, match=rf"messages\[0\].*'{block['filename']}'"):
        emulator.chat_model().invoke([HumanMessage([block])])
