"""Follows every partition of the examples topic or its encoded form, from the ledger's offsets."""

import concurrent.futures
import threading
import time
from collections import deque
from contextlib import ExitStack
from functools import partial
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition, errors

from ..batches import cost_of
from ..core import Stamped
from ..threads import pulse
from ..worker import Worker
from .connection import log_failed_commit, open_consumer, patiently, poll
from .consumer import Consumer
from .positions import Landmark, Positions, Survey, Surveyor, offsets_in, position
from .sources import DirectSource
from .watermarks import Watermarks

_SLICES_AHEAD = 4  # beyond this the backlog stays in Kafka, as lag
_POLL_RECORDS = 4096
_POLL_IMAGES = 64
_COMMIT_SECONDS = 1.0
_SURVEY_SECONDS = 5.0


class Follower:
    """Make it before the worker runs: it reads the ledger."""

    def __init__(
        self, worker: Worker, source: DirectSource, watermarks: Watermarks, stop: threading.Event
    ) -> None:
        self._worker = worker
        self._core = worker.core
        self._settings = worker.core.settings.kafka
        self._source = source
        self._topic = source.topic
        self._watermarks = watermarks
        self._stop = stop
        self._patiently = partial(patiently, self._settings, stop)
        # How far each partition is: handed to the worker, in the ledger, told to Kafka.
        self._submitted = self._core.ledger.offsets()
        self._learned: Positions = {}  # empty until the topics are known to be those that were read
        self._committed: dict[int, int] = {}
        self._commit_at = self._survey_at = 0.0
        self._surveyed: Positions = {}  # the ends at the last survey
        self._assigned: set[tuple[str, int]] = set()
        self._in_flight: deque[concurrent.futures.Future[None]] = deque()

    def has_learned(self, ends: Positions) -> bool:
        return all(self._learned.get(partition, -1) >= end for partition, end in ends.items())

    def lag(self, number: int) -> int:
        """In the examples topic, whether the records wait for encode workers or for this daemon."""
        partition = (self._settings.examples_topic, number)
        learned = self._learned.get(partition, self._submitted.get(partition, 0))
        return max(0, self._watermarks.ends.get(partition, 0) - learned)

    def total_lag(self) -> int:
        return sum(map(self.lag, offsets_in(self._watermarks.ends, self._settings.examples_topic)))

    def run(self) -> None:
        group = f"{self._settings.group_id}.examples.{self._settings.replica}"
        with ExitStack() as consumers:

            def connect(**options: Any) -> Consumer:
                opened = partial(open_consumer, self._settings, auto_offset_reset="none", **options)
                consumer = self._patiently(opened)
                consumers.callback(consumer.close, timeout_ms=1000)
                return consumer

            self._consumer = connect(group_id=group)
            probe = connect(fetch_max_wait_ms=1, max_partition_fetch_bytes=1)
            self._surveyor = Surveyor(self._settings, probe)
            self._follow()

    def _follow(self) -> None:
        poll_records = _POLL_IMAGES if self._core.parser.inputs.field == "image" else _POLL_RECORDS
        while not self._stop.is_set():
            pulse()
            if self._watermarks.ends.keys() - self._assigned:
                self._assign()
                if self._watermarks.ends.keys() - self._assigned:  # brokers differ for a moment
                    self._stop.wait(1)
            while self._in_flight and self._in_flight[0].done():
                self._in_flight.popleft().result()
            self._commit()
            if not self._assigned:
                self._stop.wait(0.02)
            elif len(self._in_flight) >= _SLICES_AHEAD:
                concurrent.futures.wait([self._in_flight[0]], timeout=0.1)
            else:
                try:
                    records = poll(self._consumer, self._stop, poll_records)
                except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
                    self._assign()
                    self._stop.wait(1)
                    continue
                if self._replaced(bool(records)):
                    self._assign()
                else:
                    self._take(records)

    def _survey(self) -> dict[str, Survey]:
        ends = self._watermarks.ends
        surveys = self._patiently(
            partial(self._surveyor.survey, self._source.topics, self._submitted)
        )
        self._survey_at = time.monotonic() + _SURVEY_SECONDS
        self._surveyed = ends
        return surveys

    def _replaced(self, has_records: bool) -> bool:
        """A topic can be made anew, and filled past our offset, between two fetches."""
        moved = has_records or self._watermarks.ends != self._surveyed
        if not moved or time.monotonic() < self._survey_at:
            return False
        return any(survey.replaced for survey in self._survey().values())

    def _assign(self) -> None:
        surveys = self._survey()
        moves = self._source.resume(surveys, self._submitted)
        self._submit([], self._submitted | moves)
        self._assigned = {(topic, n) for topic, survey in surveys.items() for n in survey.firsts}
        partitions = [TopicPartition(self._topic, n) for n in surveys[self._topic].firsts]
        self._consumer.assign(partitions)
        for each in partitions:
            self._consumer.seek(each, self._submitted[each.topic, each.partition])
        examples = self._settings.examples_topic
        for number in surveys[examples].firsts:
            self._core.metrics.lag.labels(examples, number).set_function(partial(self.lag, number))

    def _take(self, records: list[Any]) -> None:
        """Hand the worker slices, each with the positions that it reaches."""
        budget = self._worker.slice_tokens
        events: list[Stamped] = []
        reached: Positions = {}
        start = spent = 0
        for end, entry in enumerate(self._source.read(records, self._submitted), 1):
            if isinstance(entry, tuple):
                events.append(entry)
                spent += cost_of(entry)
            elif entry is not None:
                reached |= entry
            if spent >= budget or end == len(records):
                for number, last in {r.partition: r for r in records[start:end]}.items():
                    landmark = Landmark(last.offset, last.timestamp or 0)
                    reached |= position(self._topic, number, last.offset + 1, landmark)
                self._submit(events, reached)
                events, reached, start, spent = [], {}, end, 0
        if not records:
            self._pass_markers()

    def _pass_markers(self) -> None:
        """Transaction markers and aborted records move the position on without a record."""
        reached: Positions = {}
        for each in self._consumer.assignment():
            partition = (each.topic, each.partition)
            if self._submitted[partition] < self._watermarks.ends.get(partition, 0):
                offset = self._consumer.position(each, timeout_ms=0)
                if offset is not None and offset > self._submitted[partition]:
                    reached[partition] = offset
        if reached:
            self._submit([], reached)

    def _submit(self, events: list[Stamped], reached: Positions) -> None:
        def note(future: concurrent.futures.Future[None]) -> None:
            if future.exception() is None:
                self._learned = self._learned | reached

        self._in_flight.append(self._worker.learn_slice(events, reached))
        self._in_flight[-1].add_done_callback(note)
        self._submitted.update(reached)

    def _commit(self) -> None:
        """For lag tools only. The ledger's offsets are the ones that count."""
        if time.monotonic() < self._commit_at:
            return
        self._commit_at = time.monotonic() + _COMMIT_SECONDS
        if (learned := offsets_in(self._learned, self._topic)) != self._committed:
            self._committed = learned
            offsets = {
                TopicPartition(self._topic, number): OffsetAndMetadata(offset, "", -1)
                for number, offset in learned.items()
            }
            self._consumer.commit_async(offsets, log_failed_commit)
