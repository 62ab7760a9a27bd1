from itertools import chain, pairwise

import pytest
from langchain_core.messages import AIMessage, ChatMessage, SystemMessage

from langchain_deepseek_messages.errors import HistoryWarning, InvalidRequestError, SettingsWarning
from langchain_deepseek_messages.testing import Emulator
from tests.support import calling, get_time, get_weather, result, sent, shape

A, B, C = SystemMessage("A"), SystemMessage("B"), SystemMessage("C")
OK = AIMessage("OK")
GATEWAY = "http://127.0.0.1:9/gateway"
DEFINITION = {"name": "get.news", "description": "News.", "input_schema": {"type": "object"}}


def prompts(history, **settings):
    """The top-level prompt, then each update with its place among the turns."""
    body = sent(history, **settings).body
    updates = [(n, t) for n, t in enumerate(body["messages"]) if t["role"] == "system"]
    return [body.get("system"), *((n, turn["content"][0]["text"]) for n, turn in updates)]


def change(kind, name="get_time"):
    return SystemMessage([{"type": kind, "tool": {"type": "tool_reference", "name": name}}])


def declared(request):
    return {tool["name"]: tool.get("defer_loading", False) for tool in request.body["tools"]}


@pytest.mark.parametrize(
    ("history", "replace", "append"),
    [
        ([A, B, "Go"], ["A\n\nB"], ["A\n\nB"]),
        ([A, "Go", B], ["A", (1, "B")], ["A", (1, "A\n\nB")]),
        ([A, "Go", B, C], ["A", (1, "B\n\nC")], ["A", (1, "A\n\nB\n\nC")]),
        ([A, "Go", OK, B, "On"], ["A", (3, "B")], ["A", (3, "A\n\nB")]),
        ([A, "Go", calling("a"), B, result("a")], ["A", (3, "B")], ["A", (3, "A\n\nB")]),
        (["Go", B, OK, "On", C], [None, (1, "B"), (4, "C")], [None, (1, "B"), (4, "B\n\nC")]),
        ([A, "Go", B, OK, C], ["C"], ["A\n\nB\n\nC"]),
        ([A, "Go", A, OK, "On"], ["A"], ["A"]),
    ],
)
def test_updates(history, replace, append):
    for mode, expected in ("replace", replace), ("append", append):
        assert prompts(history, system_updates=mode) == expected
        latest = expected[-1] if len(expected) == 1 else expected[-1][1]
        assert prompts(history, system_updates=mode, model="deepseek-v4-pro") == [latest]
        assert prompts(history, system_updates=mode, base_url=GATEWAY) == [latest]


def test_a_gateway_can_be_declared_capable():
    settings = {"base_url": GATEWAY, "mid_conversation_system_messages": True}
    assert prompts([A, "Go", B], system_updates="replace", **settings) == ["A", (1, "B")]


@pytest.mark.parametrize("where", [{}, {"model": "deepseek-v4-pro"}, {"base_url": GATEWAY}])
def test_a_later_message_adds_to_the_prompt_by_default(where, invoke):
    emulator = Emulator(["Hi"])
    history = [("system", "Never give refunds."), "Go", OK, ("system", "It is Monday."), "On"]
    invoke(emulator.chat_model(**where), history)
    assert "Never give refunds.\n\nIt is Monday." in emulator.requests[0].prompt


def test_an_exact_repeat_adds_nothing():
    assert prompts([A, B, "Go", A, B]) == ["A\n\nB"]
    assert prompts([A, B, "Go", SystemMessage("A\n\nB")]) == ["A\n\nB"]
    assert prompts([A, "Go", B, OK, "On", B, OK, "On", A]) == ["A", (1, "A\n\nB")]
    assert prompts([A, "Go", A, B, OK, "On", A, C])[-1] == (4, "A\n\nB\n\nC")


def test_a_message_can_carry_its_own_mode():
    def own(mode):
        return SystemMessage("B", additional_kwargs={"system_updates": mode})

    assert prompts([A, "Go", own("append")]) == ["A", (1, "A\n\nB")]
    assert prompts([A, "Go", own("replace")], system_updates="append") == ["A", (1, "B")]
    with pytest.raises(InvalidRequestError, match=r"messages\[1\]"):
        prompts(["Go", own("merge")])


def test_a_tool_added_by_reference_extends_the_prompt():
    before = sent([A, "Go"])
    history = [A, "Go", OK, "On", change("tool_addition"), OK, "On", change("tool_addition")]
    after = sent(history, tools=[get_weather, get_time])

    assert declared(after) == {"get_weather": False, "get_time": True}
    assert [turn for turn in shape(after) if "system" in turn] == ["system: tool_addition"]
    assert after.body["system"] == "A"
    assert after.prompt.startswith(before.prompt)


def test_a_tool_added_by_definition():
    block = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": DEFINITION}}
    history = ["Go", SystemMessage([{"type": "non_standard", "value": block}])]

    capable, other = sent(history), sent(history, model="deepseek-v4-pro")

    assert list(declared(capable).values()) == [False, True]
    assert capable.prompt.index("News.") > capable.prompt.index("Go")
    assert list(declared(other).values()) == [False, False]
    assert shape(other) == ["user: text"]


@pytest.mark.parametrize("model", ["deepseek-flash", "deepseek-v4-pro"])
def test_a_removed_tool_leaves_the_list_and_the_history(model):
    history = ["Go", change("tool_addition"), OK, "On", change("tool_removal")]
    request = sent(history, tools=[get_weather, get_time], model=model)
    assert "get_time" not in str(request.body)
    again = sent([*history, OK, "On", change("tool_addition")], tools=[get_weather, get_time])
    assert shape(again)[-1] == "system: tool_addition"


@pytest.mark.parametrize(
    ("history", "tools"),
    [
        (["Go", change("tool_addition")], [get_time]),
        ([change("tool_addition"), "Go"], [get_weather, get_time]),
        (["Go", OK, change("tool_addition")], [get_weather, get_time]),
    ],
    ids=["the only tool", "leading", "no turn to follow"],
)
def test_an_addition_that_cannot_be_deferred_is_an_ordinary_tool(history, tools):
    request = sent(history, tools=tools)
    assert not any(declared(request).values())
    assert "tool_addition" not in str(request.body)


def test_a_tool_bound_as_deferred_waits_for_its_addition():
    tools = [get_weather, {**DEFINITION, "defer_loading": True}]
    with pytest.warns(SettingsWarning, match=r"get\.news.*ToolSearchMiddleware"):
        assert "News." not in sent(["Go"], tools=tools).prompt
    assert "News." not in sent(["Go"], tools=tools, mid_conversation_tools=True).prompt
    assert "News." in sent(["Go"], tools=tools, tool_mode="prompt").prompt
    assert "News." in sent(["Go"], tools=tools[1:]).prompt
    assert "News." in sent(["Go", change("tool_addition", "get.news")], tools=tools).prompt
    assert "News." in sent(["Go"], tools=tools, model="deepseek-v4-pro").prompt


def test_bad_additions():
    with pytest.warns(HistoryWarning, match="not bound"):
        assert shape(sent(["Go", change("tool_addition")])) == ["user: text"]
    with pytest.raises(InvalidRequestError, match=r"messages\[1\]"):
        sent(["Go", SystemMessage([{"type": "tool_addition", "tool": {}}])])


def test_when_all_tools_are_deferred_the_same_one_stays_at_the_start():
    tools = [{"name": name, "defer_loading": True} for name in ("first", "second")]
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "second"}}
    before = sent(["Go"], tools, mid_conversation_tools=True)
    after = sent(["Go", AIMessage("OK"), "On", SystemMessage([addition])], tools)
    assert after.prompt.startswith(before.prompt)
    assert "second" in after.prompt


@pytest.mark.parametrize("model", ["deepseek-flash", "deepseek-v4-pro"])
def test_a_repeated_note_is_the_newest_again(model):
    notes = [part for note in ("open", "closed", "open") for part in (OK, "On", ("system", note))]
    latest = prompts([A, "Go", *notes], system_updates="append", model=model)[-1]
    assert "".join(map(str, latest)).endswith("A\n\nclosed\n\nopen")


def test_notes_grow_the_request_linearly_and_seldom_miss_the_cache():
    def request(count):
        turns = [[("system", f"Note {n:>40}"), f"Question {n}", OK] for n in range(count)]
        return sent([A, "Go", OK, *chain(*turns)][:-1], system_updates="append")

    assert request(1000).size < 600_000
    assert request(2000).size < 1_200_000
    assert all(f"Note {n:>40}" in request(300).prompt for n in (0, 150, 299))
    requests = [request(count).prompt for count in range(100, 130)]
    assert sum(not later.startswith(earlier) for earlier, later in pairwise(requests)) <= 3


DAY = "2026-11-09,Monday,Singapore,Web,English"
REMINDER = {"role": "latest_reminder", "content": DAY}


@pytest.mark.parametrize("reminder", [REMINDER, ChatMessage(DAY, role="Latest_Reminder")])
def test_a_reminder_keeps_its_role_at_deepseek_alone(reminder):
    history = [reminder, "Go", calling("a"), result("a"), reminder, "On"]
    turns = sent(history).body["messages"]
    assert [n for n, turn in enumerate(turns) if turn == REMINDER] == [0, 4]
    with pytest.warns(HistoryWarning, match="goes as user text"):
        assert shape(sent(history, base_url=GATEWAY))[0] == "user: text text"


def test_a_reminder_with_no_user_message_after_it_is_left_out():
    with pytest.warns(HistoryWarning, match="latest_reminder"):
        assert shape(sent(["Go", REMINDER])) == ["user: text"]
