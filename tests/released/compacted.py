"""The program that wrote `compacted_1/` and `compacted_2/`, and that continues their threads.

They have those versions of the compaction record. To store a later one, check out its release and
run `python -m tests.released.compacted FOLDER`. Never run it over a folder that exists.
"""

import json
import sqlite3
import sys
import warnings
from pathlib import Path

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.sqlite import SqliteSaver

from langchain_deepseek_messages.errors import HistoryWarning
from langchain_deepseek_messages.middleware import (
    CompactionMiddleware,
    LoopGuardMiddleware,
    ModerationRecoveryMiddleware,
    PromptCacheMiddleware,
)
from langchain_deepseek_messages.testing import Call, Emulator, Reply
from tests.support import THREAD

KINDS = ("agent", "paused", "deep", "pruned", "deep_pruned")
INSTRUCTIONS = "Sum it up."
PAUSE = "LoopGuardMiddleware.before_model"


def read(page: int) -> str:
    """Read a page."""
    return f"Page {page}. {'All is well. ' * (700 if page == 11 else 70)}"


@dynamic_prompt
def with_progress(request):
    return f"You read. This is phase {len(request.state['messages']) // 6}."


def removals(messages):
    """The recipe for pruning in the manual of 0.1.0, which users have copied."""
    records = (each.response_metadata.get("deepseek_compaction") for each in reversed(messages))
    summary = next((record["summary"] for record in records if record), None)
    ids = [each.id for each in messages if each.type != "system"]
    if not summary or summary["kept_from"] not in ids:
        return []
    return [RemoveMessage(id) for id in ids[1 : ids.index(summary["kept_from"])] if id]


def build(kind, database, emulator):
    model, saver = emulator.chat_model(), SqliteSaver(database)
    if kind.startswith("deep"):  # which gives the user's messages no ids
        middleware = [CompactionMiddleware(4600, 700, INSTRUCTIONS)]
        return create_deep_agent(model, [read], middleware=middleware, checkpointer=saver)
    middleware = [
        with_progress,
        CompactionMiddleware(2000, 700, INSTRUCTIONS),
        LoopGuardMiddleware(),
        ModerationRecoveryMiddleware(),
        PromptCacheMiddleware(keep_old_prompts=True),  # as the releases that wrote them did
    ]
    return create_agent(model, [read], middleware=middleware, checkpointer=saver)


def take_turn(kind, database, question, pages, **options):
    """Read these pages, and return the request bodies."""
    left = list(pages)

    def respond(request):
        if INSTRUCTIONS in request.prompt[-100:]:
            return Reply(f"{len(left)} pages are left. {'So far all is well. ' * 20}")
        calls = [Call("read", {"page": page}, f"call_{page}") for page in left[:1]]
        del left[:1]
        return Reply("" if calls else "Done.", thinking="Go on.", calls=calls, signature="S")

    emulator = Emulator(respond)
    said = question and {"messages": question}
    with warnings.catch_warnings(action="ignore", category=HistoryWarning):  # of the cut page
        build(kind, database, emulator).invoke(said, THREAD, durability="exit", **options)
    return [request.body for request in emulator.requests]


def update(kind, database, change):
    """Apply a function that turns the thread's messages into an update."""
    agent = build(kind, database, Emulator([]))
    agent.update_state(THREAD, {"messages": change(agent.get_state(THREAD).values["messages"])})


def go_on(kind, database):
    """Continue a stored thread until it has had another summary."""
    return take_turn(kind, database, None if kind == "paused" else "THIRD", range(12, 18))


def write(folder):
    folder.mkdir()
    for kind in KINDS:
        database = sqlite3.connect(":memory:", check_same_thread=False)
        take_turn(kind, database, "FIRST", range(2))
        take_turn(kind, database, "SECOND", range(2, 12))
        if kind == "paused":
            take_turn(kind, database, "THIRD", [], interrupt_before=[PAUSE])
        if kind.endswith("pruned"):
            update(kind, database, removals)
        (folder / f"{kind}.sql").write_text("\n".join(database.iterdump()) + "\n")
        bodies = [json.dumps(body) for body in go_on(kind, database)]
        (folder / f"{kind}.jsonl").write_text("\n".join(bodies) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
