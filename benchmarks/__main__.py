"""Runs the benchmark, and prints its tables as Markdown."""

import argparse
import asyncio
import cProfile
import os
import platform
import pstats
from functools import partial

from langchain_deepseek_messages.middleware import PromptCacheMiddleware

from . import cache, paced, shares, thousands
from .clients import CLIENTS, PEERS, ours
from .frames import replay
from .loopback import serve
from .measure import ColdStart, Trial, frozen_heap, interleave, paired_ratio
from .workloads import WORKLOADS


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare(label, costs):
    cells = [f"{c.seconds * 1e3:,.1f} ms, {c.peak_bytes / 2**20:.2f} MiB" for c in costs.values()]
    row(label, *cells, paired_ratio(costs["ours"], [costs[peer] for peer in PEERS]))


def cpu(workloads, url, runner, rounds):
    header("Work", *CLIENTS, "Ours / faster peer")
    for workload in workloads:
        trials = {name: Trial(workload, build, url, runner) for name, build in CLIENTS.items()}
        compare(workload.label, interleave(trials, rounds))


def at_a_models_pace(works, runner, rounds):
    header("Work", "Client", "CPU a call", "Wall time / the model's", "CPU / faster peer's")
    for tls in False, True:
        with paced.paced_server(tls=tls) as url:
            for work in works:
                compare_paced(work, url, runner, rounds)


def compare_paced(work, url, runner, rounds):
    names = [*work.clients, *PEERS]
    trials = {name: paced.PacedTrial(work, paced.CLIENTS[name], url, runner) for name in names}
    # The peers take most of a minute over the largest, so it is run once.
    costs = interleave(trials, rounds if work.count <= 200 else 1)
    label = work.label + (", TLS" if url.startswith("https") else "")
    for name, cost in costs.items():
        ratio = "" if name in PEERS else paired_ratio(cost, [costs[peer] for peer in PEERS])
        per_call = f"{cost.seconds / work.count * 1e3:.1f} ms"
        row(label, name, per_call, f"{trials[name].slowdown:.2f}", ratio)


def thousands_at_once(rounds):
    header("2,500 `ainvoke`s on one core", "Wall time / the model's", "CPU a call", "Peak memory")
    thousands.allow_many_files()
    with paced.paced_server(tls=False) as url:
        for name, (slowdown, seconds, peak) in thousands.measure(url, rounds).items():
            row(name, f"{slowdown:.2f}", f"{seconds * 1e3:.2f} ms", f"{peak / 2**20:.0f} MiB")


def cold_start(url, rounds):
    trials = {name: ColdStart(name, url) for name in CLIENTS}
    compare("Import, construct, first call", interleave(trials, rounds))


def growth(workloads, url, runner, rounds):
    header("At ten times the size", "Our CPU", "Our memory", "The floor's CPU")
    for workload in workloads:
        trials = {
            (name, scale): Trial(workload, CLIENTS[name], url, runner, scale)
            for name in ("ours", "floor")
            for scale in (1, 10)
        }
        small, large, small_floor, large_floor = interleave(trials, rounds).values()
        factors = (
            large.seconds / small.seconds,
            large.peak_bytes / small.peak_bytes,
            large_floor.seconds / small_floor.seconds,
        )
        row(workload.label, *(f"{factor:.1f}x" for factor in factors))


def prompt_cache():
    header("A 30-turn agent", "Uncached share of input", "Prompts that rewrite the one before")
    for label, middleware in {
        "No middleware": [],
        "`PromptCacheMiddleware()`": [PromptCacheMiddleware()],
        "With `keep_old_prompts=True`": [PromptCacheMiddleware(keep_old_prompts=True)],
    }.items():
        requests = cache.run_agent(middleware)
        rewritten = f"{cache.rewritten_prompts(requests)} of {len(requests) - 1}"
        row(label, f"{cache.uncached_share(requests):.1%}", rewritten)


def profile(workload, url, runner):
    work = Trial(workload, ours, url, runner).work
    with frozen_heap(), cProfile.Profile() as profiler:
        repeat(work, 10 * workload.repeats)
    pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(70)


def repeat(work, times):
    for _ in range(times):
        work()


def where_cpu_goes(workloads, url, runner):
    def show(label, work):
        with frozen_heap():
            row(label, *(f"{share:.0%}" for share in shares.shares(work).values()))

    header("Share of CPU", *shares.COLUMNS)
    with paced.paced_server(tls=False) as paced_url:
        for label, work in paced.works_to_profile(paced_url, runner):
            show(label, work)
    for workload in workloads:
        work = Trial(workload, ours, url, runner).work
        show(workload.label, partial(repeat, work, workload.repeats))


def main():
    by_name = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=25, help="timings of each client")
    parser.add_argument("--only", nargs="+", choices=by_name, help="compare just these workloads")
    parser.add_argument("--profile", choices=by_name, help="profile our client at one workload")
    paced_by_name = {work.name: work for work in paced.PACED}
    parser.add_argument("--paced", nargs="+", choices=paced_by_name, help="just these paced rows")
    parser.add_argument("--thousands", action="store_true", help="just the 2,500 calls at once")
    parser.add_argument("--shares", action="store_true", help="show which packages use our CPU")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    with serve(replay) as url, asyncio.Runner() as runner:
        paced_rounds = max(1, options.rounds // 5)
        if options.paced:
            works = [paced_by_name[name] for name in options.paced]
            at_a_models_pace(works, runner, paced_rounds)
        elif options.thousands:
            thousands_at_once(paced_rounds)
        elif options.shares:
            names = "invoke", "long-invoke", "long-whole"
            where_cpu_goes([by_name[name] for name in names], url, runner)
        elif options.profile:
            profile(by_name[options.profile], url, runner)
        elif options.only:
            cpu([by_name[name] for name in options.only], url, runner, options.rounds)
        else:
            at_a_models_pace(paced.PACED, runner, paced_rounds)
            thousands_at_once(paced_rounds)
            cpu(WORKLOADS, url, runner, options.rounds)
            cold_start(url, options.rounds)
            growth(WORKLOADS, url, runner, max(1, options.rounds // 5))
            prompt_cache()


if __name__ == "__main__":
    main()
