"""Follows every partition of the topics that a replica learns from, from the ledger's offsets."""

import concurrent.futures
import math
import time
from collections import deque
from contextlib import closing
from functools import partial
from typing import Any

from kafka import TopicPartition, errors

from ....memory.ledger import Stamped
from ...protocol.slices import cost_of
from ...runtime.supervisor import heartbeat
from ...runtime.worker import Worker
from ..client import Clients, Consumer, LastRecord, Positions, Watermarks
from .positions import OffsetChecker, position
from .sources import DirectSource

_SLICES_AHEAD = 4  # beyond this the backlog stays in Kafka, as lag
_POLL_RECORDS = 4096
_POLL_IMAGES = 64
_CHECK_SECONDS = 5.0


class ExampleConsumer:
    """Hands the topics' events to the worker, with no consumer group. Make it before that runs."""

    def __init__(
        self, worker: Worker, clients: Clients, sources: list[DirectSource], watermarks: Watermarks
    ) -> None:
        self._worker = worker
        self._clients = clients
        self._sources = {source.topic: source for source in sources}
        self._origins = {source.origin for source in sources}
        self._watermarks = watermarks
        # How far each partition is: handed to the worker, and in the ledger.
        self._submitted = dict(worker.first_offsets)
        self._learned: Positions = {}  # empty until the topics are known to be those that were read
        self._assigned: set[tuple[str, int]] = set()
        self._in_flight: deque[concurrent.futures.Future[None]] = deque()
        # Each partition's last check: its time, its end then, and its leader's epoch.
        self._checked_at: dict[tuple[str, int], float] = {}
        self._checked_ends: Positions = {}
        self._epochs: dict[tuple[str, int], int] = {}

    def learned(self) -> Positions:
        return self._learned

    def has_learned(self, ends: Positions) -> bool:
        return all(self._learned.get(partition, -1) >= end for partition, end in ends.items())

    def lag(self, partition: tuple[str, int]) -> int:
        """Count the records that wait, whether for encode workers or for this daemon."""
        learned = self._learned.get(partition, self._submitted.get(partition, 0))
        return max(0, self._watermarks.ends.get(partition, 0) - learned)

    def total_lag(self) -> int:
        return sum(self.lag(each) for each in self._watermarks.ends if each[0] in self._origins)

    def run(self) -> None:
        def connect(**options: Any) -> closing[Consumer]:
            opened = partial(self._clients.consumer, auto_offset_reset="none", **options)
            return closing(self._clients.retry(opened))

        with (
            connect() as self._consumer,
            connect(fetch_max_wait_ms=1, max_partition_fetch_bytes=1) as probe,
        ):
            self._checker = OffsetChecker(self._clients.settings, probe)
            self._follow()

    def _follow(self) -> None:
        stop = self._clients.stop
        while not stop.is_set():
            heartbeat()
            if self._watermarks.ends.keys() - self._assigned:
                self._clients.retry(self._assign)
                if self._watermarks.ends.keys() - self._assigned:  # brokers differ for a moment
                    stop.wait(1)
            while self._in_flight and self._in_flight[0].done():
                self._in_flight.popleft().result()
            if not self._assigned:
                stop.wait(0.02)
            elif len(self._in_flight) >= _SLICES_AHEAD:
                concurrent.futures.wait([self._in_flight[0]], timeout=0.1)
            elif (records := self._clients.retry(self._poll)) is None:
                self._clients.retry(self._assign)
                stop.wait(1)
            elif records:
                for topic, source in self._sources.items():
                    self._take(source, [record for record in records if record.topic == topic])
            else:
                self._clients.retry(self._pass_markers)

    def _poll(self) -> list[Any] | None:
        """Fetch records, or give None if a partition is no longer what was read of it."""
        most = _POLL_IMAGES if self._worker.parser.inputs.kind.is_file else _POLL_RECORDS
        records: list[Any] = []
        try:
            records = self._consumer.records(most)
            return records if self._is_unchanged(records) else None
        except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
            return None
        except errors.KafkaError:
            for each in {TopicPartition(record.topic, record.partition) for record in records}:
                self._consumer.seek(each, self._submitted[each])
            raise

    def _is_unchanged(self, records: list[Any]) -> bool:
        """Check that no partition was truncated or made anew, and refilled, between fetches.

        So one that moves is checked every few seconds, and before any record of a new leader.
        """
        ends, now = self._watermarks.ends, time.monotonic()
        epochs = {(record.topic, record.partition): record.leader_epoch for record in records}
        grown = {each for each, end in ends.items() if end != self._checked_ends.get(each)}
        due = [
            TopicPartition(*each)
            for each in grown | epochs.keys()
            if now - self._checked_at.get(each, -math.inf) > _CHECK_SECONDS
            or epochs.get(each, self._epochs.get(each)) != self._epochs.get(each)
        ]
        due = [each for each in due if each in epochs or self._checker.has_leader(each)]
        if due and self._checker.mismatch(due, self._submitted):
            return False
        self._checked_at |= dict.fromkeys(due, now)
        self._checked_ends |= {each: ends.get(each, 0) for each in due}
        self._epochs |= epochs
        return True

    def _assign(self) -> None:
        checks = self._checker.check(sorted({*self._origins, *self._sources}), self._submitted)
        moves: Positions = {}
        for source in self._sources.values():
            moves |= source.resume(checks, self._submitted)
        self._submit([], self._submitted | moves)
        self._assigned = {(topic, n) for topic, check in checks.items() for n in check.firsts}
        partitions = [TopicPartition(*each) for each in self._assigned if each[0] in self._sources]
        self._consumer.assign(partitions)
        for each in partitions:
            self._consumer.seek(each, self._submitted[each])
        for each in self._assigned:
            if each[0] in self._origins:
                self._worker.metrics.lag.labels(*each).set_function(partial(self.lag, each))

    def _take(self, source: DirectSource, records: list[Any]) -> None:
        """Hand the worker slices, each with the positions that it reaches."""
        budget = self._worker.slice_tokens
        events: list[Stamped] = []
        reached: Positions = {}
        start = spent = 0
        for end, entry in enumerate(source.read(records, self._submitted), 1):
            if isinstance(entry, list):
                events += entry
                spent += sum(map(cost_of, entry))
            elif entry is not None:
                reached |= entry
            if spent >= budget or end == len(records):
                for number, last in {r.partition: r for r in records[start:end]}.items():
                    last_record = LastRecord(last.offset, last.timestamp or 0)
                    reached |= position(source.topic, number, last.offset + 1, last_record)
                self._submit(events, reached)
                events, reached, start, spent = [], {}, end, 0

    def _pass_markers(self) -> None:
        """Move past transaction markers and aborted records, which a poll does not return."""
        reached: Positions = {}
        for each in self._consumer.assignment():
            if self._submitted[each] < self._watermarks.ends.get(each, 0):
                try:
                    offset = self._consumer.position(each, timeout_ms=0)
                except errors.LogTruncationError:
                    return self._assign()
                if offset is not None and offset > self._submitted[each]:
                    reached[each.topic, each.partition] = offset
        if reached:
            self._submit([], reached)
        return None

    def _submit(self, events: list[Stamped], reached: Positions) -> None:
        def note(future: concurrent.futures.Future[None]) -> None:
            if future.exception() is None:
                self._learned = self._learned | reached

        self._in_flight.append(self._worker.learn_slice(events, reached))
        self._in_flight[-1].add_done_callback(note)
        self._submitted.update(reached)
