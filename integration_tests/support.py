import asyncio
import re
import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from langchain_deepseek_messages.testing import Call, Reply

PATIENCE_SECONDS = 10


@pytest.fixture(params=["httpx", "aiohttp"], name="backend")
def every_backend(request):
    return request.param


def peer_at(peer, url, **settings):
    return peer(model="deepseek-flash", base_url=url, api_key="key", max_tokens=1000, **settings)


def echo(request):
    return request.body["messages"][-1]["content"][-1]["text"]


def by_rule(request):
    """Call the first tool unless one has just answered, with arguments taken from the question."""
    last = request.body["messages"][-1]["content"][0]
    if not request.tool_names or (last["type"] == "tool_result" and not request.forced):
        return Reply("Hello, how can I help you?", thinking="A short answer will do.")
    tool = next(tool for tool in request.body["tools"] if tool["name"] == request.tool_names[0])
    question = last.get("text", "")
    number = int(re.search(r"\d+|$", question)[0] or 0)
    arguments = {
        name: number if schema.get("type") == "integer" else question
        for name, schema in tool["input_schema"]["properties"].items()
    }
    return Reply(thinking="I need the tool.", calls=[Call(tool["name"], arguments)])


def capable(request):
    """Answer as a model would that can do all that the `check` command asks."""
    turns = [turn for turn in request.body["messages"] if turn["role"] == "user"]
    last = turns[-1]["content"][-1] if isinstance(turns[-1]["content"], list) else {}
    shown = [name for name in request.tool_names if name in request.prompt]
    if shown and last.get("type") != "tool_result":
        name = shown[-1]
        arguments = {"City": {"name": "Oslo"}, "get_weather": {"city": "Oslo"}}.get(name, {})
        return Reply(thinking="I need the tool.", calls=[Call(name, arguments)])
    answers = {"MANGO": "MANGO", "<｜image｜>": "Yellow"}
    words = [answer for cue, answer in answers.items() if cue in request.prompt]
    if "QUINCE" in request.prompt.split("no longer apply")[-1]:
        words.append("Quince")
    return Reply(" ".join(words) or "One, two, three, and OK.", thinking="Easy.")


def eventually(condition):
    """Say whether something that another thread brings about comes true."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


async def aeventually(condition):
    return await asyncio.to_thread(eventually, condition)


@contextmanager
def raw_server(*script):
    """Answer one request with these bytes and pauses, then hold the connection open in silence."""
    finished, requests = threading.Event(), []

    def answer(listener):
        with suppress(OSError), listener.accept()[0] as connection:
            requests.extend(filter(None, [connection.recv(2**16)]))
            for action in script:
                if isinstance(action, bytes):
                    connection.sendall(action)
                else:
                    finished.wait(action)
            finished.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        (thread := threading.Thread(target=answer, args=(listener,))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
        finally:
            finished.set()
            socket.create_connection(listener.getsockname()).close()  # in case nobody has come
            thread.join()
