"""What becomes of a summary when the thread's messages are removed or edited."""

from functools import cache
from itertools import pairwise

import pytest
from deepagents import create_deep_agent
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.graph.message import add_messages

from benchmarks.bill import text
from langchain_deepseek_messages.history import prune_summarized
from langchain_deepseek_messages.middleware import CompactionMiddleware, recommended_middleware
from langchain_deepseek_messages.testing import Emulator
from tests.middleware.reader import (
    RECORD,
    TRIGGER,
    Reader,
    answers,
    carriers,
    compaction,
    through_json,
    without_ids,
)
from tests.released.compacted import removals
from tests.support import THREAD, quietly


def kept_from(messages):
    id = carriers(messages)[-1].response_metadata[RECORD]["summary"]["kept_from"]
    return [message.id for message in messages].index(id)


def chatted():
    """Return a reader whose summary replaces up to one of the user's messages, and its thread."""
    reader = Reader([compaction()])
    for _ in range(5):
        messages = reader.ask(["Go on"], 1)["messages"]
    messages = reader.ask(text("Last", 1600))["messages"]
    start = kept_from(messages)
    assert (len(reader.summaries), messages[start].type) == (1, "human")
    return reader, messages, start


def update(reader, messages):
    reader.agent.update_state(THREAD, {"messages": messages})
    return reader.agent.get_state(THREAD).values["messages"]


def remove(reader, messages):
    return update(reader, [RemoveMessage(each.id) for each in messages])


def edited(message):
    return message.model_copy(update={"content": "EDITED"})


@cache
def long_thread():
    """Return a thread with three summaries, in which no two messages say the same."""
    reader = Reader(saver=None)
    messages = reader.ask("FIRST", 17)["messages"]
    assert len(reader.summaries) == 3
    return messages


def shown_for(messages):
    """Return the next prompt of an agent that has room enough not to write another summary."""
    reader = Reader([CompactionMiddleware()], saver=None)
    with quietly():  # of a call whose result is gone
        reader.ask([*(message.model_copy() for message in messages), "On"])
    return reader.requests[-1].prompt


@pytest.mark.parametrize("count", [1, 3, 6, None], ids=str)
def test_removing_the_oldest_that_it_replaces_changes_no_request(count):
    reader, messages, start = chatted()
    remove(reader, messages[1:start][:count])
    reader.ask("On", 1)
    assert len(reader.summaries) == 1
    assert all(later.startswith(earlier) for earlier, later in pairwise(answers(reader)[-3:]))


def test_a_thread_that_keeps_only_its_newest_messages_stays_compacted():
    reader = Reader()
    for turn in range(20):
        if old := reader.ask(f"Request {turn}", 1)["messages"][:-30]:
            remove(reader, old)
    prompts = answers(reader)
    misses = sum(not later.startswith(earlier) for earlier, later in pairwise(prompts))
    assert misses == len(reader.summaries) + 1 == 4  # one for the first request, which is gone
    assert "SUMMARY 3" in prompts[-1]


@pytest.mark.parametrize("turn", [0, 1, 3], ids=["first", "middle", "late"])
def test_a_deleted_message_leaves_the_summary_which_is_written_again(turn):
    def knows(request):
        return f"{text('Found', 66)}SUMMARY {'SECRET' * ('SECRET' in request.prompt)}"

    reader = Reader(recommended_middleware(TRIGGER), summary=knows)
    for number in range(8):
        messages = reader.ask("SECRET" if number == turn else "Go on", 1)["messages"]
    assert "SUMMARY SECRET" in reader.requests[-1].prompt

    remove(reader, [message for message in messages if message.text == "SECRET"])
    del reader.requests[:]
    reader.ask("On")

    assert "SUMMARY" in reader.requests[-1].prompt
    assert not any("SECRET" in each.prompt for each in reader.requests)


@pytest.mark.parametrize("keep", [list, without_ids], ids=["ids", "no ids"])
def test_each_replaced_message_is_missed_unless_it_is_the_oldest(keep):
    messages = long_thread()
    stays = [
        place
        for place in range(len(messages))
        if "SUMMARY 3" in shown_for(keep([*messages[:place], *messages[place + 1 :]]))
    ]
    carrier = messages.index(carriers(messages)[-1])
    newer = [place for place in range(kept_from(messages), len(messages)) if place != carrier]
    assert stays == [1, *newer]


@settings(max_examples=40, deadline=None)
@given(st.data(), st.sampled_from([list, without_ids]))
def test_whatever_else_happens_only_the_replaced_messages_decide(data, keep):
    messages = long_thread()
    start, carrier = kept_from(messages), messages.index(carriers(messages)[-1])
    replaced = messages[data.draw(st.integers(1, start)) : start]
    is_taken_back = len(replaced) > 1 and data.draw(st.booleans())
    if is_taken_back:
        del replaced[data.draw(st.integers(1, len(replaced) - 1))]
    changes = st.sampled_from([lambda m: [m], lambda m: [], lambda m: [edited(m)]])
    kept = [each for message in messages[start:carrier] for each in data.draw(changes)(message)]

    prompt = shown_for(keep([messages[0], *replaced, *kept, *messages[carrier:]]))

    assert ("SUMMARY 3" in prompt) == (not is_taken_back)
    assert all(message.text in prompt for message in kept)


def test_an_older_summary_whose_writer_saw_the_deleted_message_goes_too():
    messages = long_thread()
    second = messages.index(carriers(messages)[1])
    assert "SUMMARY 2" in shown_for([*messages[: second + 1], *messages[second + 2 :]])
    assert "SUMMARY 1" in shown_for([*messages[: second - 1], *messages[second:]])


def test_a_dropped_summary_does_not_return_when_the_oldest_messages_go():
    reader, messages, start = chatted()
    remove(reader, messages[6:7])
    reader.middleware = [CompactionMiddleware()]
    with quietly():
        reader.ask("On")
    remove(reader, [*messages[1:6], *messages[7:start]])
    reader.ask("More")
    assert "SUMMARY" not in reader.requests[-1].prompt


def test_system_messages_do_not_count():
    reader = Reader()
    reader.ask("Go", 1)
    messages = reader.ask([SystemMessage("RULE"), "On"], 7)["messages"]
    remove(reader, [message for message in messages if message.type == "system"])
    reader.ask("More")
    assert [part in reader.requests[-1].prompt for part in ("SUMMARY 1", "RULE")] == [True, False]


@pytest.mark.parametrize("place", [0, 5, 8])
def test_an_edit_drops_it_even_after_a_removal(place):
    reader, messages, _ = chatted()
    remove(reader, messages[1:5])
    update(reader, edited(messages[place]))
    reader.ask("On")
    assert "SUMMARY 1" not in reader.requests[-1].prompt


def deep(**options):
    return Reader([CompactionMiddleware(9000, keep=1500)], create=create_deep_agent, **options)


@pytest.mark.parametrize("reader", [Reader, deep], ids=["agent", "deep agent, with no ids"])
@pytest.mark.parametrize("prune", [prune_summarized, removals])
def test_pruning_keeps_a_checkpoint_small_and_changes_no_request(prune, reader):
    whole, pruned = reader(), reader()
    for _ in range(14):
        whole.ask("Go on", 1)
        messages = pruned.ask("Go on", 1)["messages"]
        if changes := prune(messages):
            update(pruned, changes)
    assert len(pruned.summaries) >= 2
    assert answers(pruned) == answers(whole)
    assert len(messages) < 36


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_pruning_keeps_the_latest_request_and_the_system_messages_in_force(mode):
    reader = Reader(settings={"system_updates": mode})
    reader.ask("FIRST", 1)
    reader.ask([SystemMessage("OLD RULE"), "MIDDLE"], 1)
    messages = reader.ask([SystemMessage("NEW RULE"), "LATEST"], 6)["messages"]

    left = [message.text for message in update(reader, prune_summarized(messages))]
    reader.ask("On")

    texts = ["FIRST", "OLD RULE", "MIDDLE", "NEW RULE", "LATEST"]
    assert [each in left for each in texts] == [True, mode == "append", False, True, True]
    before, after = answers(reader)[-2:]
    assert after.startswith(before)


def test_after_pruning_the_last_reply_can_be_regenerated():
    reader, messages, _ = chatted()
    assert carriers(messages) == messages[-1:]
    remove(reader, update(reader, prune_summarized(messages))[-1:])
    reader.ask([])
    first, again = answers(reader)[-2:]
    assert (again, len(reader.summaries)) == (first, 1)


@settings(max_examples=30, deadline=None)
@given(st.data(), st.sampled_from([list, without_ids, through_json]), st.sampled_from([0, 3]))
def test_a_pruned_thread_survives_any_change_to_newer_messages(data, keep, oldest_gone):
    messages = long_thread()[oldest_gone:]
    holder, *newer = add_messages(messages, prune_summarized(messages))
    changes = [lambda m: [m], lambda m: [], lambda m: [edited(m)], lambda m: [AIMessage("NEW"), m]]
    newer = [each for message in newer for each in data.draw(st.sampled_from(changes))(message)]

    prompt = shown_for(keep([holder, *newer]))

    assert ("SUMMARY 3" in prompt, "Page 0:" in prompt) == (True, False)
    assert all(message.text in prompt for message in newer)


def test_a_deletion_after_pruning_goes_back_to_the_summary_that_was_pruned_to():
    reader, messages, _ = chatted()
    update(reader, prune_summarized(messages))
    reader.ask("SECRET", 1)
    messages = reader.ask("On", 6)["messages"]
    assert "SUMMARY 2" in reader.requests[-1].prompt
    prompt = shown_for([message for message in messages if message.text != "SECRET"])
    assert ("SUMMARY 1" in prompt, "SUMMARY 2" in prompt) == (True, False)


def test_pruning_changes_nothing_that_it_is_given_and_has_nothing_to_do_twice():
    messages = long_thread()
    before = through_json(messages)
    pruned = add_messages(messages, prune_summarized(message.model_dump() for message in messages))
    assert (messages, len(pruned) < 10, prune_summarized(pruned)) == (before, True, [])
    assert prune_summarized([HumanMessage("Hi"), AIMessage("Hello")]) == prune_summarized([]) == []


def test_pruning_erases_the_text_of_a_dropped_summary():
    messages = long_thread()
    messages = [*messages[:3], *messages[5:]]
    pruned = add_messages(messages, prune_summarized(messages))
    assert ("SUMMARY" in str(messages), "SUMMARY" in str(pruned)) == (True, False)
    assert len(pruned) == len(messages)


def test_a_summary_that_is_all_that_is_left_outlives_the_first_request():
    reader, messages, _ = chatted()
    remove(reader, update(reader, prune_summarized(messages))[-1:])
    reader.page_tokens = lambda page: 20_000
    reader.middleware = [CompactionMiddleware(15_000)]
    with quietly():  # of the cut, which makes a reply carry the summary again
        _, *later = reader.ask("On", 1)["messages"]
    assert "SUMMARY 1" in shown_for(later)


@pytest.mark.parametrize(("removed", "stays"), [(slice(1, 3), True), (slice(2, 4), False)])
def test_a_removal_is_noticed_among_replies_that_all_say_the_same(removed, stays):
    def respond(request):
        return text("SUMMARY", 80) if "about to be replaced" in request.prompt[-900:] else "Noted."

    emulator, messages = Emulator(respond), []
    agent = create_agent(emulator.chat_model(), middleware=recommended_middleware(1200))
    for number in range(7):
        messages = agent.invoke({"messages": [*messages, text(f"F{number}", 200)]})["messages"]
    assert carriers(messages)
    del messages[removed]
    roomy = create_agent(emulator.chat_model(), middleware=recommended_middleware())
    roomy.invoke({"messages": [*messages, "On"]})
    assert ("SUMMARY" in emulator.requests[-1].prompt) == stays
