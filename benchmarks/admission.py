"""Batches against an account's concurrency limit: the losses, rejections and time.

The server is the benchmark's own, since the emulator's judge would take more CPU than the clients.
"""

import argparse
import asyncio
import multiprocessing
import random
import time
from collections import Counter

import httpx

from .clients import ours
from .frames import expected_text, sse_frames
from .loopback import END_OF_BODY, chunk, head, serve

REPLY_SECONDS = {5: 0.1, 50: 0.5, 500: 4.0}
TOO_MANY = (
    '{"error":{"message":"Too many requests. Your current concurrency is %d, which exceeds your '
    'concurrency limit of %d based on your remaining balance"}}'
)

_counts = Counter()
_frames = []


async def respond(path, body, writer):
    """Answer `/LIMIT/SECONDS/...`. `/counts` gives the number of rejections."""
    if path == "/counts":
        writer.write(head() + chunk(b"%d" % _counts["rejected"]) + END_OF_BODY)
        return
    limit, seconds = map(float, path.split("/")[1:3])
    if _counts["in flight"] >= limit:
        _counts["rejected"] += 1
        refusal = (TOO_MANY % (_counts["in flight"] + 1, limit)).encode()
        writer.write(head(429, "application/json") + chunk(refusal) + END_OF_BODY)
        return
    _frames[:] = _frames or sse_frames("text", 5, messages=True)
    _counts["in flight"] += 1
    writer.write(head() + chunk(_frames[0]))
    await asyncio.sleep(seconds * random.uniform(0.8, 1.2))
    _counts["in flight"] -= 1
    writer.write(chunk(b"".join(_frames[1:])) + END_OF_BODY)


def _work(url, calls, backend, start, results):
    model = ours(url, http_backend=backend)
    start.wait()
    replies = asyncio.run(model.abatch(["Go."] * calls, return_exceptions=True))
    results.put(sum(getattr(reply, "text", None) != expected_text(5) for reply in replies))


def run(calls, limit, processes, backend="httpx", seconds=None):
    """Return the calls lost, the rejections for each call, and the time over the ideal."""
    seconds = seconds or REPLY_SECONDS[limit]
    context = multiprocessing.get_context("spawn")
    start, results = context.Barrier(processes + 1), context.Queue()
    with serve(respond) as url:
        shares = [len(range(first, calls, processes)) for first in range(processes)]
        for share in shares:
            arguments = f"{url}/{limit}/{seconds}", share, backend, start, results
            context.Process(target=_work, args=arguments, daemon=True).start()
        start.wait()
        started = time.monotonic()
        lost = sum(results.get() for _ in shares)
        elapsed = time.monotonic() - started
        rejected = int(httpx.post(f"{url}/counts", content=b"?").text)
    return lost, rejected / calls, elapsed / (calls * seconds / limit)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.admission", description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument(
        "--limits", type=int, nargs="+", choices=REPLY_SECONDS, default=[5, 50, 500]
    )
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 3])
    parser.add_argument("--backend", default="httpx")
    options = parser.parse_args()
    print("| Limit | Reply takes | Processes | Lost | Rejected for each call | Time over ideal |")
    for limit in options.limits:
        for processes in options.processes:
            lost, rejected, ratio = run(options.calls, limit, processes, options.backend)
            cells = (
                limit,
                f"{REPLY_SECONDS[limit]} s",
                processes,
                lost,
                f"{rejected:.2f}",
                f"{ratio:.2f}",
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
