import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, messages_to_dict

from langchain_deepseek_messages.diagnostics import explain_thread
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import add_up, get_time, get_weather

RULES = SystemMessage("Be brief. " * 50)
EDITED_TOOL = {"name": "get_time", "description": "Get the hour."}


def respond(request):
    return Reply(calls=[Call("get_time")]) if request.forced else Reply("OK.", thinking="Hm.")


def thread(turns=3, edit=None, forget=False, **change):
    """Return a thread whose last call differs so, and whether its prompt lost the shared start."""
    emulator, messages = Emulator(respond), [RULES]
    for turn in range(turns):
        is_last = turn == turns - 1
        if is_last and edit is not None:
            messages[edit] = messages[edit].model_copy(update={"content": "Changed. " * 40})
        messages.append(HumanMessage(f"Question {turn}. " * 100))
        emulator = Emulator(respond) if is_last and forget else emulator
        settings = {"tools": [get_weather, get_time], **(change if is_last else {})}
        if turn == turns - 2:
            earlier = emulator
        messages.append(emulator.chat_model().invoke(messages, **settings))
    last = emulator.requests[-1]
    return messages, last.cached_characters < len(earlier.requests[turns - 2].prompt)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"max_tokens": 99, "temperature": 0, "effort": "high", "tool_choice": "auto"}, None),
        ({"edit": 0}, "the system prompt changed"),
        ({"tools": [get_weather]}, "the tools changed: get_time removed"),
        ({"tools": [get_weather, EDITED_TOOL]}, "the tools changed: get_time edited"),
        ({"tools": [get_time, get_weather]}, "the tools changed: their order"),
        ({"tools": [get_weather, get_time, {"name": "a"}]}, "the tools changed: a added"),
        ({"tools": [get_weather, get_time, {"name": "a", "defer_loading": True}]}, None),
        ({"thinking": False}, "thinking was turned off"),
        ({"effort": "low"}, "effort changed to low"),
        ({"tool_choice": "none"}, "tool choice changed to none"),
        ({"tool_choice": "get_time"}, "thinking was turned off; tool choice changed to get_time"),
        ({"model": "deepseek-v4-pro"}, "the model changed to deepseek-v4-pro"),
        ({"user_id": "ann"}, "user_id changed"),
        ({"edit": 2}, "the history was edited at messages[2]"),
        ({"edit": 3}, "the history was edited at messages[3]"),
        ({"turns": 40, "edit": 42}, "the history was edited in messages[41] to messages[44]"),
        ({"turns": 40, "edit": 77}, "the history was edited at messages[77]"),
        ({"forget": True}, "nothing of ours: the cache had expired, or was not built yet"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*defer_loading")
def test_each_cause_against_the_rendered_prompts(change, cause):
    messages, has_missed = thread(**change)
    *earlier, last = explain_thread(messages)
    assert (last.miss_cause, has_missed) == (cause, cause is not None)
    assert not any(row.miss_cause for row in earlier)


def test_a_row_has_the_tokens_and_what_the_miss_cost():
    messages, _ = thread(user_id="ann")
    _, hit, miss = explain_thread(messages)
    cost = messages[-1].response_metadata["cost"]
    assert (miss.message_index, miss.cached_share, miss.cost) == (6, 0, cost["total"])
    assert miss.miss_cost == pytest.approx(
        cost["input"] * 0.98 * hit.input_tokens / miss.input_tokens
    )
    assert miss.context_share == (miss.input_tokens + miss.output_tokens) / 2**20


def test_history_that_was_trimmed_on_the_way_out_is_named_by_its_turn():
    messages, _ = thread()
    sent = [RULES, *messages[3:], HumanMessage("On")]
    reply = Emulator(respond).chat_model().invoke(sent, tools=[get_weather, get_time])
    cause = explain_thread([*messages, sent[-1], reply])[-1].miss_cause
    assert cause == "the history was edited in turn 1 of the request"


def test_a_fingerprint_is_small_and_holds_no_content():
    fingerprint = json.dumps(
        thread(turns=60, user_id="ann")[0][-1].response_metadata["fingerprint"]
    )
    assert len(fingerprint) < 520
    assert not any(word in fingerprint for word in ("brief", "Question", "ann"))


def test_other_replies_get_what_can_be_known_and_their_text_is_escaped():
    def reply(cached, **metadata):
        usage = {"input_tokens": 900, "output_tokens": 1, "total_tokens": 901}
        usage["input_token_details"] = {"cache_read": cached}
        return AIMessage("Hi", usage_metadata=usage, response_metadata=metadata)

    report = explain_thread(
        [
            {"role": "assistant", "content": "Bare"},
            reply(450, model_name="<b>x</b>\n\x1b[2J", fingerprint={"version": 9}, cost=5),
            reply(0, model_name="deepseek-chat", fingerprint={"version": 1}),
        ]
    )
    assert [row.cached_share for row in report] == [None, 0.5, 0]
    assert report[2].miss_cause.startswith("unknown")
    assert (len(str(report).splitlines()), "\x1b" in str(report)) == (4 + 3, False)
    assert "<b>" not in report._repr_html_()
    assert report._repr_html_().count("<tr>") == 4


@pytest.mark.parametrize("save", [messages_to_dict, lambda all_: [m.model_dump() for m in all_]])
def test_a_thread_saved_as_json_gives_the_same_report(save):
    messages, _ = thread(edit=3)
    messages.append(HumanMessage("On"))
    messages.append(add_up(list(Emulator(respond).chat_model().stream(messages))))
    assert explain_thread(json.loads(json.dumps(save(messages)))) == explain_thread(messages)


@pytest.mark.parametrize("cost", [{"total": "0.1"}, {"total": [1], "currency": "USD"}])
def test_a_cost_or_usage_of_another_shape_is_unknown(cost):
    reply = {"role": "ai", "response_metadata": {"cost": cost}, "usage_metadata": {"tokens": 1}}
    report = explain_thread([reply])
    assert (report[0].cost, report[0].input_tokens) == (None, None)
    assert len(str(report).splitlines()) == 2 + 3


def test_the_report_has_a_total_for_each_currency_and_says_what_is_not_in_it():
    def reply(total, currency, **more):
        cost = {"total": total, "currency": currency}
        return AIMessage("Hi", response_metadata={"cost": cost, **more})

    summary = {"total": 0.25, "currency": "USD"}
    report = explain_thread(
        [reply(1, "USD"), reply(2, "CNY"), reply(0.5, "USD", compaction_cost=summary), ("ai", "Hi")]
    )
    assert report.totals == {"USD": 1.75, "CNY": 2}
    total, unknown, left_out = str(report).splitlines()[-3:]
    assert total == "Total: 1.750000 USD, of which 0.250000 for summaries; 2.000000 CNY"
    assert (unknown, "subagents" in left_out) == ("Replies with no known cost: 1", True)
    assert all(line in report._repr_html_() for line in (total, left_out))
