"""Runs a plan, and holds what the server and the callers saw against the rules of admission."""

import asyncio
from collections import Counter
from dataclasses import replace

from langchain_deepseek_messages.errors import SpendLimitError
from tests.admission.simulation.callers import Callers
from tests.admission.simulation.plan import Job
from tests.admission.simulation.server import Server

HOLD_SECONDS_PER_RETRY = 30
LONGEST_PAUSE = 8.5
CACHE_BUILD_SECONDS = 5
UNREAD_SECONDS = 2
GRACE_SAMPLES = 3  # a learned limit rests a slot for a second


class Simulation:
    def __init__(self, plan):
        self.plan = plan
        self.breaches = []
        """Pairs of a rule that was broken, and the details."""
        self._server = Server(plan, self._check_request)
        self._idle_samples = Counter()
        self._lacked_money_at = {}

    async def run(self):
        with Callers(self.plan, self._server) as callers:
            watcher = asyncio.create_task(self._watch())
            await callers.run(self.plan.jobs)
            assert watcher.cancel(), watcher.exception()
            for budget, spend in callers.spends.items():
                self._check_spend(budget, spend)
            for job in self.plan.calls:
                self._check_ending(job)
            await self._check_nothing_is_held(callers)
        return self.breaches

    def _breach(self, rule, job, detail=""):
        number = self._server.calls.index(job)
        self.breaches.append((rule, f"call {number}, at {self._server.now():.1f} s {detail}"))

    # As each request arrives

    def _check_request(self, job):
        tenant = job.tenant
        if self._server.now() < self._server.not_before.get(tenant.key, 0) - 1e-3:
            self._breach("sent before Retry-After", job)
        holders = [each.job for each in self._server.open if _same_queue(each.job, job)]
        if tenant.cap and len(holders) >= tenant.cap and not all(map(self._is_stuck, holders)):
            self._breach("cap passed", job)

    def _is_stuck(self, stream):
        unread = stream.longest_unread
        if stream.unread_since is not None:
            unread = max(unread, self._server.now() - stream.unread_since)
        return unread >= UNREAD_SECONDS or bool(stream.nested and stream.nested.is_running)

    # Every second

    async def _watch(self):
        """See that each call which is not at the server has a reason to wait."""
        while True:
            await asyncio.sleep(1)
            running = [job for job in self.plan.calls if job.is_running]
            excused = {job for job in running if self._is_busy(job)}
            while more := {j for j in running if j not in excused and self._may_wait(j, excused)}:
                excused |= more
            for job in running:
                if self._may_wait_for_money(job, excused - {job}):
                    self._lacked_money_at[job] = self._server.now()
                self._idle_samples[job] = 0 if job in excused else self._idle_samples[job] + 1
                if self._idle_samples[job] == GRACE_SAMPLES:
                    self._breach("waited for no reason", job)

    def _is_busy(self, job):
        now = self._server.now()
        if job.unread_since is not None or now < self._server.not_before.get(job.tenant.key, 0):
            return True
        closed_at = job.attempts[-1].closed_at if job.attempts else -LONGEST_PAUSE
        return closed_at is None or now - closed_at < LONGEST_PAUSE

    def _may_wait(self, job, ahead):
        """Return True if the calls ahead may hold the money, the lead or the slot that it needs."""
        reasons = self._may_wait_for_money, self._may_follow, self._may_lack_slot
        return any(reason(job, ahead) for reason in reasons)

    def _may_wait_for_money(self, job, ahead):
        return any(self._may_lack_money(job, budget, ahead) for budget in job.tenant.budgets)

    def _may_lack_money(self, job, budget, ahead):
        reserved = self._most_reserved(budget, ahead)
        return reserved and reserved + job.most_cost > budget.limit - self._bill(budget)

    def _most_reserved(self, budget, ahead):
        """A call that is still waiting in an inner budget has nothing in this one."""
        inside = [job for job in ahead if budget in job.tenant.budgets]
        total = 0
        for inner in {job.tenant.budget for job in inside}:
            jobs = [job for job in inside if job.tenant.budget is inner]
            sent = sum(job.most_cost for job in jobs if job.attempts)
            most = max(inner.limit, sent, *(job.most_cost for job in jobs))
            total += min(most, sum(job.most_cost for job in jobs))
        return total

    def _may_follow(self, job, ahead):
        if not job.tenant.warm_prefix or job.attempts:
            return False
        now = self._server.now()
        following_since = self._lacked_money_at.get(job, job.began_at)  # money comes first
        return now - following_since < self.plan.timeout + CACHE_BUILD_SECONDS and any(
            (other in ahead and (other.attempts or self._may_lack_slot(other, ahead)))
            or (other.ended_at and now - other.ended_at < CACHE_BUILD_SECONDS)
            for other in self.plan.calls
            if other.tenant.warm_prefix and other.tenant.key == job.tenant.key
        )

    def _may_lack_slot(self, job, ahead):
        others = [other for other in ahead if _same_queue(other, job) and other.attempts]
        has_learned = any(
            attempt.status == 429
            for other in self.plan.calls
            if _same_queue(other, job)
            for attempt in other.attempts
        )
        limit = job.tenant.cap or (1 if has_learned else None)
        return limit is not None and len(others) >= limit

    # Afterwards

    def _bill(self, budget):
        return sum(attempt.cost for job in self._calls_in(budget) for attempt in job.attempts)

    def _calls_in(self, budget):
        return [job for job in self._server.calls if budget in job.tenant.budgets]

    def _check_spend(self, budget, spend):
        jobs = self._calls_in(budget)
        costs = [attempt.cost for job in jobs for attempt in job.attempts]
        # Ending a deadlock passes the limit, so streams that were stuck can cost more still.
        stuck = [job for job in jobs if job.nested or job.longest_unread >= UNREAD_SECONDS]
        allowed = max(costs, default=0) + sum(a.cost for job in stuck for a in job.attempts)
        if sum(costs) > budget.limit + allowed:
            self._breach("limit passed", jobs[0], f"{sum(costs):.3f} of {budget.limit}")
        if abs(spend.total - sum(costs)) > 1e-9:
            self._breach("total differs from the bill", jobs[0], f"{spend.total}, {sum(costs)}")

    def _check_ending(self, job):
        if job.outcome in (None, "answered", "cancelled"):
            return
        is_spent = any(self._bill(budget) >= budget.limit - 1e-9 for budget in job.tenant.budgets)
        is_sound = not (job.fault or self.plan.outage or is_spent)
        if is_sound or (isinstance(job.outcome, SpendLimitError) and not is_spent):
            self._breach("sound call lost", job, repr(job.outcome))
        failures = [attempt for attempt in job.attempts if attempt.status != 429]
        if outages := _outages(job):
            hold_ends_at = outages[0].closed_at + self._longest_hold(job)
            failures = [attempt for attempt in failures if attempt.sent_at > hold_ends_at - 0.04]
            is_early = job.ended_at < self._held_until(job)
            if is_early and outages[-1] is job.attempts[-1] and not is_spent:
                self._breach("gave up on an outage early", job, repr(job.outcome))
        if len(failures) > self.plan.max_retries + 1:
            self._breach("reached its fallback late", job, f"after {len(job.attempts)} attempts")

    def _longest_hold(self, job):
        if self.plan.outage_timeout is not None:
            return self.plan.outage_timeout
        may_hold = "batch" in job.style or job.tenant.cap or self.plan.server_limit
        return HOLD_SECONDS_PER_RETRY * self.plan.max_retries if may_hold else 0

    def _held_until(self, job):
        """Return the time before which no outage may end this call."""
        if self.plan.outage_timeout is not None:
            return _outages(job)[0].closed_at + self.plan.outage_timeout
        if "batch" not in job.style:
            return 0
        queue = [other for other in self.plan.calls if _same_queue(other, job)]
        first = min(attempt.closed_at for other in queue for attempt in _outages(other))
        return first + self._longest_hold(job)

    async def _check_nothing_is_held(self, callers):
        """A call that fits in no budget goes only if nothing is reserved."""
        self.plan.outage = None
        await asyncio.sleep(max([self._server.now(), *self._server.not_before.values()]))
        for tenant in dict.fromkeys(job.tenant for job in self.plan.jobs):
            job = Job(replace(tenant, max_tokens=10**7), output_tokens=1)
            self._server.calls.append(job)
            await callers.run([job])
            waited = (job.attempts[0].sent_at if job.attempts else job.ended_at) - job.began_at
            if waited > 0.01:
                self._breach("lone call waited", job, f"for {waited:.1f} s")


def _outages(job):
    return [attempt for attempt in job.attempts if attempt.status not in (200, 429)]


def _same_queue(one, other):
    return (one.tenant.key, one.tenant.cap) == (other.tenant.key, other.tenant.cap)
