"""The worker is the one thread that owns the model, and the transports' only way to it."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from ...memory.errors import ledger_errors
from ...memory.folder.backup import Backup
from ...memory.job import Job, Priority, Steps
from ...memory.ledger import Effects, Offsets, Stamped
from ..calls import Reply
from ..errors import RequestError
from ..model.model import Model
from ..protocol.parser import Request
from ..protocol.slices import slices
from .awaited import AwaitedEvents
from .process import release_memory
from .queues import QueryQueue, Slice, SliceQueue
from .runtime import Runtime

T = TypeVar("T")

_TICK_SECONDS = 0.1
_SHORT, _LONG = 8, 4  # a slice of learning is a batch of requests divided, or multiplied, by these
_QUIET_SECONDS = 60
_RELEASE_SECONDS = 0.5  # without learning, after which spare memory goes back to the system


class Worker(Job):
    """The worker answers a batch of requests, takes one step of one job, and starts again.

    So a request waits for at most one step, and a flood of requests cannot stop learning. Applying
    the queued events is the worker's own job. Any thread may use what comes before `run`.
    """

    priority = Priority.FOREGROUND

    def __init__(self, runtime: Runtime) -> None:
        self._model = model = runtime.model
        self.settings, self.metrics = runtime.settings, runtime.metrics
        self.parser, self.clock, self.has_reached = model.parser, model.clock, model.has_reached
        self.encoder_description = model.encoder.description
        self.unlearns_exactly = model.learner.unlearns_exactly
        self.first_offsets = model.ledger.offsets()
        self._tokens = self.settings.queue.batch_tokens
        self._request_tokens = self._tokens // model.learner.request_cost
        self._requests: SliceQueue[Request] = SliceQueue(self.settings.queue.capacity)
        self._events: SliceQueue[Stamped] = SliceQueue(self.settings.queue.capacity)
        self._queries = QueryQueue(model.ledger.path)
        self._scheduler = runtime.scheduler
        self._scheduler.add(self, self._queries)
        self.awaited = AwaitedEvents()
        self._in_hand: list[Future[Any]] = []
        self._wake = threading.Condition()
        self._stopping = False
        self._last_turn, self._asked_at, self._release_at = time.monotonic(), -math.inf, 0.0
        self.metrics.queue_depth.labels("requests").set_function(lambda: self._requests.depth)
        self.metrics.queue_depth.labels("events").set_function(lambda: self._events.depth)

    def answer(self, requests: Sequence[Request], force: bool = False) -> list[Future[list[Reply]]]:
        """Queue requests. `force` is for callers that bound their own work, and is not refused."""
        self._asked_at = time.monotonic()
        parts = slices(requests, self._request_tokens)
        return self._put(self._requests, [Slice(part) for part in parts], force)

    def learn(self, events: Sequence[Stamped]) -> list[Future[list[Effects]]]:
        parts = slices(events, self._tokens // _SHORT)
        return self._put(self._events, [Slice(part) for part in parts], False)

    def learn_slice(self, events: list[Stamped], offsets: Offsets) -> Future[Any]:
        """Queue events from Kafka, with the offsets to commit in the same transaction."""
        return self._put(self._events, [Slice(events, offsets)], force=True)[0]

    @property
    def slice_tokens(self) -> int:
        """Give the size of a slice. A large one learns faster, but a request may wait for it."""
        quiet = time.monotonic() - self._asked_at > _QUIET_SECONDS
        return self._tokens * _LONG if quiet else self._tokens // _SHORT

    def restamp(self, events: list[Stamped]) -> Future[list[Stamped]] | None:
        """Stamp a caller's events after what they change. None means that they are so already."""
        restamper = self._model.restamper
        return self._query(restamper.restamp(events)) if restamper.is_needed(events) else None

    def read(self, query: Callable[[Model], T]) -> Future[T]:
        """Run a quick function, which changes nothing, on the worker's thread."""

        def steps() -> Steps[T]:
            yield from ()
            return query(self._model)

        return self._query(steps())

    def review(self, limit: int, kind: str) -> Future[Reply]:
        return self._query(self._model.review(limit, kind))

    def status(self) -> Future[Reply]:
        return self.read(lambda model: model.status() | ({"idle": False} if self._events else {}))

    def backup(self) -> Backup:
        """Copy the state, on the caller's thread."""
        return Backup(self.settings.state_dir, self._model.scrub)

    @property
    def recovered(self) -> bool:
        return self._model.recovered

    def has_bulk_changes(self) -> bool:
        """Say whether a rename, a retirement or an erasure is unfinished, and will go on."""
        if self._model.backlog.has_bulk_changes and self._stopping:
            raise _stopped()
        return self._model.backlog.has_bulk_changes

    def problem(self, stuck_after: float) -> str | None:
        if time.monotonic() - self._last_turn > stuck_after:
            return f"The worker has made no progress for {stuck_after:g} seconds."
        if time.monotonic() - self._model.scrub.running_since > stuck_after:
            return (
                f"A scrub has held learning up for {stuck_after:g} seconds. If the ledger is too"
                " large to be rewritten in that time, raise EVERLEARN_HTTP__STUCK_AFTER."
            )
        return None

    def stop(self) -> None:
        """End after the step in progress. Work that still waits was not acknowledged, and fails."""
        with self._wake:
            self._stopping = True
            self._wake.notify()

    def run(self) -> None:
        try:
            with ledger_errors(self._model.ledger.path):
                while self._wait():
                    self._turn()
        finally:
            self.stop()
            waiting = [each.future for each in self._requests.take(math.inf)]
            waiting += [each.future for each in self._events.take(math.inf)]
            for future in self._in_hand + waiting + [each for _, each in self._queries.waiting]:
                if not future.done():
                    future.set_exception(_stopped())

    @property
    def pending(self) -> bool:
        return bool(self._events) and self._model.writable

    def step(self) -> None:
        parts = self._take(self._events, self.slice_tokens, "event_queue")
        offsets = {partition: at for part in parts for partition, at in part.offsets.items()}
        events = [event for part in parts for event in part.items]
        self.awaited.note(events, effects := self._model.apply(events, offsets))
        remaining = iter(effects)
        for part in parts:
            part.future.set_result(list(islice(remaining, len(part.items))))
        self._release_at = time.monotonic() + _RELEASE_SECONDS

    def _wait(self) -> bool:
        with self._wake:
            if not (self._requests or self._scheduler.due or self._stopping):
                self._wake.wait(_TICK_SECONDS)
            return not self._stopping

    def _turn(self) -> None:
        self._last_turn = time.monotonic()
        if self._requests:
            self._answer()
        self._scheduler.step(callers_wait=bool(self._requests) or self._queries.pending)
        quiet = time.monotonic() >= self._release_at and not self._events
        if quiet and not any(job.pending for job in self._model.jobs):
            release_memory()
            self._release_at = math.inf

    def _answer(self) -> None:
        parts = self._take(self._requests, self._request_tokens, "request_queue")
        replies = iter(self._model.answer([request for part in parts for request in part.items]))
        for part in parts:
            for _ in part.items:
                self.metrics.prediction_duration.observe(time.monotonic() - part.queued_at)
            part.future.set_result(list(islice(replies, len(part.items))))

    def _take(self, queue: SliceQueue[Any], tokens: int, stage: str) -> list[Slice[Any]]:
        with self._wake:
            parts = queue.take(tokens)
        self._in_hand = [part.future for part in parts]
        for part in parts:
            self.metrics.stage_duration.labels(stage).observe(time.monotonic() - part.queued_at)
        return parts

    def _put(
        self, queue: SliceQueue[Any], parts: list[Slice[Any]], force: bool
    ) -> list[Future[Any]]:
        if parts:
            with self._queueing():
                queue.put(parts, force)
        return [part.future for part in parts]

    def _query(self, steps: Steps[T]) -> Future[T]:
        with self._queueing():
            return self._queries.put(steps)

    @contextmanager
    def _queueing(self) -> Iterator[None]:
        with self._wake:
            if self._stopping:
                raise _stopped()
            yield
            self._wake.notify()


def _stopped() -> RequestError:
    return RequestError("unavailable", "The daemon is stopping. Try again shortly.")
