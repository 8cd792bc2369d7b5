"""Watches where topics end, for lag, readiness and `idle`."""

import threading
from concurrent.futures import Future
from contextlib import closing
from functools import partial

from kafka import errors

from ...observe.metrics import Metrics
from .clients import Clients
from .consumer import Consumer
from .records import Positions

_PERIOD_SECONDS = 2.0


class Watermarks:
    """This asks for the topics' ends on its own consumer, so as not to wait behind a long poll."""

    def __init__(self, clients: Clients, topics: list[str], metrics: Metrics) -> None:
        self._clients = clients
        self._topics = topics
        self._metrics = metrics
        self._wanted = threading.Condition()
        self._next: Future[Positions] | None = None
        self.ends: Positions = {}

    def fresh(self) -> Future[Positions]:
        """Give the ends as the broker gives them after this call. Callers share the future."""
        with self._wanted:
            self._next = self._next or Future()
            self._wanted.notify()
            return self._next

    def run(self) -> None:
        with closing(self._clients.retry(self._clients.consumer)) as consumer:
            while not self._clients.stop.is_set():
                with self._wanted:
                    asked, self._next = self._next, None
                self._clients.retry(partial(self._query, consumer, refresh=asked is not None))
                if asked:
                    asked.set_result(self.ends)
                with self._wanted:
                    self._wanted.wait_for(lambda: self._next, _PERIOD_SECONDS)

    def _query(self, consumer: Consumer, refresh: bool) -> None:
        """Update the ends. A partition with no leader keeps its last one, and then raises."""
        try:
            # For a caller who waits, or a partition that was just added would be missed.
            partitions = consumer.partitions_of(self._topics, refresh)
            ends = {each: self.ends[each] for each in partitions if each in self.ends}
            led = list(filter(consumer.has_leader, partitions))
            self.ends = ends | consumer.offsets(led, end=True)
            consumer.require_leaders(set(partitions).difference(led))
        except errors.KafkaError:
            self._metrics.kafka_up.set(0)
            raise
        self._metrics.kafka_up.set(1)
