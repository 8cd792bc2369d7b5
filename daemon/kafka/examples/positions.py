"""How far each partition has been read, and whether the topic is still the one that was read."""

import logging
import time
from collections.abc import Collection
from typing import NamedTuple

from kafka import TopicPartition, errors

from ....memory.ledger import Offsets
from ...settings import KafkaSettings
from ..client import NO_RECORD, BrokerError, Consumer, LastRecord, Positions

log = logging.getLogger(__name__)

CATCHING_UP = ("catching up", 0)  # among a named model's offsets: 1 until it has first caught up

_SECOND_LOOK_SECONDS = 2.0


def position(topic: str, partition: int, offset: int, last: LastRecord | None = None) -> Positions:
    """Make the ledger's entries for an offset and its last record, under names no topic has."""
    found = {(topic, partition): offset}
    if last is not None:
        found[f"{topic} last offset", partition] = last.offset
        found[f"{topic} last timestamp", partition] = last.timestamp
    return found


def position_in(positions: Offsets, partition: tuple[str, int]) -> Positions:
    """Give the entries that `position` made for one partition."""
    return position(
        *partition, positions[partition], _last_record(TopicPartition(*partition), positions)
    )


def offsets_in(positions: Offsets, topic: str) -> dict[int, int]:
    return {partition: offset for (name, partition), offset in positions.items() if name == topic}


def report_loss(settings: KafkaSettings, problem: str, remedy: str = "") -> None:
    """Stop the daemon, unless the operator has accepted the loss."""
    if not settings.accept_offset_loss:
        raise BrokerError(
            f"{problem} {remedy}Restore a backup of a replica that is further on, or, to keep what"
            " is learned and read on from the earliest record, start once with"
            " EVERLEARN_KAFKA__ACCEPT_OFFSET_LOSS=true."
        )
    log.error("%s Reading on from the earliest record.", problem)


class TopicCheck(NamedTuple):
    firsts: dict[int, int]  # the earliest offset of each partition
    replaced: str | None  # how it shows that this is not the topic that was read


class OffsetChecker:
    """This compares the topics with the ledger's positions. It moves its consumer about."""

    def __init__(self, settings: KafkaSettings, consumer: Consumer) -> None:
        self._timeout = settings.timeout
        self._consumer = consumer
        self._read_ahead: dict[TopicPartition, int] = {}  # where the consumer has fetched unasked
        self.has_leader = consumer.has_leader

    def check(self, topics: list[str], positions: Offsets) -> dict[str, TopicCheck]:
        checks = {topic: self._check(topic, positions) for topic in topics}
        if any(check.replaced for check in checks.values()):
            time.sleep(_SECOND_LOOK_SECONDS)  # a broker that has just come back may be out of date
            checks = {topic: self._check(topic, positions) for topic in topics}
        return checks

    def mismatch(self, partitions: Collection[TopicPartition], positions: Offsets) -> str | None:
        """Say how one of these partitions differs from what was read of it, if one does."""
        for each, end in self._consumer.offsets(partitions, end=True).items():
            if (offset := positions.get(each, 0)) > end:
                return (
                    f"partition {each.partition} ends at offset {end}, but the ledger is at"
                    f" {offset}"
                )
        last_records = {each: _last_record(each, positions) for each in partitions}
        offsets = {each: last.offset for each, last in last_records.items() if last != NO_RECORD}
        # What was fetched ahead may be from before a truncation, so use that up first.
        if stale := dict(offsets.items() & self._read_ahead.items()):
            self._timestamps_at(stale)
        for each, timestamp in self._timestamps_at(offsets).items():
            if timestamp != last_records[each].timestamp:
                return f"partition {each.partition} has another record at {offsets[each]}"
        return None

    def _check(self, topic: str, positions: Offsets) -> TopicCheck:
        partitions = self._consumer.partitions_of([topic], refresh=True)
        firsts = offsets_in(self._consumer.offsets(partitions, end=False), topic)
        for number, offset in offsets_in(positions, topic).items():
            if offset and number not in firsts:
                return TopicCheck(
                    firsts, f"partition {number} is gone, but the ledger is at {offset}"
                )
        return TopicCheck(firsts, self.mismatch(partitions, positions))

    def _timestamps_at(self, offsets: dict[TopicPartition, int]) -> dict[TopicPartition, int]:
        """Read the timestamps at some offsets, less those that compaction or retention took."""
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


def _last_record(each: TopicPartition, positions: Offsets) -> LastRecord:
    names = (f"{each.topic} last {name}" for name in LastRecord._fields)
    return LastRecord(*(positions.get((name, each.partition), -1) for name in names))
