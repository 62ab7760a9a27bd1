"""Compaction gets a summary from a model that does not simply write one."""

import json

import pytest
from langchain.agents.middleware import dynamic_prompt, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage

from benchmarks.bill import text
from langchain_deepseek_messages import errors
from langchain_deepseek_messages.diagnostics import explain_thread
from langchain_deepseek_messages.middleware import (
    CompactionMiddleware,
    PromptCacheMiddleware,
    recommended_middleware,
)
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, OutputLimit, Reply, Status
from tests.middleware.reader import TRIGGER, Reader, Report, compaction, summary, tokens
from tests.support import THREAD, b64, calling, picture, quietly, result

NEXT_STEP = Reply(calls=[Call("read", {"page": 99})])
REMARK = "Let me read the next page."


@pytest.mark.parametrize(
    ("first", "told"),
    [
        (NEXT_STEP, "was a tool call"),
        (f'{summary("X")}\nread({{"page": 99}})', "was a tool call"),
        ('<tool_call>{"name": "read", "arguments": {"page": 99}}</tool_call>', "was a tool call"),
        (Reply(calls=[Call("read", '{"page": }')]), "was a tool call"),
        (REMARK, "only a sentence or two"),
        ("让我读下一页。", "only a sentence or two"),
        (Reply("", thinking="Here is the summary."), "was empty"),
        (OutputLimit(summary("X"), -5), "cut off"),
    ],
    ids=["call", "written", "tagged", "invalid", "remark", "chinese", "thinking", "cut"],
)
def test_it_asks_again_at_once_and_says_what_was_wrong(first, told):
    reader = Reader(summary=[first, None])
    with quietly():
        state = reader.ask("Go", 6)
    _, again = reader.summaries
    assert told in again.prompt[-900:]
    assert again.cached_characters >= 0.8 * len(again.prompt)
    assert not any("real tool call" in each.prompt for each in reader.requests)
    assert "SUMMARY 2" in reader.requests[-1].prompt
    assert "Page 99" not in str(state["messages"])


@pytest.mark.parametrize("others", [[], [PromptCacheMiddleware()]])
def test_the_last_attempt_has_no_tools_so_it_works_where_tool_choice_is_ignored(others):
    reader = Reader(
        [compaction(), *others], summary=lambda asked: NEXT_STEP if "tools" in asked.body else None
    )
    reader.ask("Go", 12)
    assert ["tools" in each.body for each in reader.summaries] == [True, True, False] * 2
    assert "SUMMARY 6" in reader.requests[-1].prompt


@pytest.mark.parametrize(
    "replies", [[REMARK, "Brief."], [NEXT_STEP, NEXT_STEP, REMARK, "Brief."]], ids=len
)
def test_a_second_short_summary_is_used_with_a_warning(replies):
    reader = Reader(summary=list(replies))
    with pytest.warns(errors.HistoryWarning, match="sentence or two"):
        reader.ask("Go", 6)
    assert len(reader.summaries) == len(replies)
    assert [part in reader.requests[-1].prompt for part in ("Brief.", "Page 0:")] == [True, False]


def test_a_single_remark_is_never_adopted():
    reader = Reader(summary=[REMARK, NEXT_STEP, NEXT_STEP])
    with pytest.warns(errors.DeepSeekWarning) as caught:
        reader.ask("Go", 6)
    assert "not compacted" in str(caught[-1].message)
    assert "Page 0:" in reader.requests[-1].prompt


def test_a_remark_is_short_even_for_a_small_thread():
    reader = Reader([CompactionMiddleware(800)], summary=[REMARK, None])
    reader.page_tokens = lambda page: 90
    reader.ask("Go", 5)
    assert "SUMMARY 2" in reader.requests[-1].prompt


@pytest.mark.parametrize("window", [20_000, 2**20])
def test_a_max_tokens_that_is_meant_for_answers_does_not_cut_the_summary(window):
    def long_summary(request):
        whole = f"{text('Long', 1500)}END"
        return whole if request.body["max_tokens"] > 1600 else OutputLimit(whole, -5)

    settings = {"max_tokens": 1024, "models": {"deepseek-flash": {"context_window": window}}}
    reader = Reader([CompactionMiddleware(15_000)], long_summary, window=window, settings=settings)
    reader.ask("Go", 16)
    assert len(reader.summaries) == 1
    assert ("END" in reader.requests[-1].prompt, reader.requests[-1].body["max_tokens"]) == (
        True,
        1024,
    )
    assert not any(each.rejection for each in reader.requests)


def long_thread(rounds):
    pairs = [(calling(str(n)), result(str(n), text(f"Old {n}", 1000))) for n in range(rounds)]
    return ["TASK", *(message for pair in pairs for message in pair)]


@pytest.mark.parametrize("undercount", [1.5, 3])
@pytest.mark.parametrize("gives_counts", [True, False])
def test_a_summary_request_shrinks_until_it_fits(undercount, gives_counts):
    settings = {
        "models": {"deepseek-flash": {"context_window": 24_000}},
        "max_tokens": 500,
        "custom_get_token_ids": lambda text: [0] * int(len(text) / 4 / undercount),
    }

    def too_long(request):
        overflow = Status(400, "The prompt is too long")
        return overflow if tokens(request) > 20_000 else text("SUMMARY", 300)

    window = 24_000 if gives_counts else 2**20
    reader = Reader([CompactionMiddleware()], too_long, window=window, settings=settings)
    with quietly():
        assert reader.ask(long_thread(70))["messages"][-1].text == "Done."
    prompts = [each.prompt for each in reader.requests]
    assert len(set(prompts)) == len(prompts) < 25
    assert all(
        any(f"Old {n}:" in each.prompt and tokens(each) < 24_000 for each in reader.requests)
        for n in range(70)
    )


def test_shrinking_is_bounded():
    overflow = Status(400, "The prompt is too long")
    reader = Reader(summary=overflow, settings={"max_tokens": 500})
    reader.emulator._responder = lambda request: overflow
    with quietly(), pytest.raises(errors.ContextWindowExceededError):
        reader.ask(long_thread(40))
    assert len(reader.requests) <= 7


@pytest.mark.parametrize(("first", "most"), [(5000, 3), (7000, 2)])
def test_a_first_message_near_the_trigger_does_not_cause_summary_after_summary(first, most):
    reader = Reader([CompactionMiddleware(TRIGGER)])
    reader.page_tokens = lambda page: 400
    reader.ask(text("Large", first), 30)
    assert 1 <= len(reader.summaries) <= most


def test_no_summary_is_bought_for_a_message_that_can_never_fit():
    small = {"models": {"deepseek-flash": {"context_window": 8000}}, "max_tokens": 500}
    reader = Reader([CompactionMiddleware()], window=8000, settings=small)
    reader.ask("Go", 3)
    with quietly(), pytest.raises(errors.ContextWindowExceededError):
        reader.ask(text("Huge", 9000))
    assert not reader.summaries


def test_it_asks_for_the_threads_language_and_its_to_do_list():
    reader = Reader()
    reader.ask("Go", 6)
    asked = reader.summaries[0].prompt[-700:]
    assert all(part in asked for part in ("language of the conversation", "to-do list in full"))


def test_a_message_that_middleware_added_is_not_the_latest_request():
    reader = Reader()
    feedback = HumanMessage("FEEDBACK", additional_kwargs={"lc_source": "rubric_grader"})
    skill = HumanMessage("SKILL", additional_kwargs={"lc_source": "pinned_skill"})
    reader.ask(["FIRST", AIMessage("Yes."), "LATEST", skill, AIMessage("A draft."), feedback], 8)
    shown = [
        part in reader.requests[-1].prompt for part in ("SUMMARY", "LATEST", "SKILL", "FEEDBACK")
    ]
    assert shown == [True, True, True, False]


@pytest.mark.parametrize(
    ("announce", "reply", "compacted"),
    [(True, None, True), (True, Status(401), False), (False, None, None)],
)
def test_a_ui_can_be_told_that_a_summary_is_being_written(announce, reply, compacted):
    reader = Reader([compaction(announce=announce)], summary=reply)
    with quietly():
        events = list(reader.agent.stream(reader.input("Go", 6), THREAD, stream_mode="custom"))
    expected = [
        {"type": "compaction", "status": "start"},
        {"type": "compaction", "status": "end", "compacted": compacted},
    ]
    assert events == (expected if announce else [])


def test_a_reply_with_no_content_at_all_is_asked_for_again_too():
    reader = Reader(summary=[Reply(""), None], settings={"max_retries": 0, "thinking": False})
    reader.ask("Go", 6)
    assert "SUMMARY 2" in reader.requests[-1].prompt


@pytest.mark.parametrize(
    ("settings", "thinks"),
    [({"max_tokens": 500}, False), ({"max_tokens": 500, "thinking": True}, True), ({}, True)],
)
def test_a_summary_is_written_in_the_threads_thinking_mode(settings, thinks):
    reader = Reader(settings=settings)
    reader.ask("Go", 6)
    (asked,) = reader.summaries
    assert asked.body["max_tokens"] >= 16_384
    assert asked.cached_characters >= 0.85 * len(asked.prompt)
    assert {each.body.get("thinking") != {"type": "disabled"} for each in reader.requests} == {
        thinks
    }


def test_an_empty_reply_is_counted_in_the_cost():
    reader = Reader(summary=[Reply("", thinking="Here it is."), None])
    with track_spend() as spend:
        messages = reader.ask("Go", 6)["messages"]
    assert explain_thread(messages).totals == {"USD": pytest.approx(spend.total)}


@pytest.mark.parametrize(
    "setting",
    [{"system": text("Rules", 2000)}, {"response_format": Report}],
    ids=["system", "response_format"],
)
def test_the_constructors_prompt_and_schema_stay_in_the_cached_part(setting):
    reader = Reader(settings=setting)
    reader.ask("Go", 6)
    assert 1 <= len(reader.summaries) <= 2
    assert all(each.cached_characters >= 0.85 * len(each.prompt) for each in reader.summaries)
    assert all(part in reader.requests[-1].prompt for part in ("SUMMARY", "End of 5."))


@pytest.mark.parametrize(("later", "is_kept"), [("GUEST.", False), ("ADMIN. Be kind.", True)])
def test_at_the_users_turn_the_last_prompt_is_used_only_if_the_new_one_extends_it(later, is_kept):
    prompts = ["ADMIN."]
    reader = Reader([dynamic_prompt(lambda request: prompts[-1]), compaction()])
    reader.ask("Go", 4)
    prompts.append(later)
    reader.ask(text("On", 2000))
    (asked,) = reader.summaries
    assert asked.body["system"] == ("ADMIN." if is_kept else later)


def test_a_system_argument_from_other_middleware_counts_towards_the_size():
    @wrap_model_call
    def setting_it(request, handler):
        return handler(request.override(model_settings={"system": text("Rules", 3500)}))

    reader = Reader([setting_it, compaction()])
    reader.ask(long_thread(4))
    assert len(reader.summaries) == 1


def behind_a_gateway(most_bytes):
    reader = Reader(recommended_middleware())
    respond = reader.emulator._responder
    reader.emulator._responder = lambda request: (
        Status(413, body=b"<html>413 Request Entity Too Large</html>")
        if len(json.dumps(request.body)) > most_bytes
        else respond(request)
    )
    return reader


@pytest.mark.parametrize("most_bytes", [20_000, 100_000])
def test_a_growing_thread_is_shrunk_until_it_passes_a_413(most_bytes):
    reader = behind_a_gateway(most_bytes)
    with quietly():
        assert reader.ask("TASK", 30)["messages"][-1].text == "Done."
    assert all(part in reader.requests[-1].prompt for part in ("TASK", "SUMMARY", "End of 29."))


def test_a_thread_many_times_over_a_413_is_summarized_in_parts():
    reader = behind_a_gateway(40_000)
    with quietly():
        assert reader.ask(long_thread(120))["messages"][-1].text == "Done."
    passed = [each.prompt for each in reader.requests if len(json.dumps(each.body)) <= 40_000]
    assert all(any(f"Old {n}:" in prompt for prompt in passed) for n in range(120))


def test_the_error_that_names_a_photo_too_large_for_the_gateway_comes_through():
    reader = behind_a_gateway(60_000)
    reader.settings["attachments"] = {"upload": False}
    photo = {"type": "image", "base64": b64(picture(200, 200)), "mime_type": "image/png"}
    reader.ask("Go", 8)
    with quietly(), pytest.raises(errors.UnsupportedContentError, match=r"messages\[19\]"):
        reader.ask([HumanMessage([photo])])
    assert len(reader.summaries) <= 2


VIDEO = {"type": "video", "base64": "AAAA", "mime_type": "video/mp4"}


@pytest.mark.parametrize("last", ["user", "middleware"])
def test_an_old_attachment_that_cannot_be_sent_raises_nowhere(last):
    marks = {"lc_source": "rubric_grader"} if last == "middleware" else {}
    old = [HumanMessage(["Watch this.", VIDEO]), AIMessage(text("No", 7000)), *long_thread(2)[1:]]
    reader = Reader()
    with quietly():
        reader.ask(
            [*old, AIMessage(text("Draft", 1600)), HumanMessage("On", additional_kwargs=marks)]
        )
    assert "SUMMARY 1" in reader.requests[-1].prompt


def test_the_users_newest_message_is_not_cut_for_a_note_that_follows_it():
    small = {"models": {"deepseek-flash": {"context_window": 8000}}, "max_tokens": 500}
    reader = Reader([CompactionMiddleware()], window=8000, settings=small)
    note = HumanMessage("A skill.", additional_kwargs={"lc_source": "pinned_skill"})
    with pytest.raises(errors.ContextWindowExceededError):
        reader.ask([HumanMessage(text("Huge", 9000)), note])
