"""The Kafka side of a daemon: its threads, and what HTTP needs of it."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from ..errors import RequestError
from ..runtime.supervisor import Supervisor, heartbeat
from ..runtime.worker import Worker
from .client import (
    Clients,
    Publisher,
    StoppedError,
    Watermarks,
    ensure_topics,
    review_retention,
    spawn,
)
from .dead_letters import DeadLetterFilter
from .examples.consumer import ExampleConsumer
from .examples.lag_group import publish_offsets
from .examples.positions import offsets_in
from .examples.sources import DirectSource, EncodedSource
from .formats.reader import RecordReader
from .requests.consumer import RequestConsumer

log = logging.getLogger(__name__)

T = TypeVar("T")

_NEAR_SECONDS = 5.0


class KafkaTransport:
    """Make it before the worker runs."""

    def __init__(self, worker: Worker, supervisor: Supervisor) -> None:
        self._worker = worker
        self._settings = settings = worker.settings.kafka
        self._supervisor = supervisor
        self.clients = clients = Clients(settings)
        self._stop = clients.stop
        self._threads: list[threading.Thread] = []
        self.publisher = Publisher(clients)
        reader = RecordReader(worker.settings, worker.parser, clients)
        dead_letter_publisher = self.publisher if settings.writes_dead_letters else None
        record_filter = DeadLetterFilter(settings, reader, worker.metrics, dead_letter_publisher)
        self._sources: list[DirectSource] = [
            EncodedSource(worker, record_filter)
            if settings.encoded_topic
            else DirectSource(worker, record_filter, settings.examples_topic)
        ]
        if settings.feedback_topic:
            self._sources.append(DirectSource(worker, record_filter, settings.feedback_topic))
        self._followed = sorted({t for each in self._sources for t in (each.origin, each.topic)})
        self.watermarks = Watermarks(clients, self._followed, worker.metrics)
        self.examples = ExampleConsumer(worker, clients, self._sources, self.watermarks)
        self._requests = RequestConsumer(worker, clients, reader, self.publisher)
        worker.metrics.kafka_blocked.set_function(lambda: bool(clients.problems))
        self.caught_up = False

    def start(self) -> None:
        self._spawn("kafka-requests", self._run)

    def stop(self) -> None:
        """Let the batch of requests in hand get its replies, unless the broker is away."""
        self._stop.set()
        self.watermarks.fresh()  # wakes its thread
        self._supervisor.join(self._threads, timeout=10)
        self.publisher.close()

    def _run(self) -> None:
        self.clients.retry(self._check_topics, starting=True)
        self._spawn("kafka-watermarks", self.watermarks.run)
        self._spawn("kafka-examples", self.examples.run)
        consumed, learned = [each.topic for each in self._sources], self.examples.learned
        self._spawn("kafka-offsets", partial(publish_offsets, self.clients, consumed, learned))
        # A replica that is behind would give worse answers than its peers, or than it soon can.
        # More arrives during a long catch-up, so go round again while that gains ground.
        before = math.inf
        while _NEAR_SECONDS < (took := self._catch_up()) < before:
            before = took
        self.caught_up = True
        log.info("Caught up with the examples topic; taking requests.")
        self._requests.run()

    def _check_topics(self) -> None:
        settings = self._settings
        reads = {settings.requests_topic, *self._followed}
        writes = [settings.writes_topic, settings.predictions_topic]
        writes += [settings.dead_letter_topic] if settings.writes_dead_letters else []
        ensure_topics(self.clients, sorted(reads), writes)
        for source in self._sources:
            first_start = not offsets_in(self._worker.first_offsets, source.origin)
            review_retention(self.clients, source.origin, first_start)

    def _catch_up(self) -> float:
        """Learn all that the topic now holds. Returns the seconds that it took."""
        ends = self._result(self.watermarks.fresh())
        started = time.monotonic()
        self._wait(lambda: self.examples.has_learned(ends))
        self._wait(partial(self._worker.has_reached, self._ledger_position()))
        return time.monotonic() - started

    def _ledger_position(self) -> int:
        while True:
            try:
                return self._result(self._worker.read(lambda m: m.ledger.counter("position")))
            except RequestError as error:
                if error.code != "overloaded":
                    raise
                self._pause()

    def _result(self, future: Future[T]) -> T:
        self._wait(future.done)
        return future.result()

    def _wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._pause()

    def _pause(self) -> None:
        heartbeat()
        if self._stop.wait(0.05):
            raise StoppedError

    def _spawn(self, name: str, target: Callable[[], None]) -> None:
        self._threads.append(spawn(self._supervisor, name, target))
