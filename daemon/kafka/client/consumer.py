"""kafka-python's consumer, with the calls that every reader of a topic here needs."""

from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from .connections import Connections

_POLL_MILLISECONDS = 500


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """A consumer that raises where the library would wait in silence, or fail obscurely."""

    network: Connections

    def partitions_of(self, topics: Iterable[str], refresh: bool) -> list[TopicPartition]:
        """List partitions. `partitions_for_topic` would ask about all, and wait without end."""
        return [
            TopicPartition(topic, number)
            for topic in topics
            for number in sorted(self.network.partitions(topic, refresh))
        ]

    def has_leader(self, partition: TopicPartition) -> bool:
        return self.network.cluster.leader_for_partition(partition) not in (None, -1)

    def require_leaders(self, partitions: Collection[TopicPartition]) -> None:
        for each in partitions:
            if not self.has_leader(each):
                raise _leaderless(each)

    def offsets(self, partitions: Collection[TopicPartition], end: bool) -> dict[Any, int]:
        """Say where each partition ends, or begins."""
        self.require_leaders(partitions)
        try:
            return dict((self.end_offsets if end else self.beginning_offsets)(list(partitions)))
        except KeyError as error:  # the leader went during the call
            raise _leaderless(error.args[0]) from None

    def records(self, most: int, timeout_ms: int = _POLL_MILLISECONDS) -> list[Any]:
        if denied := self.network.cluster.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError(denied)
        return list(chain.from_iterable(self.poll(timeout_ms, most).values()))


def to_commit(topic: str, offsets: dict[int, int]) -> dict[TopicPartition, OffsetAndMetadata]:
    return {TopicPartition(topic, n): OffsetAndMetadata(at, "", -1) for n, at in offsets.items()}


def _leaderless(partition: TopicPartition) -> Exception:
    error: Exception = errors.LeaderNotAvailableError(
        f"partition {partition.partition} of {partition.topic}"
    )
    return error
