import base64
import warnings
from functools import partial
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.utils import count_tokens_approximately as count
from langchain_core.prompts import ChatPromptTemplate

from benchmarks import bill
from langchain_deepseek_messages import ChatDeepSeekMessages, errors
from langchain_deepseek_messages.history import trim_in_steps
from tests.support import calling, quietly, result, sent

PROMPT = SystemMessage("Be brief.")


def chat(turns):
    said = [(f"Question {n}? " * 5, f"Answer {n}. " * 10) for n in range(turns)]
    return [m for asked, told in said for m in (HumanMessage(asked), AIMessage(told))]


def trim(messages, max_tokens=400):
    return trim_in_steps(messages, max_tokens=max_tokens, token_counter=count)


@st.composite
def histories(draw):
    history = [PROMPT, HumanMessage("Start.")]
    sizes = st.lists(st.integers(0, 400), max_size=3)
    for number, results in enumerate(draw(st.lists(sizes, max_size=25))):
        ids = [f"{number}-{place}" for place in range(len(results))]
        history.append(calling(*ids, text="Well."))
        history += [result(id, "word " * size) for id, size in zip(ids, results, strict=True)]
        history += [] if results else [HumanMessage(f"Request {number}.")]
    return history


@settings(max_examples=40)
@given(histories(), st.integers(600, 2000))
def test_a_window_fits_and_has_the_prompt_the_request_and_whole_rounds(history, max_tokens):
    before = [message.model_copy(deep=True) for message in history]
    with quietly():
        window = trim(history, max_tokens)
    requests = [message for message in history if message.type == "human"]
    calls = [call["id"] for message in window for call in getattr(message, "tool_calls", ())]
    assert count(window) <= max_tokens
    assert (window[0], window[1].type, window[-1].type) == (PROMPT, "human", history[-1].type)
    assert requests[-1] in window
    assert calls == [m.tool_call_id for m in window if isinstance(m, ToolMessage)]
    assert history == before
    assert window == history or count(history) > max_tokens


def test_the_start_moves_seldom():
    history = [PROMPT, *chat(60)]
    windows = [trim(history[:end], 1000) for end in range(2, len(history), 2)]
    moves = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(windows))
    assert 0 < moves <= 6
    assert min(map(count, windows[20:])) > 400


def test_a_chat_in_a_window_costs_little_more_than_with_no_trimming():
    theirs, ours, untrimmed = (
        bill.bill(partial(bill.chat, trim, turns=20))[0] for trim in (*bill.trimmers(8000), list)
    )
    assert ours < 1.2 * untrimmed < theirs


def test_any_form_of_input_gives_the_same_window():
    history = [PROMPT, *chat(20)]
    roles = {"system": "developer", "human": "user", "ai": "assistant"}
    dicts = [{"role": roles[m.type], "content": m.text} for m in history]
    pairs = [(m.type, m.text) for m in history]
    expected = [message.text for message in trim(history)]
    for form in dicts, iter(pairs), ChatPromptTemplate(pairs).invoke({}):
        assert [message.text for message in trim(form)] == expected


@pytest.mark.parametrize("lone", ["Hi", HumanMessage("Hi"), {"role": "user", "content": "Hi"}])
def test_a_lone_message_is_a_history_of_one(lone):
    assert trim(lone) == [HumanMessage("Hi")]


def test_results_in_anthropics_form_stay_with_their_calls():
    history = [{"role": "user", "content": "Go"}]
    for id in "abcdefgh":
        call = {"type": "tool_use", "id": id, "name": "get_weather", "input": {"city": "Oslo"}}
        answer = {"type": "tool_result", "tool_use_id": id, "content": "Sunny. " * 40}
        history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]
    turns = sent(trim_in_steps(history, max_tokens=400)).body["messages"]  # a repair would warn
    assert (turns[0]["content"][0]["text"], len(turns) < len(history)) == ("Go", True)


def test_by_default_reasoning_counts_and_no_key_is_needed():
    thought = AIMessage("Yes.", additional_kwargs={"reasoning_content": "Let me see. " * 500})
    history = [HumanMessage("One?"), thought, HumanMessage("Two?")]
    assert trim_in_steps(history, max_tokens=500) == history[2:]
    assert trim_in_steps([], max_tokens=500) == []


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_system_updates_outlive_their_rounds(mode):
    history = [PROMPT, *chat(1), SystemMessage("Old."), *chat(1), SystemMessage("New."), *chat(20)]
    model = ChatDeepSeekMessages(system_updates=mode)
    window = trim_in_steps([*history, HumanMessage("So?")], max_tokens=400, token_counter=model)
    prompt = sent(window, system_updates=mode).prompt
    assert ("Question 0" in prompt, "New." in prompt) == (False, True)
    assert ("Old." in prompt) == (mode == "append")


def test_a_result_that_is_too_large_is_cut_in_the_middle():
    history = [HumanMessage("Go"), calling("a"), result("a", f"START{'word ' * 2000}END")]
    with pytest.warns(errors.HistoryWarning, match="too large"):
        kept = trim(history)[-1].text
    assert (kept[:5], "characters are left out" in kept, kept[-3:]) == ("START", True, "END")


def test_a_text_document_is_cut_like_text_and_other_media_stay():
    data = base64.b64encode(b"START" + b"word " * 9000).decode()
    table = {"type": "file", "base64": data, "mime_type": "text/csv", "filename": "a.csv"}
    media = [{"type": "image", "url": "https://a.example/a.png"}, table | {"base64": "/w=="}]
    history = [HumanMessage("Go"), calling("a"), result("a", [table, *media])]
    with pytest.warns(errors.HistoryWarning, match="too large"):
        kept = trim_in_steps(history, max_tokens=2000)[-1]
    assert kept.text.startswith("[Document: a.csv]\nSTART")
    assert ("characters are left out" in kept.text, kept.content[1:]) == (True, media)


def test_a_request_that_cannot_fit_is_an_error_for_that_turn_only():
    history = [PROMPT, HumanMessage("word " * 2000)]
    with pytest.raises(errors.ContextWindowExceededError, match="max_tokens"):
        trim(history)
    assert trim([*history, AIMessage("No."), "Short."]) == [PROMPT, HumanMessage("Short.")]
    assert trim([*history, "Short."]) == [PROMPT, HumanMessage("Short.")]


def test_the_work_is_linear():
    counted = []

    def counter(messages):
        counted.append(len(messages))
        return count(messages)

    trim_in_steps(chat(500), max_tokens=5000, token_counter=counter)
    assert sum(counted) <= 2 * 1000


@pytest.mark.parametrize("replies", [0, 1, 30])
def test_a_message_that_middleware_added_does_not_displace_the_request(replies):
    def rounds(numbers):
        return [m for n in numbers for m in (calling(str(n)), result(str(n), "word " * 50))]

    feedback = HumanMessage("Try harder.", additional_kwargs={"lc_source": "rubric_grader"})
    history = [HumanMessage("TASK"), *rounds(range(50, 60)), feedback, *rounds(range(replies))]
    kept = trim(history)
    assert (kept[0].text, kept[-1]) == ("TASK", history[-1])


def with_a_system_message_each(texts):
    history = [PROMPT]
    for each in texts:
        history += [SystemMessage(each), HumanMessage("So?"), AIMessage("Yes.")]
    return [PROMPT, *chat(1), *history[1:-1]]


def contexts(numbers):
    return [bill.text(f"Context {number}", 2000) for number in numbers]


@pytest.mark.parametrize("name", ["deepseek-flash", "deepseek-v4-pro"])
@pytest.mark.parametrize("turns", [3, 5, 14, 15, 40])
def test_a_fresh_system_message_on_every_turn_never_overflows(turns, name):
    model = ChatDeepSeekMessages(model=name)
    history = with_a_system_message_each(contexts(range(turns)))
    with warnings.catch_warnings(record=True, action="always") as caught:
        window = trim_in_steps(history, max_tokens=16_000, token_counter=model)
    prompt = sent(window, model=name).prompt
    assert model.get_num_tokens_from_messages(window) <= 16_000
    assert all(part in prompt for part in ("Be brief.", *contexts([turns - 2, turns - 1])))
    has_warned = any("oldest are left out" in str(each.message) for each in caught)
    assert has_warned == ("Context 0:" not in prompt) == (turns > 5)


@pytest.mark.parametrize("texts", [contexts([0] * 40), [PROMPT.text] * 40], ids=["last", "prompt"])
def test_an_exact_repeat_adds_nothing(texts):
    history = with_a_system_message_each(texts)
    window = trim(history, 4000)
    assert [each for each in window if each.type != "system"] == [
        each for each in history if each.type != "system"
    ]
    assert [each.text for each in window].count(texts[0]) == 1


def test_a_text_that_returns_after_another_ends_the_prompt():
    history = [*with_a_system_message_each(["A.", "B.", "A."]), *chat(20)[1:], HumanMessage("So?")]
    assert [each.text for each in trim(history) if each.type == "system"] == [
        "Be brief.",
        "B.",
        "A.",
    ]


def test_older_system_messages_go_before_the_request_fails():
    history = [*with_a_system_message_each(contexts([0, 1]))[:-1], bill.text("Long", 7000)]
    with pytest.warns(errors.HistoryWarning, match="oldest are left out"):
        window = trim(history, 10_000)
    assert [each.text[:10] for each in window] == ["Be brief.", "Long: the ", "Context 1:"]


def test_a_change_of_tools_outlives_its_dropped_text():
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "get_time"}}
    history = with_a_system_message_each([["Old.", addition], *contexts(range(9))])
    with quietly():
        window = trim(history, 8000)
    assert SystemMessage([addition]) in window


def test_the_models_system_setting_counts_once():
    model = ChatDeepSeekMessages(system=bill.text("Rules", 600))
    assert trim_in_steps(chat(5), max_tokens=1200, token_counter=model) == chat(5)
    assert len(trim_in_steps(chat(20), max_tokens=1200, token_counter=model)) < 20


def test_a_note_from_middleware_does_not_stand_in_for_a_request_that_cannot_fit():
    note = HumanMessage("A skill.", additional_kwargs={"lc_source": "pinned_skill"})
    with pytest.raises(errors.ContextWindowExceededError):
        trim([HumanMessage("word " * 2000), note])
