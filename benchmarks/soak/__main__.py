"""Runs the soak, and exits with an error at the first wrong ending or leak."""

import argparse
import asyncio
import faulthandler
import gc
import os
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from langchain_deepseek_messages import ChatDeepSeekMessages

from ..loopback import serve
from ..workloads import tool
from .calls import acall, call, require
from .plan import MAX_RETRIES, plan_for
from .server import respond

MAX_SECONDS = 600
BACKENDS = ("aiohttp", "httpx")
# Above what Python's own caches gain, and below what leaking one request for each call would.
MAX_GROWTH_PER_CALL = 1024


async def run_wave(model, plans):
    """Half of the calls each get a thread, and the rest share this event loop."""
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(len(plans)) as threads:
        return await asyncio.gather(
            *(loop.run_in_executor(threads, call, model, plan) for plan in plans[::2]),
            *(acall(model, plan) for plan in plans[1::2]),
        )


def resources():
    return {
        "descriptors": len(os.listdir("/dev/fd")),
        "tasks": len(asyncio.all_tasks()),
        "threads": threading.active_count(),
    }


async def require_no_leak(before):
    """Closing a socket or a generator takes a few turns of the loop."""
    deadline = time.monotonic() + 5
    while resources() != before and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    require(resources() == before, f"{before} became {resources()}")


async def soak(url, seed, calls, at_once):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    await asyncio.to_thread(int)  # starts that one thread, so that it is counted from the outset
    model = ChatDeepSeekMessages(
        base_url=f"{url}/{seed}/{at_once}", api_key="soak", max_retries=MAX_RETRIES, timeout=120
    )
    before, endings, memory = resources(), Counter(), []
    tracemalloc.start()
    for first in range(0, calls, at_once):
        plans = [plan_for(seed, number) for number in range(first, first + at_once)]
        # A wave is held until all of it has come, so it must not inherit a learned limit.
        backend = BACKENDS[first // at_once % len(BACKENDS)]
        bound = model.bind_tools([tool("write")], api_key=f"wave-{first}", http_backend=backend)
        endings.update(await run_wave(bound, plans))
        await model.aclose()
        await require_no_leak(before)
        gc.collect()
        memory.append(tracemalloc.get_traced_memory()[0])
    return endings, memory


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--at-once", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.at_once < 1 or options.calls < 2 * options.at_once:
        parser.error("--calls must be at least twice --at-once, to compare memory between waves")
    faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
    with serve(respond) as url:
        endings, memory = asyncio.run(soak(url, options.seed, options.calls, options.at_once))
    print("Endings:", ", ".join(f"{count} {name}" for name, count in endings.most_common()))
    print("Memory after each wave, in KiB:", *(size >> 10 for size in memory))
    allowed = MAX_GROWTH_PER_CALL * (endings.total() - options.at_once)
    require(memory[-1] - memory[0] <= allowed, "Memory grew.")
    print(f"{endings.total()} calls ended rightly, and no socket, task or thread was left.")


if __name__ == "__main__":
    main()
