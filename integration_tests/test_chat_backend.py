"""The multi-tenant chat backend, as its users and its tenants see it."""

import asyncio
import importlib
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.errors import AttachmentWarning, HistoryWarning
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Stall, Status
from tests.support import get_weather, picture

STORY = Reply("Once upon a time there was a shop.", thinking="They want a story.")
OSLO = Reply("I will look.", thinking="A tool.", calls=[Call("get_weather", {"city": "Oslo"})])


@pytest.fixture
def example(clock, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module("chat_backend")


@pytest.fixture
def start(example):
    def start(script, tools=(), budget=1.0, **settings):
        emulator = Emulator(script)
        model = emulator.chat_model(**example.TENANT_SETTINGS, **settings)
        backend = example.ChatBackend(model, InMemorySaver(), tools)
        backend.add_tenant(example.Tenant("acme", "key-of-acme", budget))
        backend.add_tenant(example.Tenant("globex", "key-of-globex", 1.0))
        return backend, emulator.requests

    return start


async def ask(backend, content, tenant="acme", thread="t", stop_after=None):
    """Return the user's screen. The stop button is pressed twice, after so many seconds."""
    screen = {}

    async def send(kind, text):
        screen[kind] = screen.get(kind, "") + text

    for _ in range(2 if stop_after else 0):
        asyncio.get_running_loop().call_later(stop_after, backend.stop, tenant, thread)
    await backend.chat(tenant, thread, content, send)
    return screen


def sender(request):
    return request.headers["x-api-key"], request.body["metadata"]["user_id"]


async def test_concurrent_tenants_have_their_own_key_user_id_and_thread(start):
    backend, requests = start(lambda request: Stall("Hi.", seconds=1))
    for _ in range(2):
        await asyncio.gather(*(ask(backend, f"I am {t}.", t) for t in ("acme", "globex")))
    seen = [(*sender(r), r.prompt.count("I am acme"), r.prompt.count("globex")) for r in requests]
    assert sorted(seen) == [
        ("key-of-acme", "acme", 1, 0),
        ("key-of-acme", "acme", 2, 0),
        ("key-of-globex", "globex", 0, 1),
        ("key-of-globex", "globex", 0, 2),
    ]


async def test_a_summary_is_the_tenants_too_and_is_not_shown(start):
    small = {"deepseek-flash": {"context_window": 8000}}
    backend, requests = start(lambda request: "Noted.", models=small)
    screens = [await ask(backend, f"Page {page}. " + "All is well. " * 300) for page in range(8)]
    assert screens == [{"text": "Noted."}] * 8
    assert backend.spend["acme"].by_model["deepseek-flash"].requests == len(requests) > 8
    assert set(map(sender, requests)) == {("key-of-acme", "acme")}


async def test_concurrent_turns_share_one_budget_which_binds_no_other_tenant(start):
    costly = Stall(Reply("Hi.", usage={"output_tokens": 10_000}), seconds=1)
    backend, requests = start(lambda request: costly, budget=0.03)
    screens = await asyncio.gather(*(ask(backend, "Hello.", thread=n) for n in range(20)))
    assert screens.count({"error": "Your budget is used up."}) == 20 - len(requests)
    assert 0.03 <= backend.spend["acme"].total < 0.043
    assert backend.spend["globex"].total == 0
    assert await ask(backend, "Hello.", "globex") == {"text": "Hi."}


async def test_reasoning_is_shown_before_the_reply_has_ended(start, clock):
    backend, _ = start([Stall(STORY, seconds=60, after=-3)])
    events = []

    async def send(kind, text):
        events.append((kind, text, clock.elapsed))

    await backend.chat("acme", "t", "A story.", send)
    early = [text for kind, text, moment in events if kind == "reasoning" and moment < 59]
    assert "".join(early) == STORY.thinking
    assert "".join(text for kind, text, _ in events if kind == "text") == STORY.text
    assert clock.elapsed > 59


async def test_uploads_reach_the_model(start, example):
    backend, requests = start(["Seen."])
    table = example.upload("城市,1".encode("gbk"), "text/csv; charset=gbk", "q3.csv")
    photo = example.upload(picture(), "image/png", "photo.png")
    assert await ask(backend, ["Look.", table, photo]) == {"text": "Seen."}
    assert all(part in requests[0].prompt for part in ("q3.csv", "城市,1", "<｜image｜>"))


async def test_a_bad_upload_is_reported_once_and_the_thread_goes_on(start, example):
    backend, requests = start(["Send it unpacked."])
    screen = await ask(backend, [example.upload(b"PK\x03\x04", "application/zip", "logs.zip")])
    assert (screen["error"].startswith("That file cannot be read."), requests) == (True, [])
    with pytest.warns(AttachmentWarning):
        assert await ask(backend, "Why not?") == {"text": "Send it unpacked."}
    assert "cannot be shown: application/zip" in requests[0].prompt


@pytest.mark.parametrize(
    ("reply", "after"),
    [(STORY, 4), (STORY, -5), (OSLO, -4)],
    ids=["while thinking", "in the text", "in a tool call"],
)
async def test_stop_keeps_the_partial_reply_and_bills_it(start, clock, reply, after):
    backend, requests = start([Stall(reply, seconds=60, after=after), "Yes."], [get_weather])
    screen = await ask(backend, "Go.", stop_after=1)
    _, kept = await backend.history("acme", "t")
    assert ("stopped" in screen, clock.elapsed < 2, kept.tool_calls) == (True, True, [])
    assert kept.text == screen.get("text", "") != STORY.text
    assert kept.additional_kwargs["reasoning_content"] == screen["reasoning"]
    assert backend.spend["acme"].by_model["deepseek-flash"].output_tokens > 0

    assert await ask(backend, "Still there?") == {"text": "Yes."}
    said = requests[1].body["messages"][1]["content"]
    assert "".join(block.get("text", "") for block in said) == kept.text
    assert said[0]["thinking"] == screen["reasoning"]


async def test_stop_while_a_tool_runs_keeps_the_reply_once(start):
    async def get_weather(city: str) -> str:
        """Never answer."""
        await asyncio.Event().wait()

    backend, _ = start([OSLO, "Yes."], [get_weather])
    await ask(backend, "Go.", stop_after=1)
    _, kept = await backend.history("acme", "t")
    assert (kept.text, len(kept.tool_calls)) == (OSLO.text, 1)
    with pytest.warns(HistoryWarning):
        assert await ask(backend, "Still there?") == {"text": "Yes."}


async def test_stop_before_any_reply_keeps_only_the_question(start):
    backend, _ = start([Stall(STORY, seconds=60)])
    assert await ask(backend, "Go.", stop_after=1) == {"stopped": ""}
    assert [message.text for message in await backend.history("acme", "t")] == ["Go."]


async def test_a_client_that_goes_away_leaves_the_partial_reply_too(start, clock):
    backend, _ = start([Stall(STORY, seconds=60, after=-5)])

    async def send(kind, text):
        if kind == "text":
            raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        await backend.chat("acme", "t", "Go.", send)
    _, kept = await backend.history("acme", "t")
    assert kept.text
    assert STORY.text.startswith(kept.text)
    assert clock.elapsed < 60


async def test_a_thread_takes_one_turn_at_a_time(start):
    backend, _ = start([Stall("Hi.", seconds=1)])
    screens = await asyncio.gather(ask(backend, "One."), ask(backend, "Two."))
    assert screens == [{"text": "Hi."}, {"error": "Wait for the reply, or stop it."}]


async def test_a_refused_reply_is_retracted_and_the_services_words_are_only_logged(start, caplog):
    backend, _ = start([Reply("Well", refusal="No."), Status(402, "Insufficient Balance")])
    assert "retract" in await ask(backend, "One.")
    assert await ask(backend, "Two.") == {"error": "Something went wrong. Try again."}
    assert "Insufficient Balance" in caplog.text
