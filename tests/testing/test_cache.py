import asyncio

import pytest
from langchain_core.messages import HumanMessage

from langchain_deepseek_messages import DeepSeekError
from langchain_deepseek_messages.testing import Emulator, Reply, Status

DOCUMENT = "All is well on this page. " * 200  # 1,300 tokens: ten whole blocks


def documented(line="OK", **options):
    return Emulator(lambda request: line, cache="documented", **options).chat_model()


def cached(reply):
    return reply.usage_metadata["input_token_details"]["cache_read"]


def ask(model, *questions, **settings):
    return [cached(model.invoke(DOCUMENT + question, **settings)) for question in questions]


@pytest.mark.parametrize("padding", ["", " Take your time." * 100])
def test_a_shared_prefix_hits_only_after_two_requests(padding):
    questions = [f"{word}?{padding}" for word in ("Who", "Why", "How", "When")]
    assert ask(documented(), *questions) == [0, 0, 1280, 1280]


def test_the_default_cache_hits_on_any_shared_prefix():
    first, second = ask(Emulator(["OK", "OK"]).chat_model(), "Who?", "Why?")
    assert first == 0 < 1300 < second


@pytest.mark.parametrize("thinking", [True, False])
def test_a_request_that_extends_another_hits_in_whole_blocks(thinking):
    model = documented(Reply("Well. " * 200, thinking="Hmm.")).bind(thinking=thinking)
    thread = [HumanMessage(DOCUMENT)]
    thread += [model.invoke(thread), HumanMessage("More.")]
    hit = cached(model.invoke(thread))
    assert (hit >= 1280, hit % 128) == (True, 0)
    assert cached(model.invoke([thread[0], ("ai", "Another reply."), "More."])) == 1280


def test_nothing_is_stored_before_a_request_has_ended():
    model = documented()
    stream = model.stream(DOCUMENT)
    next(stream)
    assert ask(model, "", "") == [0, 1280]
    stream.close()


async def test_requests_that_are_sent_together_all_miss():
    everyone = asyncio.Barrier(4)
    model = documented()

    async def overlapping(number):
        stream = model.astream(f"{DOCUMENT}{number}?")
        total = await anext(stream)
        await everyone.wait()
        async for chunk in stream:
            total += chunk
        return cached(total)

    assert await asyncio.gather(*map(overlapping, range(4))) == [0] * 4
    assert ask(model, "And now?") == [1280]


def test_an_entry_takes_time_to_build(monkeypatch):
    model, hits = documented(cache_build_seconds=3), []
    for number, now in enumerate([0, 1, 3.9, 4]):
        monkeypatch.setattr("time.monotonic", lambda now=now: now)
        hits += ask(model, f"{number}?")
    assert hits == [0, 0, 0, 1280]


def test_a_failed_request_stores_nothing_and_users_share_nothing():
    model = Emulator([Status(400), *["OK"] * 3], cache="documented").chat_model()
    with pytest.raises(DeepSeekError, match="Scripted"):
        ask(model, "")
    assert ask(model, "", "") + ask(model, "", user_id="bob") == [0, 1280, 0]


@pytest.mark.parametrize("options", [{"cache": "real"}, {"cache_build_seconds": 1}])
def test_an_option_that_would_do_nothing_is_refused(options):
    with pytest.raises(ValueError, match="documented"):
        Emulator([], **options)
