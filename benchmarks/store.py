"""What a `SpendStore` adds to a call: statements and time, alone and with 500 calls waiting."""

import asyncio
import os
import tempfile
import time
import uuid
from contextlib import contextmanager

import httpx
import sqlalchemy

from langchain_deepseek_messages import ChatDeepSeekMessages
from langchain_deepseek_messages.spend import SpendStore, track_spend

from .frames import whole_reply

CALLS = 500
IDLE_SECONDS = 5
REPLY = whole_reply("text", 5, messages=True)


def model(reply_seconds=0):
    async def answer(request):
        await asyncio.sleep(reply_seconds)
        return httpx.Response(200, content=REPLY)

    client = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    return ChatDeepSeekMessages(api_key="key", max_tokens=65_536, http_async_client=client)


async def one_by_one():
    quick = model()
    for _ in range(CALLS):
        await quick.ainvoke("Go.")


async def all_at_once():
    await model().abatch(["Go."] * CALLS)


def seconds_per_call(work, **budget):
    with track_spend(0.1, **budget):  # which has room for one call at a time
        began = time.perf_counter()
        asyncio.run(work())
        return (time.perf_counter() - began) / CALLS


async def statements_per_second_of_waiting(statements):
    batch = asyncio.ensure_future(model(reply_seconds=600).abatch(["Go."] * CALLS))
    await asyncio.sleep(3)
    statements.clear()
    await asyncio.sleep(IDLE_SECONDS)
    batch.cancel()
    return len(statements) / IDLE_SECONDS


@contextmanager
def urls():
    with tempfile.TemporaryDirectory() as folder:
        found = {"SQLite": f"sqlite:///{folder}/spend.db"}
        if server := os.environ.get("POSTGRES_URL"):
            found["PostgreSQL"] = sqlalchemy.make_url(server).set(drivername="postgresql+psycopg")
        yield found


def measure(database, url):
    engine, statements = sqlalchemy.create_engine(url), []
    sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *_: statements.append(None))
    transactions = []
    sqlalchemy.event.listen(engine, "begin", lambda _: transactions.append(None))
    store = SpendStore(engine)
    store.total("")
    for title, work in ("Alone", one_by_one), (f"{CALLS} at once", all_at_once):
        local = seconds_per_call(work)
        statements.clear()
        transactions.clear()
        added = seconds_per_call(work, store=store, name=uuid.uuid4().hex) - local
        counts = f"{len(statements) / CALLS:.1f} | {len(statements) / len(transactions):.2f}"
        print(f"| {database} | {title} | {counts} | {added * 1000:.1f} ms |")
    with track_spend(0.1, store=store, name="waiting"):
        rate = asyncio.run(statements_per_second_of_waiting(statements))
    print(f"{database}: {rate:.1f} statements a second while {CALLS} calls wait")
    store.total("waiting")


def main():
    seconds_per_call(one_by_one)  # so that the first row pays for no import
    print(
        "| Database | Calls | Statements a call | Statements a transaction | Time added to a call |"
    )
    with urls() as found:
        for database, url in found.items():
            measure(database, url)


if __name__ == "__main__":
    main()
