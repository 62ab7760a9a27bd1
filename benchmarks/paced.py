"""Client CPU when tokens come at a model's pace, so that each one can cost a wake-up."""

import asyncio
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from .clients import PEERS, ours, ours_on_aiohttp
from .frames import sse_frames, whole_reply
from .loopback import END_OF_BODY, chunk, head, serve
from .measure import check, frozen_heap
from .workloads import read_astream

TOKENS, TOKENS_PER_SECOND = 400, 100
MODEL_SECONDS = TOKENS / TOKENS_PER_SECOND
CLIENTS = {"ours": ours, "ours on aiohttp": ours_on_aiohttp, **PEERS}


@cache
def _frames(count, *, messages):
    return [chunk(frame) for frame in sse_frames("text", count, messages=messages)]


class _Ticker:
    """Writes each open stream's next frame on one timer, so that the server keeps up."""

    def __init__(self):
        self._streams = []

    async def play(self, frames, writer):
        done = asyncio.Event()
        self._streams.append((iter(frames), writer, done))
        if len(self._streams) == 1:
            self._task = asyncio.create_task(self._run())
        await done.wait()

    async def _run(self):
        due = time.monotonic()
        while self._streams:
            due += 1 / TOKENS_PER_SECOND
            await asyncio.sleep(due - time.monotonic())
            for frames, writer, done in self._streams:
                frame = next(frames, None)
                writer.write(frame) if frame else done.set()
            self._streams = [stream for stream in self._streams if not stream[2].is_set()]


_ticker = _Ticker()
_whole_reply = cache(whole_reply)


async def respond(path, body, writer):
    """Answer `/COUNT/...` with that many tokens, in the protocol that the path names."""
    count, messages = int(path.split("/")[1]), path.endswith("messages")
    if re.search(rb'"stream": ?true', body):
        first, *rest = _frames(count, messages=messages)
        writer.write(head() + first)
        await _ticker.play([*rest[: count - 1], b"".join(rest[count - 1 :]) + END_OF_BODY], writer)
    else:
        await asyncio.sleep(count / TOKENS_PER_SECOND)
        reply = _whole_reply("text", count, messages=messages)
        writer.write(head(content_type="application/json") + chunk(reply) + END_OF_BODY)


async def _ainvoke(model):
    return (await model.ainvoke("Go.")).text


def _at_once(call):
    async def gather(model, count):
        return await asyncio.gather(*(call(model) for _ in range(count)))

    return lambda model, count, runner: runner.run(gather(model, count))


def _on_threads(model, count, runner):
    with ThreadPoolExecutor(count) as threads:
        return [reply.text for reply in threads.map(model.invoke, ["Go."] * count)]


@dataclass(frozen=True)
class PacedWork:
    name: str
    label: str
    run: Callable
    count: int


PACED = [
    PacedWork("ainvokes", "200 `ainvoke`s at once", _at_once(_ainvoke), 200),
    PacedWork("threads", "20 `invoke`s on threads", _on_threads, 20),
    PacedWork("astreams", "20 `astream`s", _at_once(read_astream), 20),
    PacedWork("crowd", "400 `astream`s", _at_once(read_astream), 400),
]


@contextmanager
def paced_server(*, tls):
    if not tls:
        with serve(respond) as url:
            yield url
        return
    import trustme

    with tempfile.TemporaryDirectory() as folder:
        authority, certificate = trustme.CA(), Path(folder, "server.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
        authority.cert_pem.write_to_path(Path(folder, "ca.pem"))
        os.environ["SSL_CERT_FILE"] = str(Path(folder, "ca.pem"))
        try:
            with serve(respond, certificate) as url:
                yield url
        finally:
            del os.environ["SSL_CERT_FILE"]


def works_to_profile(url, runner):
    """Yield the rows that we lose. A profile sees one thread, so one `invoke` stands for twenty."""
    models = {name: CLIENTS[name](f"{url}/{TOKENS}") for name in ("ours", "ours on aiohttp")}
    for name in models:
        check(PACED[0].run(CLIENTS[name](f"{url}/5"), 1, runner), 5)  # imports
    ainvokes, _, _, crowd = PACED
    for work, name in (ainvokes, "ours"), (ainvokes, "ours on aiohttp"), (crowd, "ours on aiohttp"):
        yield f"{work.label}, {name}", partial(work.run, models[name], work.count, runner)
    check([ours(f"{url}/5").invoke("Go.").text], 5)
    yield "A paced `invoke`", partial(models["ours"].invoke, "Go.")


def measure(work, build, url, runner, rounds):
    """Return the median CPU in microseconds a token, and wall time over the model's own."""
    check(work.run(build(f"{url}/5"), 1, runner), 5)  # imports
    model, samples = build(f"{url}/{TOKENS}"), []
    for _ in range(rounds):
        with frozen_heap():
            cpu, wall = time.process_time(), time.monotonic()
            outputs = work.run(model, work.count, runner)
            samples.append((time.process_time() - cpu, time.monotonic() - wall))
        check(outputs, TOKENS)
    cpu, wall = map(statistics.median, zip(*samples, strict=True))
    return cpu / (work.count * TOKENS) * 1e6, wall / MODEL_SECONDS
