"""Follows every partition of the topics that a replica learns from, from the ledger's offsets."""

import concurrent.futures
import math
import time
from collections import deque
from contextlib import closing
from functools import partial
from typing import Any

from kafka import TopicPartition, errors

from ..batches import cost_of
from ..core import Stamped
from ..threads import pulse
from ..worker import Worker
from .clients import Clients
from .consumer import Consumer
from .positions import Landmark, Positions, Surveyor, position
from .sources import DirectSource
from .watermarks import Watermarks

_SLICES_AHEAD = 4  # beyond this the backlog stays in Kafka, as lag
_POLL_RECORDS = 4096
_POLL_IMAGES = 64
_CHECK_SECONDS = 5.0


class Follower:
    """Hands the topics' events to the worker, with no consumer group. Make it before that runs."""

    def __init__(
        self, worker: Worker, clients: Clients, sources: list[DirectSource], watermarks: Watermarks
    ) -> None:
        self._worker = worker
        self._core = worker.core
        self._clients = clients
        self._sources = {source.topic: source for source in sources}
        self._origins = {source.origin for source in sources}
        self._watermarks = watermarks
        # How far each partition is: handed to the worker, and in the ledger.
        self._submitted = self._core.ledger.offsets()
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
        """Where events were sent, whether they wait for encode workers or for this daemon."""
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
            self._surveyor = Surveyor(self._clients.settings, probe)
            self._follow()

    def _follow(self) -> None:
        stop = self._clients.stop
        while not stop.is_set():
            pulse()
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
        """None if a partition is no longer what was read of it."""
        most = _POLL_IMAGES if self._core.parser.inputs.field == "image" else _POLL_RECORDS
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
        """A partition can be truncated or made anew, and filled past our offset, between fetches.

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
        due = [each for each in due if each in epochs or self._surveyor.has_leader(each)]
        if due and self._surveyor.mismatch(due, self._submitted):
            return False
        self._checked_at |= dict.fromkeys(due, now)
        self._checked_ends |= {each: ends.get(each, 0) for each in due}
        self._epochs |= epochs
        return True

    def _assign(self) -> None:
        surveys = self._surveyor.survey(sorted({*self._origins, *self._sources}), self._submitted)
        moves: Positions = {}
        for source in self._sources.values():
            moves |= source.resume(surveys, self._submitted)
        self._submit([], self._submitted | moves)
        self._assigned = {(topic, n) for topic, survey in surveys.items() for n in survey.firsts}
        partitions = [TopicPartition(*each) for each in self._assigned if each[0] in self._sources]
        self._consumer.assign(partitions)
        for each in partitions:
            self._consumer.seek(each, self._submitted[each])
        for each in self._assigned:
            if each[0] in self._origins:
                self._core.metrics.lag.labels(*each).set_function(partial(self.lag, each))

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
                    landmark = Landmark(last.offset, last.timestamp or 0)
                    reached |= position(source.topic, number, last.offset + 1, landmark)
                self._submit(events, reached)
                events, reached, start, spent = [], {}, end, 0

    def _pass_markers(self) -> None:
        """Transaction markers and aborted records move the position on without a record."""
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
