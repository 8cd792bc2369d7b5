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
from ..threads import Supervisor, pulse
from ..worker import Worker
from .clients import Clients, spawn
from .failures import StoppedError
from .follower import Follower
from .lag_group import publish_offsets
from .positions import offsets_in
from .publisher import Publisher
from .reader import RecordReader
from .responder import Responder
from .screen import Screen
from .sources import DirectSource, EncodedSource
from .topics import ensure_topics, review_retention
from .watermarks import Watermarks

log = logging.getLogger(__name__)

T = TypeVar("T")

_NEAR_SECONDS = 5.0


class KafkaTransport:
    """Make it before the worker runs."""

    def __init__(self, worker: Worker, supervisor: Supervisor) -> None:
        core = worker.core
        self._worker = worker
        self._settings = settings = core.settings.kafka
        self._supervisor = supervisor
        self.clients = clients = Clients(settings)
        self._stop = clients.stop
        self._threads: list[threading.Thread] = []
        self.publisher = Publisher(clients)
        reader = RecordReader(core.settings, core.parser, clients)
        burier = self.publisher if settings.writes_dead_letters else None
        screen = Screen(settings, reader, core.metrics, burier)
        self._sources: list[DirectSource] = [
            EncodedSource(core, screen)
            if settings.encoded_topic
            else DirectSource(core, screen, settings.examples_topic)
        ]
        if settings.feedback_topic:
            self._sources.append(DirectSource(core, screen, settings.feedback_topic))
        self._ledger_offsets = core.ledger.offsets()
        self._followed = sorted({t for each in self._sources for t in (each.origin, each.topic)})
        self.watermarks = Watermarks(clients, self._followed, core.metrics)
        self.follower = Follower(worker, clients, self._sources, self.watermarks)
        self._responder = Responder(worker, clients, reader, self.publisher)
        core.metrics.kafka_blocked.set_function(lambda: bool(clients.problems))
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
        self._spawn("kafka-examples", self.follower.run)
        consumed, learned = [each.topic for each in self._sources], self.follower.learned
        self._spawn("kafka-offsets", partial(publish_offsets, self.clients, consumed, learned))
        # A replica that is behind would give worse answers than its peers, or than it soon can.
        # More arrives during a long catch-up, so go round again while that gains ground.
        before = math.inf
        while _NEAR_SECONDS < (took := self._catch_up()) < before:
            before = took
        self.caught_up = True
        log.info("Caught up with the examples topic; taking requests.")
        self._responder.run()

    def _check_topics(self) -> None:
        settings = self._settings
        reads = {settings.requests_topic, *self._followed}
        writes = [settings.writes_topic, settings.predictions_topic]
        writes += [settings.dead_letter_topic] if settings.writes_dead_letters else []
        ensure_topics(self.clients, sorted(reads), writes)
        for source in self._sources:
            first_start = not offsets_in(self._ledger_offsets, source.origin)
            review_retention(self.clients, source.origin, first_start)

    def _catch_up(self) -> float:
        """Learn all that the topic now holds. Returns the seconds that it took."""
        ends = self._result(self.watermarks.fresh())
        started = time.monotonic()
        self._wait(lambda: self.follower.has_learned(ends))
        if trainer := self._worker.core.trainer:
            head = self._ledger_position()
            self._wait(lambda: trainer.position >= head)
        return time.monotonic() - started

    def _ledger_position(self) -> int:
        while True:
            try:
                ledger = self._worker.core.ledger
                return self._result(self._worker.call(partial(ledger.counter, "position")))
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
        pulse()
        if self._stop.wait(0.05):
            raise StoppedError

    def _spawn(self, name: str, target: Callable[[], None]) -> None:
        self._threads.append(spawn(self._supervisor, name, target))
