"""The names under which resellers offer DeepSeek's models."""

import json

import pytest
from langchain_core.messages import HumanMessage

from langchain_deepseek_messages import ChatDeepSeekMessages
from tests.support import HELLO, mocked, sse, streamed

RESELLER = "https://reseller.example"


@pytest.mark.parametrize(
    "name",
    [
        "deepseek-v4.1-flash",
        "deepseek/deepseek-v4.1-flash-1214",
        "deepseek-ai/DeepSeek-V4.1-Flash",
        "router/deepseek/deepseek-flash-2026-12-14:free",
        "accounts/fireworks/models/deepseek-v4p1-flash",
        "deepseek-v4-1-flash",
        "deepseekv4.1-flash-1214",
        "DeepSeek_V4_1_Flash_1214",
        "DeepSeek V4.1 Flash",
    ],
)
def test_flash_is_known_and_its_name_is_sent_as_given(name):
    bodies = []

    def answer(request):
        bodies.append(json.loads(request.content))
        return streamed([sse(HELLO)])

    model = mocked(answer, model=name, base_url=RESELLER)
    model.invoke([HumanMessage([{"type": "image", "url": "https://a.example/cat.png"}])])

    assert (bodies[0]["model"], bodies[0]["messages"][0]["content"][0]["type"]) == (name, "image")
    assert model.profile["max_input_tokens"] == ChatDeepSeekMessages().profile["max_input_tokens"]


@pytest.mark.parametrize(
    ("name", "has_context"),
    [
        ("deepseek/deepseek-v4-pro-0813", True),
        ("deepseek_v4_pro", True),
        ("deepseek/deepseek-chat", False),
        ("deepseek-v4p2-flash", False),
        ("deepseek/deepseek-v4-flash", False),
        ("deepseek-v4.1-flash-distill-7b", False),
    ],
)
def test_other_models_are_not_taken_for_flash(name, has_context):
    profile = ChatDeepSeekMessages(model=name, base_url=RESELLER).profile
    assert (profile["image_inputs"], "max_input_tokens" in profile) == (False, has_context)


def test_the_profile_says_what_is_known_of_the_host():
    flash, pro = (
        ChatDeepSeekMessages(model=name) for name in ("deepseek-flash", "deepseek-v4-pro")
    )
    hosted = ChatDeepSeekMessages(model="my-distill", base_url="http://127.0.0.1:9")
    assert [model.profile["attachment"] for model in (flash, pro, hosted)] == [True, True, False]
    assert (flash.profile["status"], pro.profile["last_updated"]) == ("active", "2026-08-13")
    assert flash.profile["cache"] == {"implicit": True, "explicit": False}
    assert hosted.profile.keys().isdisjoint({"cache", "last_updated", "status"})
