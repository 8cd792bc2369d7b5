"""How far each partition has been read, and whether the topic is still the one that was read."""

import logging
import time
from collections.abc import Collection
from typing import NamedTuple

from kafka import TopicPartition, errors

from ...memory.ledger import Offsets
from ..settings import KafkaSettings
from .consumer import Consumer
from .failures import BrokerError

log = logging.getLogger(__name__)

_SECOND_LOOK_SECONDS = 2.0

Positions = dict[tuple[str, int], int]  # as the ledger's offsets


class Landmark(NamedTuple):
    """The last record read. After a truncation, or in a topic made anew, another is there."""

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
    """Compares the topics with the ledger's positions. It moves its consumer about."""

    def __init__(self, settings: KafkaSettings, consumer: Consumer) -> None:
        self._timeout = settings.timeout
        self._consumer = consumer
        self._read_ahead: dict[TopicPartition, int] = {}  # where the consumer has fetched unasked
        self.has_leader = consumer.has_leader

    def survey(self, topics: list[str], positions: Offsets) -> dict[str, Survey]:
        surveys = {topic: self._survey(topic, positions) for topic in topics}
        if any(survey.replaced for survey in surveys.values()):
            time.sleep(_SECOND_LOOK_SECONDS)  # a broker that has just come back may be out of date
            surveys = {topic: self._survey(topic, positions) for topic in topics}
        return surveys

    def mismatch(self, partitions: Collection[TopicPartition], positions: Offsets) -> str | None:
        """How one of these partitions differs from what was read of it, if one does."""
        for each, end in self._consumer.offsets(partitions, end=True).items():
            if (offset := positions.get(each, 0)) > end:
                return (
                    f"partition {each.partition} ends at offset {end}, but the ledger is at"
                    f" {offset}"
                )
        landmarks = {each: _landmark(each, positions) for each in partitions}
        offsets = {each: last.offset for each, last in landmarks.items() if last != NO_LANDMARK}
        # What was fetched ahead may be from before a truncation, so use that up first.
        if stale := dict(offsets.items() & self._read_ahead.items()):
            self._timestamps_at(stale)
        for each, timestamp in self._timestamps_at(offsets).items():
            if timestamp != landmarks[each].timestamp:
                return f"partition {each.partition} has another record at {offsets[each]}"
        return None

    def _survey(self, topic: str, positions: Offsets) -> Survey:
        partitions = self._consumer.partitions_of([topic], refresh=True)
        firsts = offsets_in(self._consumer.offsets(partitions, end=False), topic)
        for number, offset in offsets_in(positions, topic).items():
            if offset and number not in firsts:
                return Survey(firsts, f"partition {number} is gone, but the ledger is at {offset}")
        return Survey(firsts, self.mismatch(partitions, positions))

    def _timestamps_at(self, offsets: dict[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Leaves out a partition with no record at its offset, as after compaction or retention."""
        consumer, deadline = self._consumer, time.monotonic() + self._timeout
        waiting, found = dict(offsets), {}
        consumer.assign(list(waiting))
        consumer.resume(*waiting)
        for each, offset in waiting.items():
            consumer.seek(each, offset)
        while waiting:
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError(f"no record of {next(iter(waiting)).topic} came")
            deleted: Collection[TopicPartition] = ()
            try:
                for record in consumer.records(1, timeout_ms=100):
                    if record.offset == offsets[each := (record.topic, record.partition)]:
                        found[TopicPartition(*each)] = int(record.timestamp or 0)
            except errors.OffsetOutOfRangeError as error:
                deleted = error.args[0]
            for each, offset in list(waiting.items()):
                self._read_ahead[each] = consumer.position(each, timeout_ms=0) or 0
                if each in deleted or self._read_ahead[each] > offset:
                    consumer.pause(each)
                    del waiting[each]
        return found


def _landmark(each: TopicPartition, positions: Offsets) -> Landmark:
    names = (f"{each.topic} last {name}" for name in Landmark._fields)
    return Landmark(*(positions.get((name, each.partition), -1) for name in names))
