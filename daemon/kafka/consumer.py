"""kafka-python's consumer, made to wait without spinning and to read in large pieces.

This leans on names that the library keeps private, so its minor version is pinned.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, TopicPartition, errors
from kafka.net import KafkaTCPTransport

_LONGEST_NAP = 0.1
_NAP_SHARE = 0.05  # of the time since the last record
_READ_BYTES = 2**18


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """Apache Kafka holds an empty fetch open, so a blocking poll is free.

    Some compatible servers answer at once, and a poll then takes a whole core: nap between fetches.
    """

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self._fetch_was_held = True
        self._records_at = time.monotonic()
        self._fetcher._handle_fetch_response = self._timed(self._fetcher._handle_fetch_response)

    def partitions_of(self, topics: list[str], refresh: bool) -> list[TopicPartition]:
        """`partitions_for_topic` would ask about the whole cluster, and wait without end."""
        cluster = self._cluster
        for topic in topics:
            cluster.add_topic(topic)
        if refresh or not all(map(cluster.partitions_for_topic, topics)):
            update = cluster.request_update()
            self._net.run(self._manager.wait_for, update, self.config["request_timeout_ms"])
        partitions = []
        for topic in topics:
            if not (numbers := cluster.partitions_for_topic(topic)):
                raise errors.UnknownTopicOrPartitionError(topic)
            partitions += [TopicPartition(topic, number) for number in sorted(numbers)]
        return partitions

    def _timed(self, handle: Callable[..., None]) -> Callable[..., None]:
        def timed(node: Any, offsets: Any, sent_at: float, response: Any) -> None:
            waited_ms = 1000 * (time.monotonic() - sent_at)
            self._fetch_was_held = waited_ms >= self.config["fetch_max_wait_ms"] / 2
            handle(node, offsets, sent_at, response)

        return timed

    def _poll_once(self, timer: Any, *arguments: Any, **options: Any) -> Any:
        records = super()._poll_once(timer, *arguments, **options)
        if records:
            self._records_at = time.monotonic()
        elif not (self._fetch_was_held or timer.expired):
            time.sleep(min(_LONGEST_NAP, _NAP_SHARE * (time.monotonic() - self._records_at)))
        return records


def _read_widely(transport: KafkaTCPTransport) -> Any:
    """The library reads 4 KB at a time, and after each read waits its turn for the GIL."""
    with suppress(OSError):
        if data := transport._sock.recv(_READ_BYTES):
            return data, None
    return _read_narrowly(transport)  # which knows what to do about the end or an error


_read_narrowly = KafkaTCPTransport._sock_recv
KafkaTCPTransport._sock_recv = _read_widely
