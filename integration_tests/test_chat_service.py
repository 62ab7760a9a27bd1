"""The chat backend as a service: on two uvicorn workers, and through a restart."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from httpx_sse import connect_sse

from integration_tests.support import eventually
from langchain_deepseek_messages.spend import SpendStore
from langchain_deepseek_messages.testing import Reply, Stall
from tests.support import b64, picture

EXAMPLES = Path(__file__).parents[1] / "examples"
STORY = "Once upon a time there was a shop."
PHOTO = {"base64": b64(picture()), "mime_type": "image/png", "filename": "photo.png"}
ONE_CALL = 5000 * 1.20 / 1e6


def answer(request):
    if request.body["messages"][-1]["content"][-1].get("text") == "A story.":
        return Stall(Reply(STORY), seconds=600, after=-5)
    usage = {"input_tokens": 1, "cache_read_input_tokens": 0, "output_tokens": 5000}
    return Stall(Reply("Hi.", usage=usage), seconds=0.1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def started(commands, folder, **environment):
    """Run each command with a port as its last argument, and yield a client for each."""
    with ExitStack() as stack:
        clients = []
        for command in commands:
            port = free_port()
            arguments = [sys.executable, *command, "--port", str(port)]
            process = subprocess.Popen(arguments, cwd=folder, env=os.environ | environment)
            stack.callback(process.wait, 60)
            stack.callback(process.send_signal, signal.SIGINT)
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
            clients.append(stack.enter_context(client))
        for client in clients:
            assert any(eventually(lambda: is_up(client)) for _ in range(12))  # noqa: B023
        yield clients


def is_up(client):
    with suppress(httpx.TransportError):
        return client.get("/threads/t").status_code == 401


def post(worker, tenant, thread, text, files=()):
    headers = {"authorization": f"Bearer token-of-{tenant}"}
    body = {"text": text, "files": files}
    return connect_sse(worker, "POST", f"/threads/{thread}", headers=headers, json=body)


def ask(*arguments, **more):
    """Return the user's screen, or the status of a refusal."""
    with post(*arguments, **more) as events:
        if events.response.is_error:
            return events.response.status_code
        screen = {}
        for event in events.iter_sse():
            screen[event.event] = screen.get(event.event, "") + json.loads(event.data)
        return screen


def history(worker, tenant, thread):
    headers = {"authorization": f"Bearer token-of-{tenant}"}
    return [each["text"] for each in worker.get(f"/threads/{thread}", headers=headers).json()]


def stop_a_story(one, other):
    """Return what was shown before the connection closed."""
    with post(one, "globex", "t", "A story.") as events:
        stream = events.iter_sse()
        shown = json.loads(next(stream).data)
        assert ask(other, "globex", "t", "Me too.") == 409
    retries = (ask(other, "globex", "t", "Go on.") for _ in range(10_000))
    assert next(screen for screen in retries if screen != 409) == {"text": "Hi."}
    return shown


def test_two_workers_share_threads_budgets_and_uploads_through_a_restart(serve, tmp_path):
    served = serve(answer)
    uvicorn = ["-m", "uvicorn", "chat_backend:app", "--app-dir", str(EXAMPLES)]
    base_url = {"DEEPSEEK_MESSAGES_BASE_URL": served.server.base_url}

    with started([uvicorn] * 2, tmp_path, **base_url) as workers:
        shown = stop_a_story(*workers)
        assert ask(workers[0], "globex", "photo", "", files=[PHOTO]) == {"text": "Hi."}
        with ThreadPoolExecutor(12) as threads:
            screens = list(threads.map(lambda n: ask(workers[n % 2], "acme", n, "Go."), range(12)))
    assert screens.count({"text": "Hi."}) == 4  # $0.02 is used up by the fourth call
    assert screens.count({"error": "Your budget is used up."}) == 8

    with started([uvicorn] * 2, tmp_path, **base_url) as workers:
        assert ask(workers[0], "acme", "new", "Go.") == {"error": "Your budget is used up."}
        assert ask(workers[1], "globex", "photo", "Again.") == {"text": "Hi."}
        question, stopped, *rest = history(workers[1], "globex", "t")
        assert history(workers[1], "acme", "t") == []
        assert ask(workers[0], "nobody", "t", "Go.") == 401
    assert (question, rest) == ("A story.", ["Go on.", "Hi."])
    assert stopped.startswith(shown)
    assert len(stopped) < len(STORY)
    assert len(served.emulator.files.uploads) == 1
    name = time.strftime("acme/%Y-%m", time.gmtime())
    total = SpendStore(f"sqlite:///{tmp_path}/chat.db").total(name)
    assert total == pytest.approx(4 * ONE_CALL, rel=0.001)


def test_one_command_starts_it_on_the_emulator(tmp_path):
    with started([[str(EXAMPLES / "chat_backend.py")]], tmp_path, LIVE="") as (service,):
        screen = ask(service, "acme", "demo", "Tell me a story.")
    assert (screen["reasoning"], screen["text"][:9]) == ("They want a story.", "Once upon")
