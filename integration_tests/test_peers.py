"""Threads that move between us and the peers, every one of them on a loopback socket."""

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage
from langchain_deepseek import ChatDeepSeek
from langchain_openai import ChatOpenAI

from benchmarks.frames import expected_text
from integration_tests.support import peer_at
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status
from tests.support import ROUTES, get_weather, result, sent

TOOL_TURN = Reply(
    "Asking.",
    thinking="Private.",
    calls=[Call("get_weather", {"city": "Oslo"}, "a")],
    signature="S",
)
OPENAI_TURN = [
    {
        "role": "assistant",
        "content": "Asking.",
        "tool_calls": [
            {
                "type": "function",
                "id": "a",
                "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'},
            }
        ],
    },
    {"role": "tool", "content": "result a", "tool_call_id": "a"},
]
ANTHROPIC_TURN = [
    {
        "role": "assistant",
        "content": [
            {"type": "text", "text": "Asking."},
            {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Oslo"}},
        ],
    },
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "content": "result a", "tool_use_id": "a", "is_error": False}
        ],
    },
]


def as_text(turn):
    """A list of one text block is as clean as a string."""
    match turn:
        case {"content": [{"type": "text", "text": text, **rest}]} if not rest:
            return turn | {"content": text}
    return turn


@pytest.mark.parametrize("output_version", [None, "v1"])
@pytest.mark.parametrize("route", ["invoke", "stream", "events_v3"])
@pytest.mark.parametrize(
    ("peer", "expected"),
    [(ChatOpenAI, OPENAI_TURN), (ChatDeepSeek, OPENAI_TURN), (ChatAnthropic, ANTHROPIC_TURN)],
    ids=["openai", "deepseek", "anthropic"],
)
def test_a_peer_takes_over_as_a_fallback(recorder, peer, expected, route, output_version):
    url, bodies = recorder
    emulator = Emulator([TOOL_TURN, Status(503)])
    ours = emulator.chat_model(max_retries=0, output_version=output_version)
    model = ours.with_fallbacks([peer_at(peer, url)]).bind_tools([get_weather])
    history = [HumanMessage("Weather?")]
    history += [ROUTES[route](ours.bind_tools([get_weather]), history), result("a")]

    assert model.invoke(history).text == expected_text(3)
    assert [as_text(turn) for turn in bodies[0]["messages"][1:]] == expected


@pytest.mark.parametrize("route", ["invoke", "stream"])
def test_a_thread_of_chat_anthropic_continues(serve, route):
    peer = peer_at(ChatAnthropic, serve([TOOL_TURN]).server.base_url).bind_tools([get_weather])
    history = [HumanMessage("Weather?")]
    history += [ROUTES[route](peer, history), result("a")]

    assert sent(history).body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Private."},
        *ANTHROPIC_TURN[0]["content"],
    ]
