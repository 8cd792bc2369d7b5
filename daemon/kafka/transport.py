"""The Kafka side of a daemon: its threads, and what HTTP needs of it."""

import logging
import threading
from collections.abc import Callable
from functools import partial

from ..threads import Supervisor
from ..worker import Worker
from .connection import StoppedError, ensure_topics, patiently
from .follower import Follower
from .publisher import Publisher
from .responder import Responder
from .watermarks import Watermarks

log = logging.getLogger(__name__)


class KafkaTransport:
    def __init__(self, worker: Worker, supervisor: Supervisor) -> None:
        self._settings = worker.core.settings.kafka
        self._supervisor = supervisor
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self.publisher = Publisher(self._settings)
        self.watermarks = Watermarks(self._settings, worker.core.metrics, self._stop)
        self.follower = Follower(worker, self.publisher, self.watermarks, self._stop)
        self._responder = Responder(worker, self.publisher, self._stop)

    def start(self) -> None:
        self._spawn("kafka-requests", self._run)

    def stop(self) -> None:
        """Let the batch of requests in hand get its replies, unless the broker is away."""
        self._stop.set()
        self.watermarks.fresh()  # wakes its thread
        self._supervisor.join(self._threads, timeout=10)
        self.publisher.close()

    def _run(self) -> None:
        settings = self._settings
        patiently(settings, self._stop, partial(ensure_topics, settings, settings.topics))
        self._spawn("kafka-watermarks", self.watermarks.run)
        self._spawn("kafka-examples", self.follower.run)
        # A replica that is behind would give worse answers than its peers, or than it soon can.
        while not self.follower.caught_up.wait(0.05):
            if self._stop.is_set():
                return
        log.info("Caught up with the examples topic; taking requests.")
        self._responder.run()

    def _spawn(self, name: str, target: Callable[[], None]) -> None:
        def run() -> None:
            try:
                target()
            except StoppedError:
                log.debug("Stopped while waiting for the broker.")

        self._threads.append(self._supervisor.spawn(name, run))
