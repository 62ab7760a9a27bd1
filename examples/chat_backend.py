"""A chat service for many tenants, on any number of workers. `make chat` starts it.

    curl -N localhost:8000/threads/demo -H 'Authorization: Bearer token-of-acme' \
        --json '{"text": "Tell me a story."}'

The reply is a stream of server-sent events. Close the connection to stop it. All that the workers
share is in two SQLite files: threads in one; budgets, upload records and locks in the other.
"""

import argparse
import asyncio
import json
import logging
import os
import time
from contextlib import aclosing, asynccontextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import sqlalchemy
import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.stores import ByteStore
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from pydantic import BaseModel

from langchain_deepseek_messages import ChatDeepSeekMessages, errors
from langchain_deepseek_messages.middleware import recommended_middleware
from langchain_deepseek_messages.spend import SpendStore, track_spend


@dataclass(frozen=True)
class Tenant:
    id: str
    monthly_budget: float  # in USD
    key: str = field(default=os.environ.get("DEEPSEEK_API_KEY", "scripted"), repr=False)


TENANTS = {"token-of-acme": Tenant("acme", 0.02), "token-of-globex": Tenant("globex", 5.00)}
TENANT: ContextVar[Tenant] = ContextVar("tenant")
TURN_SECONDS = 600
TABLES = ["uploads (key PRIMARY KEY, record)", "turns (thread_id PRIMARY KEY, began_at)"]
PRICES = {"input": 0.30, "cache_read": 0.006, "output": 1.20}  # for hosts other than DeepSeek
APOLOGIES = {
    "UNSUPPORTED_CONTENT": "That file cannot be read. Send an image, PDF, Office or text file.",
    "SPEND_LIMIT": "Your budget is used up.",
    "CONTENT_REFUSED": "Moderation refused this message.",
}

logger = logging.getLogger(__name__)
engine = sqlalchemy.create_engine("sqlite:///chat.db")
budgets = SpendStore(engine)
running = set()


# What the workers share


def execute(statement, **values):
    with engine.begin() as connection:
        result = connection.execute(sqlalchemy.text(statement), values)
        return result.scalar() if result.returns_rows else None


class UploadRecords(ByteStore):
    """Lets each worker use the files that the others have uploaded."""

    def mget(self, keys):
        return [execute("SELECT record FROM uploads WHERE key = :key", key=key) for key in keys]

    def mset(self, pairs):
        for key, record in pairs:
            execute("REPLACE INTO uploads VALUES (:key, :record)", key=key, record=record)

    def mdelete(self, keys):
        for key in keys:
            execute("DELETE FROM uploads WHERE key = :key", key=key)

    def yield_keys(self, *, prefix=None):
        raise NotImplementedError("The model never lists its records.")


def lock(thread_id):
    """Return True unless a turn is running. A killed worker's lock expires with its turn."""
    statement = """INSERT INTO turns VALUES (:id, :now) ON CONFLICT (thread_id)
        DO UPDATE SET began_at = :now WHERE turns.began_at < :now - :seconds RETURNING true"""
    return bool(execute(statement, id=thread_id, now=time.time(), seconds=TURN_SECONDS + 60))


def unlock(thread_id):
    execute("DELETE FROM turns WHERE thread_id = :id", id=thread_id)


# One turn


def build_agent(checkpointer, tools=(), **settings):
    model = ChatDeepSeekMessages(
        # These are asked on every call, so they hold for side calls such as summaries too.
        api_key=lambda: TENANT.get().key,
        user_id=lambda: TENANT.get().id,
        max_tokens=8000,  # each call reserves this much of its tenant's budget
        **settings,
    )
    return create_agent(
        model, tools, middleware=recommended_middleware(), checkpointer=checkpointer
    )


async def reply(agent, thread_id, content, send):
    """Run the agent, and call `send(kind, text)` for each thing that the user should see."""
    config, shown = {"configurable": {"thread_id": thread_id}}, []
    stream = agent.astream({"messages": [HumanMessage(content)]}, config, stream_mode="messages")
    try:
        async with asyncio.timeout(TURN_SECONDS), aclosing(stream):
            async for chunk, metadata in stream:
                # A tool may call a model too, and that reply is not for the user.
                if isinstance(chunk, AIMessage) and metadata["langgraph_node"] != "tools":
                    follow(chunk, shown, send)
                    show(chunk, send)
    except asyncio.CancelledError:
        await keep_unfinished(agent, config, shown)
        raise
    except Exception as error:
        await keep_unfinished(agent, config, shown)
        apology = APOLOGIES.get(error.code) if isinstance(error, errors.DeepSeekError) else None
        if apology is None:
            logger.exception("A turn of %s failed", TENANT.get().id)
        send("error", apology or "Something went wrong. Try again.")


def follow(chunk, shown, send):
    """Keep the current reply's chunks in `shown`, and take back a reply that never ended."""
    if shown and shown[0].id != chunk.id:  # a new reply begins
        if shown[-1].chunk_position != "last":
            send("retract", "This reply broke off, so it begins again.")
        shown.clear()
    if isinstance(chunk, AIMessageChunk):
        shown.append(chunk)


def show(chunk, send):
    if thought := chunk.additional_kwargs.get("reasoning_content"):
        send("reasoning", thought)
    if chunk.text:
        send("text", chunk.text)
    stop_reason = chunk.response_metadata.get("stop_reason")
    if stop_reason == "tool_use":  # which ends a reply: a later retraction leaves this one
        send("tool", "Using a tool.")
    if stop_reason == "refusal":
        send("retract", "Moderation refused this reply.")


async def keep_unfinished(agent, config, chunks):
    """Save the words that the user saw. Tool calls may be cut, so they are left out."""
    if not chunks:
        return
    partial = chunks[0] + chunks[1:]
    saved = (await agent.aget_state(config)).values["messages"]
    if all(message.id != partial.id for message in saved):  # or else it had ended already
        reasoning = {"reasoning_content": partial.additional_kwargs.get("reasoning_content", "")}
        kept = AIMessage(partial.text, additional_kwargs=reasoning, id=partial.id)
        await agent.aupdate_state(config, {"messages": [kept]}, as_node="model")


# The web service


@asynccontextmanager
async def lifespan(app):
    settings = {"attachments": {"store": UploadRecords()}}
    if "DEEPSEEK_MESSAGES_BASE_URL" in os.environ:
        settings["models"] = {"deepseek-flash": {"prices": PRICES}}
    async with AsyncSqliteSaver.from_conn_string("threads.db") as checkpointer:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # workers that start together take turns
            for table in TABLES:
                connection.exec_driver_sql(f"CREATE TABLE IF NOT EXISTS {table}")
            await checkpointer.setup()
        app.state.agent = build_agent(checkpointer, **settings)
        yield
        await asyncio.gather(*running, return_exceptions=True)


app = FastAPI(lifespan=lifespan)


class File(BaseModel):
    base64: str
    mime_type: str
    filename: str


class Turn(BaseModel):
    text: str
    files: list[File] = []


async def own_thread(
    thread: str, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
):
    """Put your own authentication here. Each tenant has thread names of its own."""
    if bearer.credentials not in TENANTS:
        raise HTTPException(401, "Unknown token.")
    TENANT.set(TENANTS[bearer.credentials])
    return json.dumps([TENANT.get().id, thread])


@app.get("/threads/{thread}")
async def history(thread_id: Annotated[str, Depends(own_thread)]):
    state = await app.state.agent.aget_state({"configurable": {"thread_id": thread_id}})
    return [{"role": each.type, "text": each.text} for each in state.values.get("messages", [])]


@app.post("/threads/{thread}")
async def chat(turn: Turn, thread_id: Annotated[str, Depends(own_thread)], request: Request):
    if not await asyncio.to_thread(lock, thread_id):
        raise HTTPException(409, "This thread is still answering. Wait for it, or stop it.")
    content = [turn.text, *({"type": "file", **file.model_dump()} for file in turn.files)]
    events = asyncio.Queue()

    def send(kind, text):
        events.put_nowait(f"event: {kind}\ndata: {json.dumps(text)}\n\n")

    async def run_turn():
        tenant, month = TENANT.get(), time.strftime("%Y-%m", time.gmtime())
        try:
            with track_spend(tenant.monthly_budget, store=budgets, name=f"{tenant.id}/{month}"):
                await reply(app.state.agent, thread_id, content, send)
        finally:
            await asyncio.to_thread(unlock, thread_id)
            events.put_nowait(None)

    async def stop_on_disconnect(task):
        await request.receive()  # the body has been read, so only the end can come
        task.cancel()

    async def stream():
        while event := await events.get():
            yield event

    start(stop_on_disconnect(start(run_turn())))
    return StreamingResponse(stream(), media_type="text/event-stream")


def start(work):
    """Run work in a task of its own, which can finish after its connection has closed."""
    running.add(task := asyncio.create_task(work))
    task.add_done_callback(running.discard)
    return task


def start_emulator():
    from langchain_deepseek_messages.testing import Emulator, Reply, Stall

    print("Using the emulator: its replies are scripted. Set LIVE=1 to use DeepSeek.", flush=True)
    story = Reply("Once upon a time, there was a shop that grew.", thinking="They want a story.")
    server = Emulator(lambda request: Stall(story, seconds=2, after=-5)).serve()
    os.environ["DEEPSEEK_MESSAGES_BASE_URL"] = server.base_url
    return server


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=8000)
    port, folder = parser.parse_args().port, str(Path(__file__).parent)
    with nullcontext() if os.environ.get("LIVE") == "1" else start_emulator():
        uvicorn.run(
            "chat_backend:app", app_dir=folder, port=port, workers=2, timeout_worker_healthcheck=60
        )
