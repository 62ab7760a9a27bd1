"""Client CPU time and peak memory, for one workload or one cold start."""

import gc
import json
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .clients import ours
from .frames import expected_text

COLD_START = """
import json, re, sys, time
from benchmarks.clients import CLIENTS
text = CLIENTS[sys.argv[1]](sys.argv[2]).invoke("Go.").text
seconds = time.process_time()
status = open("/proc/self/status").read() if sys.platform == "linux" else "VmHWM: 0"
peak = re.search(r"VmHWM:\\s*(\\d+)", status)[1]
print(json.dumps([text, seconds, int(peak) * 1024]))
"""


@dataclass(frozen=True)
class Cost:
    samples: list[float]
    """The CPU seconds of each round."""
    peak_bytes: int = 0

    @property
    def seconds(self):
        return statistics.median(self.samples)


def paired_ratio(own, peers):
    """Return the median and the quartiles of our CPU over the faster peer's in the same round."""
    faster = min(peers, key=lambda cost: cost.seconds)
    ratios = [one / other for one, other in zip(own.samples, faster.samples, strict=True)]
    if len(ratios) == 1:
        return f"{ratios[0]:.2f}"
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.2f} ({low:.2f} to {high:.2f})"


@contextmanager
def frozen_heap():
    """Or a full collection of old objects is billed to whatever work it interrupts."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


class Trial:
    """One client at one workload."""

    def __init__(self, workload, build_client, url, runner, scale=1):
        size = workload.size * scale
        self._tokens = workload.tokens or size
        self._repeats = workload.repeats
        settings = workload.settings if build_client is ours else {}
        model = build_client(f"{url}/{workload.kind}/{self._tokens}", **settings)
        self.work = workload.prepare(model, runner, size)
        self._samples = []
        check(self.work(), self._tokens)  # also warms up imports and connections

    def sample(self):
        with frozen_heap():
            started = time.process_time()
            outputs = [output for _ in range(self._repeats) for output in self.work()]
            self._samples.append((time.process_time() - started) / self._repeats)
        check(outputs, self._tokens)

    def cost(self):
        """Memory is traced in a run of its own, since tracing slows everything down."""
        gc.collect()
        tracemalloc.start()
        self.work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return Cost(self._samples, peak)


class ColdStart:
    """Import, construct and first call, in a new interpreter. Memory is its resident peak."""

    def __init__(self, client_name, url):
        self._command = [sys.executable, "-c", COLD_START, client_name, f"{url}/text/30"]
        self._samples = []
        self._start()  # writes the bytecode, so that no timing includes the compiler

    def sample(self):
        text, seconds, self._peak = json.loads(self._start())
        check([text], 30)
        self._samples.append(seconds)

    def _start(self):
        root, env = Path(__file__).parents[1], os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        return subprocess.check_output(self._command, cwd=root, env=env, timeout=120)

    def cost(self):
        return Cost(self._samples, self._peak)


def check(outputs, tokens):
    if not outputs or set(outputs) != {expected_text(tokens)}:
        raise AssertionError(f"A client gave the wrong output: {str(outputs)[:200]}")


def interleave(trials, rounds):
    """Take turns, so that a change in the machine's speed hits every client alike."""
    order = list(trials.values())
    for _ in range(rounds):
        order.reverse()  # or one would always find the caches as another had left them
        for trial in order:
            trial.sample()
    return {name: trial.cost() for name, trial in trials.items()}
