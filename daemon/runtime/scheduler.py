"""The scheduler decides which job takes the next step."""

import time
from collections.abc import Sequence
from contextlib import nullcontext

from ...memory.job import Job, Need, Priority
from ..observe.metrics import Metrics

_SHARES = {Priority.LOW: 0.1, Priority.HIGH: 0.2, Priority.URGENT: 0.5}  # of a busy worker's time
_CREDIT_SECONDS = 1.0  # a share that was not used for longer than this is lost


class Scheduler:
    """Foreground jobs take turns. The others get spare time, and a share when there is none."""

    def __init__(self, jobs: Sequence[Job], metrics: Metrics) -> None:
        self._jobs = jobs
        self._metrics = metrics
        self._queue = list(jobs)  # the one that has waited longest is first
        self._background_at = 0.0  # when background jobs have earned their next step
        self._last: Priority | None = None

    def add(self, *jobs: Job) -> None:
        self._jobs = [*self._jobs, *jobs]
        self._queue[:0] = jobs

    @property
    def due(self) -> bool:
        return any(job.due for job in self._jobs)

    def step(self, callers_wait: bool = False) -> None:
        """Take one step of the job whose turn it is, if any is due."""
        self.run_timers()
        due = [job for job in self._queue if job.priority < Priority.TIMER and job.due]
        foreground = [job for job in due if job.priority is Priority.FOREGROUND]
        background = [job for job in due if job not in foreground]
        busy, started = callers_wait or bool(foreground), time.monotonic()
        # Background steps catch up on their share in a row, unless callers wait behind them.
        gives_way = callers_wait and foreground and self._last in _SHARES
        if background and (not busy or (started >= self._background_at and not gives_way)):
            share = _SHARES[self._run(max(background, key=lambda job: job.priority))]
            since = max(self._background_at, started - _CREDIT_SECONDS) if busy else started
            self._background_at = since + (time.monotonic() - started) / share
        elif foreground:
            self._run(foreground[0])

    def run_timers(self) -> None:
        for job in self._jobs:
            if job.priority is Priority.TIMER and job.due:
                job.step()

    def finish(self, need: Need) -> None:
        """Do at once, job by job, the work that a call of this need must not go without."""
        for job in self._jobs:
            job.finish(need)

    def _run(self, job: Job) -> Priority:
        self._queue.append(self._queue.pop(self._queue.index(job)))
        self._last = job.priority
        with self._metrics.time(job.stage) if job.stage else nullcontext():
            job.step()
        return self._last
