"""The one thread that owns the model and the index, and the order in which it does things."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from itertools import islice
from typing import Any, TypeVar

from ..memory.errors import StateError, ledger_errors
from ..memory.ledger import Offsets
from .batches import slices
from .calls import Reply
from .core import Core, Stamped
from .errors import RequestError
from .messages import Request
from .process import release_memory
from .queues import Job, JobQueue

T = TypeVar("T")
Steps = Generator[None, None, T]

_TICK_SECONDS = 0.1
_MAX_TASKS = 64
_SHORT, _LONG = 8, 4  # a slice of learning is a batch of requests divided, or multiplied, by these
_QUIET_SECONDS = 60
_CREDIT_SECONDS = 1.0
_RELEASE_SECONDS = 0.5  # without learning, after which spare memory goes back to the system


class Worker:
    """Each turn does a piece of each kind of work, and a batch of requests before each piece.

    So a request waits for at most one piece, and a flood of requests cannot stop learning.
    """

    def __init__(self, core: Core) -> None:
        self.core = core
        self.last_turn = time.monotonic()
        self._tokens = core.settings.queue.batch_tokens
        self._asked_at = -math.inf
        self._request_tokens = self._tokens // core.learner.request_cost
        self._requests: JobQueue[Request] = JobQueue(core.settings.queue.capacity)
        self._events: JobQueue[Stamped] = JobQueue(core.settings.queue.capacity)
        self._tasks: deque[tuple[Steps[Any], Future[Any]]] = deque()
        self._in_hand: list[Future[Any]] = []
        self._wake = threading.Condition()
        self._stopping = False
        self._chores_after = self._release_after = 0.0
        core.metrics.queue_depth.labels("requests").set_function(lambda: self._requests.depth)
        core.metrics.queue_depth.labels("events").set_function(lambda: self._events.depth)

    def answer(self, requests: Sequence[Request], force: bool = False) -> list[Future[list[Reply]]]:
        """`force` is for callers that bound their own work in flight, and is never refused."""
        self._asked_at = time.monotonic()
        return self._put(
            self._requests, [Job(p) for p in slices(requests, self._request_tokens)], force
        )

    def learn(self, events: Sequence[Stamped]) -> list[Future[None]]:
        parts = slices(events, self._tokens // _SHORT)
        return self._put(self._events, [Job(part) for part in parts], False)

    @property
    def slice_tokens(self) -> int:
        """Large slices learn faster, but a request may have to wait for one."""
        quiet = time.monotonic() - self._asked_at > _QUIET_SECONDS
        return self._tokens * _LONG if quiet else self._tokens // _SHORT

    def learn_slice(self, events: list[Stamped], offsets: Offsets) -> Future[None]:
        """Events from Kafka, with the offsets to commit in the same transaction."""
        return self._put(self._events, [Job(events, offsets)], force=True)[0]

    def call(self, function: Callable[[], T]) -> Future[T]:
        def steps() -> Steps[T]:
            yield from ()
            return function()

        return self.run_steps(steps())

    def run_steps(self, steps: Steps[T]) -> Future[T]:
        future: Future[T] = Future()
        with self._wake:
            self._check_running()
            if len(self._tasks) >= _MAX_TASKS:
                raise RequestError("overloaded", "Too many queries wait. Try again shortly.")
            self._tasks.append((steps, future))
            self._wake.notify()
        return future

    def status(self) -> Future[Reply]:
        def status() -> Reply:
            found = self.core.status()
            return found | {"idle": found["idle"] and not self._events}

        return self.call(status)

    def stop(self) -> None:
        """End after the turn in progress. Work that still waits was not acknowledged, and fails."""
        with self._wake:
            self._stopping = True
            self._wake.notify()

    def run(self) -> None:
        try:
            with ledger_errors(self.core.ledger.path):
                while self._wait():
                    self._turn()
        finally:
            self.stop()
            with self._wake:
                jobs: list[Job[Any]] = [
                    *self._requests.take(math.inf),
                    *self._events.take(math.inf),
                ]
                waiting = [job.future for job in jobs] + [future for _, future in self._tasks]
            for future in self._in_hand + waiting:
                if not future.done():
                    future.set_exception(_stopped())

    def _put(self, queue: JobQueue[Any], jobs: list[Job[Any]], force: bool) -> list[Future[Any]]:
        if not jobs:
            return []
        with self._wake:
            self._check_running()
            queue.put(jobs, force)
            self._wake.notify()
        return [job.future for job in jobs]

    def _check_running(self) -> None:
        if self._stopping:
            raise _stopped()

    @property
    def _can_learn(self) -> bool:
        return bool(self._events) and self.core.writable

    @property
    def _busy(self) -> bool:
        return bool(self._requests) or self._can_learn or self.core.training_due

    def _wait(self) -> bool:
        with self._wake:
            if not (self._busy or self._tasks or self.core.background.due) and not self._stopping:
                self._wake.wait(_TICK_SECONDS)
            return not self._stopping

    def _turn(self) -> None:
        self.last_turn = time.monotonic()
        self.core.keep_house()
        self._answer()
        for number, work in enumerate(self._other_work()):
            if number:
                self._answer()
            work()
        quiet = time.monotonic() >= self._release_after
        if quiet and not (self._events or self.core.background.pending):
            release_memory()
            self._release_after = math.inf

    def _other_work(self) -> Iterator[Callable[[], None]]:
        if self._can_learn:
            yield self._learn
        if self.core.training_due:
            yield self.core.train
        if self._tasks:
            yield self._step_task
        if self._chores_due:
            yield self._do_chores

    @property
    def _chores_due(self) -> bool:
        rested = not self._busy or time.monotonic() >= self._chores_after
        return rested and self.core.background.due

    def _do_chores(self) -> None:
        """A step; and while learning, as many as make up their share of a long slice's time."""
        background = self.core.background
        while True:
            started = time.monotonic()
            background.step()
            since = max(self._chores_after, started - _CREDIT_SECONDS) if self._busy else started
            self._chores_after = since + (time.monotonic() - started) / background.share
            waited_for = self._requests or self._tasks or self._stopping
            if waited_for or not (self._busy and self._chores_due):
                return

    def _take(self, queue: JobQueue[Any]) -> list[Job[Any]]:
        with self._wake:
            jobs = queue.take(
                self._request_tokens if queue is self._requests else self.slice_tokens
            )
        self._in_hand = [job.future for job in jobs]
        stage = "request_queue" if queue is self._requests else "event_queue"
        for job in jobs:
            self.core.metrics.stage_duration.labels(stage).observe(time.monotonic() - job.queued_at)
        return jobs

    def _answer(self) -> None:
        if not self._requests:
            return
        jobs = self._take(self._requests)
        replies = iter(self.core.answer([request for job in jobs for request in job.items]))
        for job in jobs:
            for _ in job.items:
                self.core.metrics.prediction_duration.observe(time.monotonic() - job.queued_at)
            job.future.set_result(list(islice(replies, len(job.items))))

    def _learn(self) -> None:
        jobs = self._take(self._events)
        offsets = {partition: at for job in jobs for partition, at in job.offsets.items()}
        self.core.apply([event for job in jobs for event in job.items], offsets)
        for job in jobs:
            job.future.set_result(None)
        self._release_after = time.monotonic() + _RELEASE_SECONDS

    def _step_task(self) -> None:
        with self._wake:
            steps, future = self._tasks.popleft()
        if not (future.running() or future.set_running_or_notify_cancel()):
            return
        try:
            with ledger_errors(self.core.ledger.path):
                next(steps)
        except StopIteration as end:
            future.set_result(end.value)
        except StateError as error:
            future.set_exception(RequestError("unavailable", str(error)))
        except Exception as error:  # tasks only read, so the engine is still sound
            future.set_exception(error)
        else:
            with self._wake:
                self._tasks.append((steps, future))


def _stopped() -> RequestError:
    return RequestError("unavailable", "The daemon is stopping. Try again shortly.")
