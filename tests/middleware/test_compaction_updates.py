"""Appended system messages stay in force, and never fill the window for good."""

import warnings
from itertools import pairwise

import pytest
from langchain_core.messages import SystemMessage

from benchmarks.bill import text
from langchain_deepseek_messages import errors
from langchain_deepseek_messages.history import prune_summarized
from langchain_deepseek_messages.middleware import recommended_middleware
from tests.middleware.reader import Reader, answers
from tests.support import THREAD, quietly

MODELS = ["deepseek-flash", "deepseek-v4-pro"]


def in_32k(model="deepseek-flash", *, is_known=True, **settings):
    models = {model: {"context_window": 32_000}} if is_known else {}
    settings |= {"model": model, "models": models}
    return Reader(recommended_middleware(), window=32_000, settings=settings)


def chat(reader, system_texts, pages=0):
    for each in system_texts:
        assert reader.ask([SystemMessage(each), "Go on"], pages)["messages"][-1].text == "Done."
    return reader.requests[-1].prompt


def fresh(turns):
    return [text(f"Context {turn}", 2000) for turn in turns]


@pytest.mark.parametrize("pages", [0, 2])
@pytest.mark.parametrize("model", MODELS)
def test_a_fresh_message_on_every_turn_drops_the_oldest(model, pages):
    reader = in_32k(model)
    with pytest.warns(errors.HistoryWarning, match="oldest are left out"):
        prompt = chat(reader, ["LEADING", *fresh(range(24))], pages)
    parts = ["You read.", "LEADING", "Context 23:", "Context 22:", "Context 0:"]
    assert [part in prompt for part in parts] == [True, True, True, True, False]
    assert bool(reader.summaries) == bool(pages)


def test_they_are_dropped_too_where_only_the_host_knows_its_window():
    reader = in_32k(is_known=False, max_tokens=2000)
    with quietly():
        prompt = chat(reader, ["LEADING", *fresh(range(24))])
    assert all(part in prompt for part in ("LEADING", "Context 23:"))


@pytest.mark.parametrize("texts", [[0] * 30, [0, 1] * 15], ids=["one", "two in turn"])
@pytest.mark.parametrize("model", MODELS)
def test_repeats_add_nothing(model, texts):
    reader = in_32k(model)
    reader.ask("Hello")
    with warnings.catch_warnings(action="error", category=errors.DeepSeekWarning):
        prompt = chat(reader, fresh(texts), pages=1)
    assert all(each in prompt for each in fresh(texts))
    assert prompt.rindex(f"Context {texts[-1]}:") == prompt.rindex("Context ")
    assert len(reader.summaries) <= 5


def test_once_they_stop_coming_the_cache_holds_even_after_pruning():
    reader = in_32k()
    with quietly():
        chat(reader, ["LEADING", *fresh(range(12))], pages=2)
    del reader.requests[:]
    for _ in range(3):
        messages = reader.ask("On")["messages"]
        reader.agent.update_state(THREAD, {"messages": prune_summarized(messages)})
    assert not any("Context 0:" in message.text for message in messages)
    prompts = filter(None, answers(reader))  # a request that was refused has none
    assert [later.startswith(earlier) for earlier, later in pairwise(prompts)] == [True, True]


def test_those_that_fit_all_outlive_the_summary_by_default():
    reader = Reader()
    with warnings.catch_warnings(action="error", category=errors.DeepSeekWarning):
        prompt = chat(reader, [f"RULE {number}." for number in range(12)], pages=1)
    assert all(part in prompt for part in ("SUMMARY", *(f"RULE {n}." for n in range(12))))


def test_one_that_replaces_the_prompt_stays_as_the_leading_prompt_would():
    reader = in_32k()
    reader.ask("Hello")
    reader.ask([SystemMessage("NEW PROMPT", additional_kwargs={"system_updates": "replace"}), "Hi"])
    with quietly():
        prompt = chat(reader, fresh(range(16)))
    assert ("NEW PROMPT" in prompt, "You read." in prompt) == (True, False)


def test_with_replace_only_the_newest_is_in_force_and_nothing_warns():
    reader = in_32k(system_updates="replace")
    reader.ask("Hello")
    with warnings.catch_warnings(action="error", category=errors.DeepSeekWarning):
        chat(reader, fresh(range(24)))
    body = reader.requests[-1].body
    prompts = [body["system"], *(turn for turn in body["messages"] if turn["role"] == "system")]
    assert [str(each).count("Context ") for each in prompts] == [1] * len(prompts)
    assert ("Context 23:" in str(prompts[-1]), "You read." in str(prompts)) == (True, False)


def test_a_repeat_of_the_leading_prompt_is_not_moved_up_beside_it():
    reader = in_32k()
    with quietly():
        chat(reader, ["LEADING", *fresh(range(6)), "LEADING", *fresh([6])])
    assert reader.requests[-1].body["system"].count("LEADING") == 1
    assert "Context 6:" in reader.requests[-1].body["system"]
