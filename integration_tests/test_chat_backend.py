"""One turn of the chat backend, as its users and its tenants see it."""

import asyncio
import importlib
from pathlib import Path

import httpx
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langchain_deepseek_messages.errors import AttachmentWarning, HistoryWarning
from langchain_deepseek_messages.spend import track_spend
from langchain_deepseek_messages.testing import Call, Cut, Emulator, Reply, Stall, Status
from tests.support import b64, get_weather, picture

STORY = Reply("Once upon a time there was a shop.", thinking="They want a story.")
OSLO = Reply("I will look.", thinking="A tool.", calls=[Call("get_weather", {"city": "Oslo"})])


class Backend:
    def __init__(self, example, agent):
        self.example, self.agent = example, agent

    async def chat(self, tenant, thread, content, send):
        self.example.TENANT.set(self.example.Tenant(tenant, 1.0, f"key-of-{tenant}"))
        await self.example.reply(self.agent, f"{tenant}/{thread}", content, send)

    async def history(self, tenant, thread):
        state = await self.agent.aget_state({"configurable": {"thread_id": f"{tenant}/{thread}"}})
        return state.values["messages"]


@pytest.fixture
def start(clock, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    example = importlib.import_module("chat_backend")

    def start(script, tools=(), **settings):
        emulator = Emulator(script)
        settings["http_async_client"] = httpx.AsyncClient(transport=emulator.transport)
        agent = example.build_agent(InMemorySaver(), tools, **settings)
        return Backend(example, agent), emulator.requests

    return start


async def ask(backend, content, tenant="acme", thread="t", stop_after=None):
    """Return the user's screen. The connection is closed after so many seconds."""
    screen = {}

    def send(kind, text):
        screen[kind] = screen.get(kind, "") + text

    turn = asyncio.create_task(backend.chat(tenant, thread, content, send))
    await asyncio.wait([turn], timeout=stop_after)
    turn.cancel()
    await asyncio.wait([turn])
    assert turn.cancelled() == (stop_after is not None)
    return screen


def upload(data, mime_type, filename):
    return {"type": "file", "base64": b64(data), "mime_type": mime_type, "filename": filename}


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
    small = {"deepseek-flash": {"context_window": 16_000}}

    def respond(request):
        return "All was well. " * 30 if "by a summary" in request.prompt[-700:] else "Noted."

    backend, requests = start(respond, models=small)
    pages = [f"Page {page}. " + "All is well. " * 300 for page in range(12)]
    with track_spend() as spend:
        screens = [await ask(backend, page) for page in pages]
    assert screens == [{"text": "Noted."}] * 12
    assert spend.by_model["deepseek-flash"].requests == len(requests) > 12
    assert set(map(sender, requests)) == {("key-of-acme", "acme")}


async def test_reasoning_is_shown_before_the_reply_has_ended(start, clock):
    backend, _ = start([Stall(STORY, seconds=60, after=-3)])
    events = []

    def send(kind, text):
        events.append((kind, text, clock.elapsed))

    await backend.chat("acme", "t", "A story.", send)
    early = [text for kind, text, moment in events if kind == "reasoning" and moment < 59]
    assert "".join(early) == STORY.thinking
    assert "".join(text for kind, text, _ in events if kind == "text") == STORY.text
    assert clock.elapsed > 59


async def test_uploads_reach_the_model(start):
    backend, requests = start(["Seen."])
    table = upload("城市,1".encode("gbk"), "text/csv; charset=gbk", "q3.csv")
    photo = upload(picture(), "image/png", "photo.png")
    assert await ask(backend, ["Look.", table, photo]) == {"text": "Seen."}
    assert all(part in requests[0].prompt for part in ("q3.csv", "城市,1", "<｜image｜>"))


async def test_a_bad_upload_is_reported_once_and_the_thread_goes_on(start):
    backend, requests = start(["Send it unpacked."])
    screen = await ask(backend, [upload(b"PK\x03\x04", "application/zip", "logs.zip")])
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
    with track_spend() as spend:
        screen = await ask(backend, "Go.", stop_after=1)
    _, kept = await backend.history("acme", "t")
    assert (clock.elapsed < 2, kept.tool_calls) == (True, [])
    assert kept.text == screen.get("text", "") != STORY.text
    assert kept.additional_kwargs["reasoning_content"] == screen["reasoning"]
    assert spend.by_model["deepseek-flash"].output_tokens > 0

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
    assert await ask(backend, "Go.", stop_after=1) == {}
    assert [message.text for message in await backend.history("acme", "t")] == ["Go."]


async def test_a_refused_reply_is_retracted_and_the_services_words_are_only_logged(start, caplog):
    backend, _ = start([Reply("Well", refusal="No."), Status(402, "Insufficient Balance")])
    assert "retract" in await ask(backend, "One.")
    assert await ask(backend, "Two.") == {"error": "Something went wrong. Try again."}
    assert "Insufficient Balance" in caplog.text


async def replies_on_screen(backend):
    """Act as a client does: `tool` ends a reply, and `retract` removes the current one."""
    replies, kinds = [""], []

    def send(kind, text):
        kinds.append(kind)
        if kind == "tool":
            replies.append("")
        elif kind in ("text", "retract"):
            replies[-1] = replies[-1] + text if kind == "text" else ""

    await backend.chat("acme", "t", "Go.", send)
    return replies, kinds


async def test_a_broken_start_is_retracted_and_an_earlier_reply_stays(start):
    backend, _ = start([OSLO, Cut(STORY, -4), STORY], [get_weather])
    replies, kinds = await replies_on_screen(backend)
    assert (replies, kinds.count("retract")) == ([OSLO.text, STORY.text], 1)
    saved = [each.text for each in await backend.history("acme", "t") if each.type == "ai"]
    assert saved == replies


async def test_if_every_stream_breaks_the_thread_has_what_the_user_saw(start):
    backend, _ = start(lambda request: Cut(STORY, -4))
    (reply,), kinds = await replies_on_screen(backend)
    assert (kinds.count("retract"), kinds[-1]) == (2, "error")
    assert [each.text for each in await backend.history("acme", "t")] == ["Go.", reply]


async def test_a_model_that_a_tool_calls_is_not_shown(start):
    async def get_weather(city: str) -> str:
        """Ask another model."""
        return (await Emulator(["Private."]).chat_model().ainvoke(city)).text

    backend, _ = start([OSLO, "Sunny."], [get_weather])
    assert (await replies_on_screen(backend))[0] == [OSLO.text, "Sunny."]
