"""As many calls at once as DeepSeek allows, in a new process on one core. It needs Linux."""

import asyncio
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from .measure import check
from .paced import CLIENTS, MODEL_SECONDS, PACED, TOKENS

CALLS = 2500


def measure(url, rounds):
    """Return each client's median wall time over the model's, CPU a call, and resident peak."""
    samples = {name: [] for name in CLIENTS}
    for _ in range(rounds):
        for name in CLIENTS:
            command = [sys.executable, "-m", __name__, name, url]
            printed = subprocess.check_output(command, cwd=Path(__file__).parents[1])
            samples[name].append(json.loads(printed))
    return {name: map(statistics.median, zip(*samples[name], strict=True)) for name in CLIENTS}


def allow_many_files():
    """Call this before the server starts, which inherits the limit as the clients do."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _run(name, url):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ainvokes = PACED[0].run
    with asyncio.Runner() as runner:
        check(ainvokes(CLIENTS[name](f"{url}/5"), 1, runner), 5)  # imports
        model = CLIENTS[name](f"{url}/{TOKENS}")
        cpu, wall = time.process_time(), time.monotonic()
        outputs = ainvokes(model, CALLS, runner)
        cpu, wall = time.process_time() - cpu, time.monotonic() - wall
    check(outputs, TOKENS)
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    print(json.dumps([wall / MODEL_SECONDS, cpu / CALLS, peak]))


if __name__ == "__main__":
    _run(*sys.argv[1:])
