import copy
import datetime
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    HumanMessageChunk,
    SystemMessage,
    SystemMessageChunk,
    ToolMessage,
)

from langchain_deepseek_messages.errors import (
    HistoryWarning,
    InvalidRequestError,
    UnsupportedContentError,
)
from tests.support import calling, quietly, result, sent, shape

GO = HumanMessage("Go")
TOOL_TURN = ["user: text", "assistant: thinking tool_use", "user: tool_result"]
TOOL_USE = {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Oslo"}}


def invalid(call_id):
    call = {"name": "get_weather", "args": '{"city', "id": call_id, "error": None}
    return AIMessage("", invalid_tool_calls=[call])


def openai_call(arguments):
    return {
        "id": "a",
        "type": "function",
        "function": {"name": "get_weather", "arguments": arguments},
    }


def test_a_tool_turn_with_no_thinking_gets_an_empty_unsigned_block():
    turns = sent([GO, calling("a"), result("a")]).body["messages"]
    assert turns[1]["content"] == [{"type": "thinking", "thinking": ""}, TOOL_USE]
    assert turns[2]["content"] == [
        {"type": "tool_result", "tool_use_id": "a", "content": "result a"}
    ]


def test_no_thinking_block_is_added_with_thinking_off():
    assert shape(sent([GO, calling("a"), result("a")], thinking=False))[1] == "assistant: tool_use"


def test_runs_merge_and_empty_things_go():
    history = [
        GO,
        AIMessage(""),
        HumanMessage(["", {"type": "text", "text": ""}, "More"]),
        AIMessage("One"),
        HumanMessage([]),
        calling("a", "b", additional_kwargs={"reasoning_content": "Hm"}),
        result("b", ""),
        result("a", []),
        HumanMessage([{"type": "thinking", "thinking": "x"}, TOOL_USE, "Next"]),
    ]
    request = sent(history)
    assert shape(request) == [
        "user: text text",
        "assistant: text thinking tool_use tool_use",
        "user: tool_result tool_result text",
    ]
    results = request.body["messages"][2]["content"][:2]
    assert [(block["tool_use_id"], block["content"]) for block in results] == [("a", ""), ("b", "")]


@pytest.mark.parametrize(
    "fields",
    [
        {"additional_kwargs": {"reasoning_content": "Hm"}},
        {"additional_kwargs": {"reasoning": "Hm"}},
        {"additional_kwargs": {"reasoning": {"summary": [{"type": "summary_text", "text": "Hm"}]}}},
        {"text": [{"type": "thinking", "thinking": "Hm", "signature": "foreign"}, TOOL_USE]},
        {"text": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}]},
        {"text": [{"type": "reasoning", "reasoning": "Hm", "extras": {"signature": "foreign"}}]},
        {"text": [{"type": "reasoning_content", "reasoning_content": {"text": "Hm"}}]},
    ],
)
def test_foreign_reasoning_is_replayed_unsigned(fields):
    blocks = sent([GO, calling("a", **fields), result("a")]).body["messages"][1]["content"]
    assert blocks == [{"type": "thinking", "thinking": "Hm"}, TOOL_USE]


REPAIRS = {
    "interrupt": (
        [GO, calling("a"), HumanMessage("Stop")],
        [*TOOL_TURN[:2], "user: tool_result text"],
        "outcome is unknown",
    ),
    "ends on a call": ([GO, calling("a")], TOOL_TURN, "outcome is unknown"),
    "trimmed": ([HumanMessage("Summary"), result("a")], ["user: text text text text"], "result a"),
    "late result": (
        [GO, calling("a", "b"), result("a"), HumanMessage("Hurry"), result("b")],
        [
            "user: text",
            "assistant: thinking tool_use tool_use",
            "user: tool_result tool_result text",
        ],
        "result b</tool_result>\n\nHurry",
    ),
    "second result": (
        [GO, calling("a"), result("a"), result("a", "again", status="error", name="get_weather")],
        [*TOOL_TURN[:2], "user: tool_result text text text"],
        "[Error from an earlier call to the tool 'get_weather']\n\nagain",
    ),
    "invalid, answered": ([GO, invalid("a"), result("a")], TOOL_TURN, "result a"),
    "invalid, unanswered": ([GO, invalid("a"), GO], ["user: text text"], "Go\n\nGo"),
    "malformed dict": (
        [GO, {"role": "assistant", "tool_calls": [openai_call("{oops")]}, result("a")],
        TOOL_TURN,
        "result a",
    ),
    "repeated id": (
        [GO, calling("a", "a"), result("a", "first"), result("a", "second")],
        ["user: text", "assistant: thinking tool_use tool_use", "user: tool_result tool_result"],
        "first</tool_result>\n\n<tool_result>second",
    ),
    "missing id": ([GO, calling(None), result("", "found")], TOOL_TURN, "found"),
    "function role": (
        [
            GO,
            {"role": "assistant", "function_call": {"name": "get_weather", "arguments": "{}"}},
            FunctionMessage("found", name="get_weather"),
        ],
        TOOL_TURN,
        "<tool_result>found",
    ),
    "text after a call": (
        [GO, calling("a", text=[TOOL_USE, "After"]), result("a")],
        ["user: text", "assistant: thinking text tool_use", "user: tool_result"],
        "After",
    ),
    "message after a call": (
        [GO, calling("a"), AIMessage("After"), result("a")],
        ["user: text", "assistant: thinking text tool_use", "user: tool_result"],
        "After",
    ),
    "redacted thinking": (
        [GO, calling("a", text=[{"type": "redacted_thinking", "data": "xyz"}]), result("a")],
        TOOL_TURN,
        "<think></think>",
    ),
    "encrypted reasoning": (
        [
            GO,
            calling("a", text=[{"type": "reasoning", "reasoning": "Hm", "encrypted_content": "x"}]),
            result("a"),
        ],
        TOOL_TURN,
        "<think>Hm</think>",
    ),
    "foreign server tool": (
        [GO, AIMessage([{"type": "web_search_call", "id": "w"}, "Found"]), GO],
        ["user: text", "assistant: thinking text", "user: text"],
        "Found",
    ),
    "foreign search result": (
        [
            GO,
            AIMessage([{"type": "mcp_tool_result", "content": "It rains.", "signature": "x"}]),
            GO,
        ],
        ["user: text", "assistant: thinking text", "user: text"],
        '[mcp_tool_result: {"content":"It rains."}]',
    ),
    "spoken reply": (
        [GO, AIMessage([{"type": "audio", "base64": "AAAA", "transcript": "Hello."}]), GO],
        ["user: text", "assistant: thinking text", "user: text"],
        '[audio: {"transcript":"Hello."}]',
    ),
    "surrogate": ([GO, HumanMessage("a\ud83db \ud83d\ude42")], ["user: text text"], "a\ufffdb 🙂"),
}


@pytest.mark.parametrize(("history", "turns", "in_prompt"), REPAIRS.values(), ids=REPAIRS)
def test_repair(history, turns, in_prompt):
    original = copy.deepcopy(history)
    with pytest.warns(HistoryWarning, match=r"messages\[\d\]"):
        request = sent(history)
    with quietly():
        later = sent([*history, AIMessage("Done."), HumanMessage("Next")])

    assert shape(request) == turns
    assert in_prompt in request.prompt
    assert later.prompt.startswith(request.prompt)
    assert history == original
    with pytest.raises(InvalidRequestError, match=r"messages\[\d\].*history_policy"):
        sent(history, history_policy="STRICT")


def test_many_repairs_give_one_short_warning():
    with pytest.warns(HistoryWarning, match="There are 45 more") as caught:
        sent([result(str(number)) for number in range(50)])
    assert len(caught) == 1


def test_surrogates_outside_messages_are_replaced():
    tool = {"name": "a\ud83d", "description": "b\ud83d", "input_schema": {}}
    body = sent([GO], tools=[tool], stop=["c\ud83d"]).body
    assert (body["tools"][0]["description"], body["stop_sequences"]) == ("b\ufffd", ["c\ufffd"])


@pytest.mark.parametrize(
    "failure",
    [
        result("a", "boom", status="error"),
        result("a", [{"type": "tool_result", "content": "boom", "is_error": True}]),
        HumanMessage(
            [{"type": "tool_result", "tool_use_id": "a", "content": "boom", "is_error": 1}]
        ),
    ],
)
def test_the_model_sees_that_a_tool_failed(failure):
    assert (
        "<tool_result>[The tool call failed.]\n\nboom" in sent([GO, calling("a"), failure]).prompt
    )


def test_every_spelling_of_a_history_gives_the_same_request():
    clean = sent([SystemMessage("Rules"), GO, calling("a"), result("a"), GO]).body
    spellings = [
        [
            {"role": "Developer", "content": {"type": "text", "text": "Rules"}},
            {"role": "CUSTOMER", "content": [{"type": "input_text", "text": "Go"}]},
            {"role": "ASSISTANT", "content": None, "tool_calls": [openai_call('{"city":"Oslo"}')]},
            {"role": " Tool", "tool_call_id": "a", "content": "result a"},
            ("Human", "Go"),
        ],
        [
            ChatMessage("Rules", role="SYSTEM"),
            ChatMessage([{"text": "Go"}], role="critic"),
            {"role": "ai", "tool_calls": [openai_call({"city": "Oslo"})]},
            {"role": "Function", "name": "get_weather", "content": "result a"},
            {"type": "human", "content": "Go"},
        ],
        [
            SystemMessageChunk("Rules"),
            HumanMessageChunk("Go"),
            {"role": "assistant", "content": [TOOL_USE]},
            HumanMessage(
                [{"type": "tool_result", "tool_use_id": "a", "content": "result a"}, "Go"]
            ),
        ],
    ]
    junk = {"id": 7, "name": 5, "type": "message", "status": "done", "response_metadata": "x"}
    junk |= {"additional_kwargs": None, "usage_metadata": 1, "message_type": "x", "artifact": 1}
    spellings.append(
        [{**junk, **item} if isinstance(item, dict) else item for item in spellings[0]]
    )
    bedrock_call = {"toolUseId": "a", "name": "get_weather", "input": {"city": "Oslo"}}
    bedrock_result = {"toolUseId": "a", "content": [{"text": "result a"}]}
    gemini_call = {"id": "a", "name": "get_weather", "args": {"city": "Oslo"}}
    for call, outcome in [
        (
            {"role": "assistant", "content": [{"toolUse": bedrock_call}]},
            {"role": "user", "content": [{"toolResult": bedrock_result}]},
        ),
        (
            {"role": "model", "parts": [{"functionCall": gemini_call}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "a", "response": "result a"}}]},
        ),
        (
            {**openai_call('{"city":"Oslo"}')["function"], "type": "function_call", "call_id": "a"},
            {"type": "function_call_output", "call_id": "a", "output": "result a"},
        ),
    ]:
        spellings.append([("system", "Rules"), "Go", call, outcome, "Go"])
    assert [sent(history).body for history in spellings] == [clean] * 7


def test_records_in_a_tool_result_are_sent_as_json():
    records = [{"type": "file", "path": "a.txt"}, {"id": 1}, "plain", {"type": "text", "size": 2}]
    content = sent([GO, calling("a"), result("a", records)]).body["messages"][2]["content"][0]
    assert content["content"].split("\n\n") == [
        '{"type":"file","path":"a.txt"}',
        '{"id":1}',
        "plain",
        '{"type":"text","size":2}',
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"type": "file", "name": "a.py", "size": 3, "url": "https://git.example/a.py"},
        {"type": "file", "name": "a.py", "file_id": "7"},
        {"type": "text", "text": "Ship it", "author": "bob"},
        {"type": "text", "text": "Ship it", "id": 42},
        {"type": "function_call", "name": "main"},
        {"type": "reasoning", "reasoning": "x"},
        {"type": "tool_result", "passed": 3},
        {"toolUse": {"name": "main"}},
        {"type": "file", "data": {"size": 3}},
        {"type": "document", "source": "wiki"},
        {"type": "document", "score": 0.9, "text": "Found."},
        {"type": "image", "url": "/static/a.png"},
        {"type": "video", "title": "Cats", "url": "https://video.example/1"},
    ],
)
def test_a_record_that_looks_like_a_block_is_sent_as_json(record):
    content = sent([GO, calling("a"), result("a", [record])]).body["messages"][2]["content"][0]
    assert json.loads(content["content"]) == record


def test_half_a_surrogate_pair_in_written_arguments():
    call = {"id": "a", "function": {"name": "get_weather", "arguments": '{"city": "x\\ud83d"}'}}
    with pytest.warns(HistoryWarning, match="surrogate"):
        request = sent([GO, {"role": "assistant", "tool_calls": [call]}, result("a")])
    assert request.body["messages"][1]["content"][1]["input"] == {"city": "x\ufffd"}


def test_past_arguments_that_json_lacks():
    arguments = {"day": datetime.date(2026, 1, 2), "score": float("nan"), "kind": range(2)}
    message = AIMessage("", tool_calls=[{"name": "get_weather", "args": arguments, "id": "a"}])
    call = sent([GO, message, result("a")]).body["messages"][1]["content"][1]
    assert call["input"] == {"day": "2026-01-02", "score": None, "kind": "range(0, 2)"}
    arguments["loop"] = message.tool_calls[0]["args"] = arguments
    with pytest.raises(InvalidRequestError, match="circular"):
        sent([GO, message, result("a")])


@pytest.mark.parametrize(
    "message",
    [
        HumanMessage([{"type": "audio", "base64": "AAAA", "mime_type": "audio/wav"}]),
        HumanMessage([{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]),
        HumanMessage([{"type": "file", "base64": "AAAA", "mime_type": "video/mp4"}]),
        HumanMessage([{"type": "hologram", "id": 1}]),
        SystemMessage([{"type": "image", "url": "https://a.example"}]),
    ],
)
def test_content_that_cannot_be_sent_names_its_message(message):
    with pytest.raises(UnsupportedContentError, match=r"messages\[1\]"):
        sent([GO, message])


@pytest.mark.parametrize(
    "history",
    [
        [],
        [SystemMessage("")],
        [SystemMessage("Rules"), HumanMessage("")],
        [{"content": "x"}],
        [5],
        [{"role": "ai", "tool_calls": [{}]}],
    ],
)
def test_a_history_that_says_nothing_or_cannot_be_read(history):
    with pytest.raises(InvalidRequestError, match="messages"):
        sent(history)


def test_a_lone_system_prompt_is_the_users_turn():
    body = sent([SystemMessage("Write a haiku."), ("developer", "On rain.")]).body
    assert "system" not in body
    assert body["messages"] == sent(["Write a haiku.\n\nOn rain."]).body["messages"]


def test_a_request_over_the_services_limit_is_refused_here():
    with pytest.raises(InvalidRequestError, match="48 MiB"):
        sent(["x" * 49 * 2**20])


IDS = st.sampled_from(["a", "b", "c", ""])
WORDS = st.sampled_from(["", " ", "Hi", "天气", "half \ud83d", "<think>"])
BLOCKS = st.sampled_from(
    [TOOL_USE, "Text", {"type": "redacted_thinking"}, {"type": "thinking", "thinking": "Hm"}]
)
PARTS = st.one_of(
    st.builds(HumanMessage, WORDS),
    st.builds(SystemMessage, WORDS),
    st.builds(AIMessage, WORDS | st.lists(BLOCKS, max_size=3)),
    st.builds(ChatMessage, WORDS, role=st.sampled_from(["Developer", "FUNCTION", "ai", "other"])),
    st.builds(
        lambda ids, text, name: calling(*ids, text=text, name=name),
        st.lists(IDS | st.none(), max_size=3),
        WORDS | st.lists(BLOCKS, max_size=2),
        st.sampled_from(["get_weather", "a.b", "天气", "x" * 200]),
    ),
    st.builds(invalid, IDS),
    st.builds(result, IDS, status=st.sampled_from(["success", "error"])),
    st.builds(result, IDS),
)


@settings(max_examples=400)
@given(
    st.lists(PARTS, max_size=10),
    st.sampled_from(["deepseek-flash", "deepseek-chat", "deepseek-v4-pro"]),
    st.sampled_from(["native", "native", "prompt"]),
)
def test_deepseeks_parser_accepts_any_history_and_no_result_is_lost(parts, model, tool_mode):
    history = [
        part.model_copy(update={"content": f"<{n}>"}) if isinstance(part, ToolMessage) else part
        for n, part in enumerate([*parts, GO])
    ]
    with quietly():
        request = sent(history, model=model, tool_mode=tool_mode)
    for part in history:
        if isinstance(part, ToolMessage):
            assert json.dumps(request.body).count(part.content) == 1
