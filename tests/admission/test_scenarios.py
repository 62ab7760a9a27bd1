"""Where features meet: each scenario at full size, with the time or the losses that it may cost."""

import random
from itertools import pairwise
from statistics import median

import pytest

from tests.admission.simulation.callers import Callers
from tests.admission.simulation.plan import Budget, Job, Outage, Plan, Tenant
from tests.admission.simulation.server import Server

pytestmark = [
    pytest.mark.usefixtures("clock"),
    pytest.mark.filterwarnings("ignore:Calls are waiting for the budget"),
]


@pytest.fixture
def measured(record_property):
    """Put a figure in the report of `--junitxml`, and return it."""

    def record(figure):
        record_property("figure", round(figure, 3))
        return figure

    return record


async def run(jobs, **conditions):
    random.seed(0)
    plan = Plan(jobs, **conditions)
    with Callers(plan, Server(plan)) as callers:
        await callers.run(jobs)
    return jobs


def batch(count, tenant, **fields):
    return [Job(tenant, **fields) for _ in range(count)]


def lost(jobs):
    return sum(job.outcome != "answered" for job in jobs)


def time_to_fall_back(jobs):
    assert {job.outcome for job in jobs} == {"fell back"}
    return max(job.took for job in jobs)


async def test_one_retry_after_does_not_slow_the_rest_of_an_outage(measured):
    tenant = Tenant()
    jobs = [Job(tenant, starts_at=second, has_fallback=True) for second in range(60)]
    await run(jobs, outage=Outage(retry_after=2))
    assert time_to_fall_back(jobs) < 4
    assert measured(median(job.took for job in jobs)) <= 2.5


@pytest.mark.parametrize(
    ("count", "tenant", "max_retries", "seconds"),
    [
        (40, Tenant(budget=Budget(0.5)), 2, 14),
        (40, Tenant(budget=Budget(0.5)), 0, 1.6),
        (40, Tenant(cap=5), 2, 67),
        (40, Tenant(cap=5), 0, 1.6),
        (200, Tenant(warm_prefix=True), 2, 4),
    ],
    ids=["budget", "budget, no retries", "cap", "cap, no retries", "warm_prefix"],
)
async def test_calls_to_a_dead_host_reach_their_fallback(
    count, tenant, max_retries, seconds, measured
):
    jobs = batch(count, tenant, has_fallback=True)
    await run(jobs, outage=Outage(status=None), max_retries=max_retries)
    assert measured(time_to_fall_back(jobs)) <= seconds


async def test_an_outage_costs_a_fan_out_only_its_leader(measured):
    jobs = await run(batch(200, Tenant(cap=10, warm_prefix=True)), outage=Outage(ends_at=60))
    assert measured(lost(jobs)) <= 1


@pytest.mark.parametrize("reply_mode", ["stream", "whole"])
@pytest.mark.parametrize("limit", [{"budget": Budget(0.1)}, {"cap": 1}], ids=["budget", "cap"])
async def test_one_stalled_attempt_fails_no_other_call(limit, reply_mode, measured):
    tenant = Tenant(reply_mode=reply_mode, **limit)
    jobs = [Job(tenant, fault="stall", seconds=5), *batch(49, tenant, seconds=5)]
    assert measured(lost(await run(jobs))) == 0


async def test_calls_that_wait_in_their_own_budget_hold_nothing_of_a_shared_one(measured):
    shared = Budget(5)
    waiting = batch(200, Tenant(budget=Budget(0.1, shared)), seconds=20)
    other = Tenant(budget=Budget(2, shared))
    jobs = [Job(other, starts_at=1 + 10 * number, seconds=20) for number in range(20)]
    await run(waiting + jobs)
    assert measured(max(job.took for job in jobs)) < 20.1


async def test_a_leader_is_never_one_that_waits_for_its_own_budget():
    poor = Tenant(budget=Budget(0.1), warm_prefix=True)
    hog = Job(Tenant(budget=poor.budget), seconds=250)
    jobs = batch(10, Tenant(warm_prefix=True), starts_at=2)
    await run([hog, *batch(2, poor, starts_at=1), *jobs])
    assert max(job.took for job in jobs) < 8


async def test_inputs_that_always_fail_delay_others_by_one_hold_at_most(measured):
    tenant = Tenant(cap=10)
    jobs = [Job(tenant, starts_at=1 + 10 * number, seconds=20) for number in range(30)]
    await run(batch(40, tenant, fault="500") + jobs)
    assert lost(jobs) == 0
    assert measured(median(job.took for job in jobs)) < 20.1
    assert measured(max(job.took for job in jobs)) <= 80.1


@pytest.mark.parametrize(("seconds", "max_retries"), [(5, 2), (50, 2), (200, 10)])
async def test_a_queue_outlasts_an_outage(seconds, max_retries, measured):
    jobs = batch(500, Tenant(cap=20))
    await run(jobs, outage=Outage(2, 2 + seconds), max_retries=max_retries)
    assert measured(lost(jobs)) == 0


async def test_a_longer_outage_ends_the_queue_and_names_the_setting(measured):
    jobs = await run(batch(500, Tenant(cap=20)), outage=Outage(2, 202))
    assert measured(lost(jobs)) == 460
    assert all("set outage_timeout" in str(job.outcome) for job in jobs[40:])


@pytest.mark.parametrize(("max_tokens", "seconds"), [(None, 374), (1000, 20)])
async def test_max_tokens_sets_the_width_of_a_budgeted_batch(max_tokens, seconds, measured):
    jobs = await run(batch(400, Tenant(budget=Budget(0.5), max_tokens=max_tokens), seconds=10))
    assert lost(jobs) == 0
    assert measured(median(job.took for job in jobs)) <= seconds


async def test_short_replies_say_nothing_of_the_long_ones_that_follow(measured):
    tenant = Tenant(budget=Budget(0.05))
    jobs = batch(300, tenant, output_tokens=2) + batch(300, tenant, output_tokens=2000)
    await run(jobs)
    spent = sum(attempt.cost for job in jobs for attempt in job.attempts)
    assert 0.05 <= measured(spent) < 0.05 + 0.0025


@pytest.mark.parametrize(
    "budget", [None, Budget(100)], ids=["threads' contexts", "copied contexts"]
)
async def test_streams_served_from_a_thread_pool_keep_to_the_cap(budget):
    jobs = batch(6, Tenant(cap=1, budget=budget), style="pooled stream", reader_pause=1)
    for number, job in enumerate(jobs):
        job.starts_at = 0.1 * number
    await run(jobs, threads=6)
    attempts = sorted((job.attempts[0] for job in jobs), key=lambda attempt: attempt.sent_at)
    assert all(one.closed_at <= other.sent_at for one, other in pairwise(attempts))


async def test_retry_after_holds_whatever_cap_a_caller_has():
    others = [Job(Tenant(cap=cap), starts_at=1) for cap in (None, 1, 5)]
    other_account = Job(Tenant(key="b"), starts_at=1)
    await run([Job(Tenant(cap=3)), *others, other_account], outage=Outage(0, 0.5, retry_after=30))
    assert [round(job.attempts[0].sent_at) for job in (*others, other_account)] == [30, 30, 30, 1]
