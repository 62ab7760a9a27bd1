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

from .clients import PEERS, ours, ours_on_aiohttp, ours_whole, ours_whole_on_aiohttp
from .frames import sse_frames, whole_reply
from .loopback import END_OF_BODY, chunk, head, serve
from .measure import Cost, check, frozen_heap
from .workloads import read_astream

TOKENS, TOKENS_PER_SECOND = 400, 100
MODEL_SECONDS = TOKENS / TOKENS_PER_SECOND


def _floor(url):
    from .floor import Floor

    count = int(url.split("/")[-1])
    return Floor(kind="text", count=count, seconds=count / TOKENS_PER_SECOND)


CLIENTS = {
    "streamed": ours,
    "streamed, aiohttp": ours_on_aiohttp,
    "whole": ours_whole,
    "whole, aiohttp": ours_whole_on_aiohttp,
    **PEERS,
    "floor": _floor,
}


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
    clients: tuple[str, ...]
    """Those of ours for which it makes a difference."""


_STREAMED = ("streamed", "streamed, aiohttp")
PACED = [
    PacedWork(
        "ainvokes",
        "200 `ainvoke`s at once",
        _at_once(_ainvoke),
        200,
        ("whole", "whole, aiohttp", *_STREAMED),
    ),
    PacedWork("threads", "20 `invoke`s on threads", _on_threads, 20, ("whole", "streamed")),
    PacedWork("astreams", "20 `astream`s", _at_once(read_astream), 20, _STREAMED),
    PacedWork("crowd", "400 `astream`s", _at_once(read_astream), 400, _STREAMED),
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
    ainvokes = PACED[0]
    for name in ainvokes.clients:
        check(ainvokes.run(CLIENTS[name](f"{url}/5"), 1, runner), 5)  # imports
        model = CLIENTS[name](f"{url}/{TOKENS}")
        yield f"{ainvokes.label}, {name}", partial(ainvokes.run, model, ainvokes.count, runner)
    check([ours(f"{url}/5").invoke("Go.").text], 5)
    yield "A paced `invoke`, streamed", partial(ours(f"{url}/{TOKENS}").invoke, "Go.")


class PacedTrial:
    """One client at one piece of paced work."""

    def __init__(self, work, build, url, runner):
        check(work.run(build(f"{url}/5"), 1, runner), 5)  # imports
        self._run = partial(work.run, build(f"{url}/{TOKENS}"), work.count, runner)
        self._samples, self._walls = [], []

    def sample(self):
        with frozen_heap():
            cpu, wall = time.process_time(), time.monotonic()
            outputs = self._run()
            self._samples.append(time.process_time() - cpu)
            self._walls.append(time.monotonic() - wall)
        check(outputs, TOKENS)

    def cost(self):
        return Cost(self._samples)

    @property
    def slowdown(self):
        """The median wall time over the model's own."""
        return statistics.median(self._walls) / MODEL_SECONDS
