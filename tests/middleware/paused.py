"""The program that wrote `stored/paused.*`: a thread paused at each node, under the listed classes.

Release 0.1.0 ran it, as `python -m tests.middleware.paused`. Each thread has a version 2 ledger
with updates, and a result that moderation refused. Never run it over the files that exist.
"""

import json
import sqlite3
import warnings
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langgraph.checkpoint.sqlite import SqliteSaver

from langchain_deepseek_messages import middleware
from langchain_deepseek_messages.errors import HistoryWarning
from langchain_deepseek_messages.testing import Call, Emulator, Reply, Status

STORED = Path(__file__).parent / "stored"
NODES = (
    "ModerationRecoveryMiddleware.before_agent",
    "LoopGuardMiddleware.before_model",
    "model",
    "tools",
)


def read(page: str) -> str:
    """Read a page."""
    return "A forbidden page." if page == "One" else "All is well."


@dynamic_prompt
def growing(request):
    return "You read." + " Read on." * len(request.messages)


def respond(request):
    if "forbidden" in request.prompt:
        return Status(400, "Content Exists Risk")
    turns = [turn for turn in request.body["messages"] if turn["role"] == "user"]
    page = turns[-1]["content"][-1].get("text")
    calls = [Call("read", {"page": page}, f"call_{page}")] if page else []
    return Reply("" if calls else "Done.", calls=calls, signature="S")


def agent_on(database, node, ours):
    """Return the agent of the thread that is paused at this node, and its requests."""
    emulator = Emulator(respond)
    agent = create_agent(
        emulator.chat_model(),
        [read],
        middleware=[growing, *ours],
        checkpointer=SqliteSaver(database),
    )
    return agent, {"configurable": {"thread_id": node}}, emulator.requests


def write():
    listed = [
        middleware.CompactionMiddleware(),
        middleware.LoopGuardMiddleware(),
        middleware.ModerationRecoveryMiddleware(),
        middleware.PromptCacheMiddleware(),
    ]
    database, resumed = sqlite3.connect(":memory:", check_same_thread=False), {}
    for node in NODES:
        agent, thread, _ = agent_on(database, node, listed)
        with warnings.catch_warnings(action="ignore", category=HistoryWarning):
            agent.invoke({"messages": "One"}, thread, durability="exit")
        agent.invoke({"messages": "Two"}, thread, durability="exit", interrupt_before=[node])
    with open(STORED / "paused.sql", "x") as file:
        file.writelines(f"{line}\n" for line in database.iterdump())
    for node in NODES:
        agent, thread, requests = agent_on(database, node, listed)
        agent.invoke(None, thread)
        resumed[node] = requests[-1].body
    (STORED / "paused.json").write_text(json.dumps(resumed) + "\n")


if __name__ == "__main__":
    write()
