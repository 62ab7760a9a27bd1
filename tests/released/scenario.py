"""The program that wrote the `stored` folders, and that continues from them in the tests.

`stored/` has the first formats of release 0.1.0, and `stored_2/` its last: ledger 2, fingerprint 1.

To store the data of a release, check it out and run `python -m tests.released.scenario FOLDER`.
Never run it over a folder that exists: what users have stored does not change.
"""

import json
import pickle
import sqlite3
import sys
from pathlib import Path

import httpx
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.load import dumps
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.stores import InMemoryByteStore
from langgraph.checkpoint.sqlite import SqliteSaver

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.middleware import PromptCacheMiddleware
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import HELLO, KEY, THREAD, get_time, get_weather, mocked, sse, streamed

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
SETTINGS = {
    "model": "quick",
    "aliases": {"quick": {"model": "deepseek-flash", "thinking": True}},
    "models": {"deepseek-flash": {"max_output_tokens": 4096}},
    "reasoning_effort": "low",
    "temperature": 0.5,
    "stop": ["END"],
    "user_id": "ann",
    "extra_body": {"title": {"enabled": True}, "team": "a"},
    "system_updates": "append",
    "attachments": {"upload": False},
}
PICTURE = [("user", [{"type": "image", "base64": PIXEL, "mime_type": "image/gif"}])]


@wrap_model_call
def keep_changing(request, handler):
    turn = sum(isinstance(message, HumanMessage) for message in request.messages)
    system = SystemMessage(f"This is phase {min(turn, 3)}.")
    return handler(request.override(system_message=system, tools=request.tools[:turn]))


def take_turn(database, question, *script):
    """Return the last request body of one more turn of the thread."""
    emulator = Emulator(script)
    create_agent(
        emulator.chat_model(),
        [get_weather, get_time],
        middleware=[keep_changing, PromptCacheMiddleware(keep_old_prompts=True)],
        checkpointer=SqliteSaver(database),
    ).invoke({"messages": question}, THREAD)
    return emulator.requests[-1].body


def send_picture(store, **settings):
    """Return the bodies of the Messages requests, and how many uploads they took."""
    bodies, uploads = [], []

    def respond(request):
        if request.url.path.endswith("/files"):
            uploads.append(request)
            return httpx.Response(200, json={"id": "file-api-released"})
        bodies.append(json.loads(request.content))
        return streamed([sse(HELLO)])

    mocked(respond, attachments={"store": store}, **settings).invoke(PICTURE)
    return bodies, len(uploads)


def ask(model):
    emulator = Emulator(["Hi"])
    model.invoke(PICTURE, http_client=httpx.Client(transport=emulator.transport))
    return emulator.requests[0].body


def _write_thread(folder):
    database = sqlite3.connect(":memory:", check_same_thread=False)
    asking = Reply("Looking.", thinking="Ask.", calls=[Call("get_weather", {"city": "Oslo"})])
    take_turn(database, "Oslo?", asking, Reply("Sunny.", thinking="Got it."))
    take_turn(database, "Time?", Reply(calls=[Call("get_time")]), "Noon.")
    take_turn(database, "Thanks.", Reply("Welcome.", thinking="Be kind."))
    (folder / "thread.sql").write_text("\n".join(database.iterdump()) + "\n")
    return take_turn(database, "Bye.", "Bye.")


def write(folder):
    folder.mkdir()
    store, model = InMemoryByteStore(), ChatDeepSeekMessages(api_key=KEY, **SETTINGS)
    requests = {"thread": _write_thread(folder), "picture": send_picture(store)[0][0]}
    requests["model"] = ask(model)
    records = {key: value.decode() for key, value in store.store.items()}
    for name, data in {"requests": requests, "records": records}.items():
        (folder / f"{name}.json").write_text(json.dumps(data, indent=1) + "\n")
    (folder / "model.json").write_text(dumps(model, pretty=True) + "\n")
    (folder / "model.pickle").write_bytes(pickle.dumps(model))
    (folder / "bound_model.pickle").write_bytes(pickle.dumps(model.bind(temperature=0.5)))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
