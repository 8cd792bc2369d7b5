"""Watches where topics end, for lag, readiness and `idle`."""

import threading
from concurrent.futures import Future
from contextlib import closing
from functools import partial

from kafka import errors

from ..metrics import Metrics
from ..settings import KafkaSettings
from .connection import open_consumer, patiently
from .consumer import Consumer
from .positions import Positions

_PERIOD_SECONDS = 2.0


class Watermarks:
    """Has a consumer of its own, since a query would wait behind another one's long poll."""

    def __init__(
        self, settings: KafkaSettings, topics: list[str], metrics: Metrics, stop: threading.Event
    ) -> None:
        self._settings = settings
        self._topics = topics
        self._metrics = metrics
        self._stop = stop
        self._wanted = threading.Condition()
        self._next: Future[Positions] | None = None
        self.ends: Positions = {}

    def fresh(self) -> Future[Positions]:
        """The ends as the broker gives them after this call. Callers share the future."""
        with self._wanted:
            self._next = self._next or Future()
            self._wanted.notify()
            return self._next

    def run(self) -> None:
        consumer = patiently(
            self._settings,
            self._stop,
            lambda: open_consumer(self._settings, metadata_max_age_ms=5000),
        )
        with closing(consumer):
            while not self._stop.is_set():
                with self._wanted:
                    asked, self._next = self._next, None
                query = partial(self._query, consumer, refresh=asked is not None)
                self.ends = patiently(self._settings, self._stop, query)
                if asked:
                    asked.set_result(self.ends)
                with self._wanted:
                    self._wanted.wait_for(lambda: self._next, _PERIOD_SECONDS)

    def _query(self, consumer: Consumer, refresh: bool) -> Positions:
        try:
            # For a caller who waits, or a partition that was just added would be missed.
            partitions = consumer.partitions_of(self._topics, refresh)
            if set(partitions) != consumer.assignment():
                consumer.assign(partitions)  # so that its metadata is kept fresh
            ends = consumer.end_offsets(partitions)
        except errors.KafkaError:
            self._metrics.kafka_up.set(0)
            raise
        self._metrics.kafka_up.set(1)
        return {(each.topic, each.partition): end for each, end in ends.items()}
