"""How far each partition has been read, and whether the topic is still the one that was read."""

import logging
import time
from typing import NamedTuple

from kafka import TopicPartition, errors

from ...memory.ledger import Offsets
from ..settings import KafkaSettings
from .connection import BrokerError
from .consumer import Consumer

log = logging.getLogger(__name__)

Positions = dict[tuple[str, int], int]  # as the ledger's offsets


class Landmark(NamedTuple):
    """The last record read. A topic made anew under the same name has another in its place."""

    offset: int
    timestamp: int


NO_LANDMARK = Landmark(-1, -1)


def position(topic: str, partition: int, offset: int, last: Landmark | None = None) -> Positions:
    """The landmark is committed with the offset, under names that no topic can have."""
    found = {(topic, partition): offset}
    if last is not None:
        found[f"{topic} last offset", partition] = last.offset
        found[f"{topic} last timestamp", partition] = last.timestamp
    return found


def offsets_in(positions: Offsets, topic: str) -> dict[int, int]:
    return {partition: offset for (name, partition), offset in positions.items() if name == topic}


def report_loss(settings: KafkaSettings, problem: str, remedy: str = "") -> None:
    """Stops the daemon, unless the operator has accepted the loss."""
    if not settings.accept_offset_loss:
        raise BrokerError(
            f"{problem} {remedy}Restore a backup of a replica that is further on, or, to keep what"
            " is learned and read on from the earliest record, start once with"
            " EVERLEARN_KAFKA__ACCEPT_OFFSET_LOSS=true."
        )
    log.error("%s Reading on from the earliest record.", problem)


class Survey(NamedTuple):
    firsts: dict[int, int]  # the earliest offset of each partition
    replaced: str | None  # how it shows that this is not the topic that was read


class Surveyor:
    """Needs a consumer of its own, which it moves about."""

    def __init__(self, settings: KafkaSettings, consumer: Consumer) -> None:
        self._timeout = settings.timeout
        self._consumer = consumer

    def survey(self, topics: list[str], positions: Offsets) -> dict[str, Survey]:
        consumer = self._consumer
        partitions = consumer.partitions_of(topics, refresh=True)
        consumer.assign(partitions)
        consumer.pause(*partitions)
        firsts, ends = consumer.beginning_offsets(partitions), consumer.end_offsets(partitions)
        for partition in partitions:
            consumer.seek(partition, firsts[partition])
        return {
            topic: self._judge(topic, offsets_in(firsts, topic), offsets_in(ends, topic), positions)
            for topic in topics
        }

    def _judge(
        self, topic: str, firsts: dict[int, int], ends: dict[int, int], positions: Offsets
    ) -> Survey:
        for number, offset in offsets_in(positions, topic).items():
            if offset > ends.get(number, 0):
                found = f"ends at offset {ends[number]}" if number in ends else "is gone"
                return Survey(firsts, f"partition {number} {found}, but the ledger is at {offset}")
        timestamps = offsets_in(positions, f"{topic} last timestamp")
        # A topic is made anew as a whole, so one landmark that it still holds is enough.
        for number, offset in offsets_in(positions, f"{topic} last offset").items():
            if number in firsts and offset >= firsts[number]:
                timestamp = self._timestamp_at(TopicPartition(topic, number), offset)
                if timestamp == timestamps[number]:
                    break
                if timestamp is not None:
                    return Survey(firsts, f"partition {number} has another record at {offset}")
        return Survey(firsts, None)

    def _timestamp_at(self, partition: TopicPartition, offset: int) -> int | None:
        """None where no record has that offset, as after compaction."""
        consumer, deadline = self._consumer, time.monotonic() + self._timeout
        consumer.resume(partition)
        consumer.seek(partition, offset)
        try:
            while time.monotonic() < deadline:
                for (record,) in consumer.poll(100, 1).values():
                    return int(record.timestamp or 0) if record.offset == offset else None
                if (consumer.position(partition, timeout_ms=0) or 0) > offset:
                    return None
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
            pass  # the topic has changed since its offsets were asked for
        finally:
            consumer.pause(partition)
        raise errors.KafkaTimeoutError(f"no record of {partition.topic} came")
