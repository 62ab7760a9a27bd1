"""Flows that run in the background, shared by every caller that wants the same result.

The callers may be on different threads and event loops. A job belongs to none of them: it is
cancelled only when the last one leaves.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import Collection, Hashable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .drivers import arun, run
from .steps import Flow, Step


@dataclass(frozen=True)
class Returned:
    result: object


@dataclass(frozen=True)
class Raised:
    error: BaseException


class Abandoned:
    """The job's event loop or client is gone, so a waiter must start it anew."""


JobResult = Returned | Raised | Abandoned


class Job:
    def __init__(self, key: Hashable, seconds: float) -> None:
        self.key = key
        self._seconds = seconds
        self._started_at: float | None = time.monotonic()
        self.waiters = 0
        self.task: asyncio.Task[object] | None = None
        self.task_thread: int | None = None
        self.outcome: futures.Future[JobResult] = futures.Future()
        self.outcome.set_running_or_notify_cancel()  # so that no waiter can cancel it

    @property
    def deadline(self) -> float:
        return (time.monotonic() if self._started_at is None else self._started_at) + self._seconds

    def set_queued(self, is_queued: bool) -> None:
        """Stop the clock while the job waits its turn, and start it anew when that comes."""
        self._started_at = None if is_queued else time.monotonic()

    def settle(self, outcome: JobResult) -> None:
        with suppress(futures.InvalidStateError):  # it has been given up
            self.outcome.set_result(outcome)

    def cancel(self) -> None:
        """Stop the job if it is a task. A thread runs on to its own time-out."""
        if self.task and not self.task.done():
            with suppress(RuntimeError):  # its loop has closed
                self.task.get_loop().call_soon_threadsafe(self.task.cancel)


class RunningJobs:
    def __init__(self) -> None:
        self._jobs: dict[Hashable, Job] = {}
        self._lock = threading.RLock()  # re-entrant, as the collector may close a flow at any time

    def join(self, key: Hashable, seconds: float) -> tuple[Job, bool]:
        """Return the job for a key, and whether the caller must start it."""
        with self._lock:
            job = self._jobs.get(key)
            if job is None or job.outcome.done():
                job = self._jobs[key] = Job(key, seconds)
            job.waiters += 1
            return job, job.waiters == 1

    def leave(self, job: Job) -> None:
        with self._lock:
            job.waiters -= 1
            if job.waiters:
                return
            if self._jobs.get(job.key) is job:
                del self._jobs[job.key]
        job.cancel()

    def share(self, key: Hashable, seconds: float, flow: Flow[object]) -> Flow[None]:
        """Run a flow, or the one that already has its key, and wait for it at most `seconds`."""
        job, is_new = self.join(key, seconds)
        try:
            if is_new:
                yield from Start(job, flow)
            yield from WaitForAny([job])
        finally:
            self.leave(job)
        outcome = job.outcome.result() if job.outcome.done() else None
        if isinstance(outcome, Raised):
            raise outcome.error


@dataclass
class Start(Step[None]):
    job: Job
    flow: Flow[object]

    def run(self, session: Any) -> None:
        def work() -> None:
            try:
                self.job.settle(Returned(run(self.flow, session.clients)))
            except Exception as error:
                self.job.settle(Raised(error))

        context = contextvars.copy_context()
        threading.Thread(
            target=context.run, args=(work,), name="deepseek-upload", daemon=True
        ).start()

    async def arun(self, session: Any) -> None:
        client = session.clients.own_async
        was_open = client is not None and not client.is_closed

        def report(task: asyncio.Task[object]) -> None:
            # A starter that was cancelled may close its own client under the others' feet.
            was_cut_off = was_open and client is not None and client.is_closed
            if task.cancelled():
                self.job.settle(Abandoned())
            elif error := task.exception():
                self.job.settle(Abandoned() if was_cut_off else Raised(error))
            else:
                self.job.settle(Returned(task.result()))

        task = asyncio.create_task(arun(self.flow, session.clients))
        task.add_done_callback(report)
        self.job.task, self.job.task_thread = task, threading.get_ident()


@dataclass
class WaitForAny(Step[None]):
    """Wait until one of the jobs has an outcome or is past its deadline."""

    jobs: Collection[Job]

    def run(self, session: Any) -> None:
        for job in self.jobs:
            if job.task_thread == threading.get_ident():  # waiting would block its event loop
                job.settle(Abandoned())
                job.cancel()
        outcomes = [job.outcome for job in self.jobs]
        futures.wait(outcomes, self._seconds_left(), futures.FIRST_COMPLETED)

    async def arun(self, session: Any) -> None:
        outcomes = [asyncio.wrap_future(job.outcome) for job in self.jobs]
        try:
            seconds = self._seconds_left()
            await asyncio.wait(outcomes, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for outcome in outcomes:
                outcome.cancel()

    def _seconds_left(self) -> float:
        return max(0.0, min(job.deadline for job in self.jobs) - time.monotonic())
