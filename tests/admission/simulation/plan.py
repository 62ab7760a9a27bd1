"""What a run consists of, and how a seed draws one."""

import math
import random
from dataclasses import dataclass, field

PRICES = {"input": 0.30, "cache_read": 0.006, "output": 1.20}  # Flash's, for a million tokens
DEFAULT_MAX_TOKENS = 65_536
ASYNC_STYLES = ("ainvoke", "abatch", "astream", "chain")
THREAD_STYLES = ("invoke", "batch", "stream", "pooled stream")
WHOLE_STYLES = ("invoke", "batch", "ainvoke", "abatch")
OVERLOADED = 529  # stands for an `overloaded_error` under HTTP 200


@dataclass(eq=False)
class Budget:
    limit: float
    outer: "Budget | None" = None

    def and_outer(self):
        return [self, *(self.outer.and_outer() if self.outer else ())]


@dataclass(eq=False)
class Tenant:
    key: str = "a"
    budget: Budget | None = None
    cap: int | None = None
    max_tokens: int | None = None
    warm_prefix: bool = False
    reply_mode: str = "stream"

    @property
    def budgets(self):
        return self.budget.and_outer() if self.budget else []


@dataclass(eq=False)
class Job:
    """One call, and what became of it."""

    tenant: Tenant
    starts_at: float = 0.0
    style: str = "ainvoke"
    seconds: float = 1.0
    output_tokens: int = 100
    fault: str | None = None
    """Always `500`; or, on its first attempt, `stall` or `cut`."""
    has_fallback: bool = False
    cancel_after: float | None = None
    reader_pause: float = 0.0
    nested: "Job | None" = None
    """The call that its reader makes."""

    began_at: float | None = None
    ended_at: float | None = None
    outcome: object = None
    """`answered`, `fell back`, `cancelled`, or the error."""
    attempts: list = field(default_factory=list)
    unread_since: float | None = None
    longest_unread: float = 0.0

    @property
    def is_running(self):
        return self.began_at is not None and self.ended_at is None

    @property
    def took(self):
        return self.ended_at - self.began_at

    @property
    def input_tokens(self):
        return 1500 if self.tenant.warm_prefix else 5

    @property
    def most_cost(self):
        output = self.tenant.max_tokens or DEFAULT_MAX_TOKENS
        return cost(2 * self.input_tokens, output)


@dataclass
class Outage:
    begins_at: float = 0.0
    ends_at: float = math.inf
    status: int | None = 503
    """None is a failed connection."""
    retry_after: int | None = None
    """Is sent with the first error only."""


@dataclass
class Plan:
    jobs: list[Job]
    timeout: float = 300
    max_retries: int = 2
    outage_timeout: float | None = None
    server_limit: int | None = None
    outage: Outage | None = None
    threads: int = 0

    @property
    def calls(self):
        return [*self.jobs, *(job.nested for job in self.jobs if job.nested)]


def cost(input_tokens, output_tokens):
    return (input_tokens * PRICES["input"] + output_tokens * PRICES["output"]) / 1e6


def draw(seed):
    dice = random.Random(seed)
    plan = Plan([], timeout=dice.choice([30, 60]), max_retries=dice.choice([0, 1, 2, 2]))
    if plan.max_retries:  # without retries a 429 is raised
        plan.server_limit = dice.choice([None, None, 2, 8])
    if dice.random() < 0.4:
        plan.outage = _draw_outage(dice)
    plan.outage_timeout = dice.choice([None, None, None, 0, 20, 100])
    plan.threads = dice.choice([0, 3, 40])
    shared = dice.choice([None, Budget(0.3), Budget(5)])
    tenants = [_draw_tenant(dice, shared) for _ in range(dice.randint(1, 3))]
    spread, nesting = dice.choice([0, 10, 60]), dice.choice([0, 0.4])
    for _ in range(dice.randint(10, 40)):
        plan.jobs.append(_draw_job(dice, dice.choice(tenants), plan, spread, nesting))
    # More stalls in a row than one request can have would rightly end a queue.
    for job in dice.sample(plan.jobs, dice.randint(0, plan.max_retries + 1)):
        job.fault = "stall"
    return plan


def _draw_outage(dice):
    begins_at = dice.choice([0, 3, 15])
    ends_at = begins_at + dice.choice([5, 50, 200])
    status = dice.choice([503, 504, OVERLOADED, None])
    retry_after = dice.choice([None, 2, 45]) if status in (503, 504) else None
    return Outage(begins_at, ends_at, status, retry_after)


def _draw_tenant(dice, shared):
    return Tenant(
        key=dice.choice("aab"),
        budget=dice.choice([shared, Budget(0.02, shared), Budget(0.2, shared)]),
        cap=dice.choice([None, None, 1, 2, 5]),
        max_tokens=dice.choice([None, 2000]),
        warm_prefix=dice.random() < 0.3,
        reply_mode=dice.choice(["stream", "whole"]),
    )


def _draw_job(dice, tenant, plan, spread, nesting):
    style = dice.choice(ASYNC_STYLES + (THREAD_STYLES if plan.threads else ()))
    job = Job(
        tenant,
        starts_at=dice.uniform(0, spread),
        style=style,
        seconds=dice.choice([0.5, 3, 20]),
        output_tokens=dice.choice([5, 2000, tenant.max_tokens or 30_000]),
        fault=dice.choice([*[None] * 8, "500", "cut"]),
        has_fallback=style in WHOLE_STYLES and dice.random() < 0.5,
    )
    if style in ASYNC_STYLES and dice.random() < 0.1:
        job.cancel_after = dice.uniform(0, 20)
    if style not in WHOLE_STYLES:
        job.reader_pause = dice.choice([0, 0, 0.3])
        if style != "pooled stream" and dice.random() < nesting:
            job.nested = Job(tenant, style="invoke" if style == "stream" else "ainvoke")
    return job
