"""Follows every partition of the examples topic, from the offsets in the ledger."""

import concurrent.futures
import logging
import threading
import time
from collections import deque
from functools import partial
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from ...memory.events import Event, Forget
from ..batches import cost_of
from ..core import Stamped
from ..errors import RequestError
from ..wire import decode
from ..worker import Worker
from .connection import BrokerError, Poller, open_consumer, patiently
from .publisher import Publisher
from .records import dead_letter, stamp_of
from .watermarks import Ends, Watermarks

log = logging.getLogger(__name__)

_SLICES_AHEAD = 4  # beyond this the backlog stays in Kafka, as lag
_POLL_RECORDS = 1000
_POLL_IMAGES = 64
_COMMIT_SECONDS = 1.0
_CUTS = (None, 4096, 0)  # how much of a dead letter to send, until it fits


class Follower:
    def __init__(
        self, worker: Worker, publisher: Publisher, watermarks: Watermarks, stop: threading.Event
    ) -> None:
        self._worker = worker
        self._core = worker.core
        self._settings = worker.core.settings.kafka
        self._topic = self._settings.examples_topic
        self._publisher = publisher
        self._watermarks = watermarks
        self._stop = stop
        self._patiently = partial(patiently, self._settings, stop)
        # The next offset of each partition: to hand to the worker, in the ledger, told to Kafka.
        self._submitted: Ends = {}
        self._learned: Ends = {}
        self._committed: Ends = {}
        self._commit_at = 0.0
        self._in_flight: deque[tuple[concurrent.futures.Future[None], Ends]] = deque()
        self.caught_up = threading.Event()  # with what the topic held at the start

    def has_learned(self, ends: Ends) -> bool:
        return all(self._learned.get(partition, -1) >= end for partition, end in ends.items())

    def lag(self, partition: int) -> int:
        return max(0, self._watermarks.ends.get(partition, 0) - self._learned[partition])

    def total_lag(self) -> int:
        return sum(map(self.lag, list(self._learned)))

    def run(self) -> None:
        group = f"{self._settings.group_id}.examples.{self._settings.replica}"
        consumer = self._patiently(
            lambda: open_consumer(self._settings, group_id=group, auto_offset_reset="none")
        )
        try:
            self._follow(consumer)
        finally:
            consumer.close(timeout_ms=1000)

    def _follow(self, consumer: KafkaConsumer) -> None:
        poller = Poller(consumer, self._stop, nap=0.025)
        poll_records = _POLL_IMAGES if self._core.parser.inputs.field == "image" else _POLL_RECORDS
        first_ends: Ends = {}
        while not self._stop.is_set():
            first_ends = first_ends or self._watermarks.ends
            if self._watermarks.ends.keys() - self._submitted.keys():
                self._patiently(lambda: self._assign(consumer))
            self._collect()
            if first_ends and not self.caught_up.is_set() and self.has_learned(first_ends):
                self.caught_up.set()
            self._commit(consumer)
            if not self._submitted:
                self._stop.wait(0.02)
            elif len(self._in_flight) >= _SLICES_AHEAD:
                concurrent.futures.wait([self._in_flight[0][0]], timeout=0.1)
            else:
                try:
                    self._take(poller.poll(poll_records), consumer)
                except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
                    self._patiently(lambda: self._assign(consumer))
                    self._stop.wait(1)

    def _assign(self, consumer: KafkaConsumer) -> None:
        stored = self._worker.call(self._core.ledger.offsets).result()
        partitions = [TopicPartition(self._topic, number) for number in self._watermarks.ends]
        consumer.assign(partitions)
        firsts, ends = consumer.beginning_offsets(partitions), consumer.end_offsets(partitions)
        for partition in partitions:
            number, first = partition.partition, firsts[partition]
            offset = self._submitted.get(number, stored.get((self._topic, number), first))
            if not first <= offset <= ends[partition]:
                self._report_loss(number, offset, first, ends[partition])
                offset = self._learned[number] = first
            consumer.seek(partition, offset)
            self._submitted[number] = offset
            self._learned.setdefault(number, offset)
            self._core.metrics.lag.labels(self._topic, number).set_function(
                partial(self.lag, number)
            )

    def _report_loss(self, partition: int, offset: int, first: int, end: int) -> None:
        cause = "retention has deleted records" if offset < first else "the topic was re-created"
        problem = (
            f"Partition {partition} of {self._topic} holds offsets {first} to {end}, but the ledger"
            f" goes on at {offset}: it seems that {cause}."
        )
        if not self._settings.accept_offset_loss:
            raise BrokerError(
                f"{problem} To keep what is learned and read on from offset {first}, start once"
                " with EVERLEARN_KAFKA__ACCEPT_OFFSET_LOSS=true."
            )
        log.error("%s Reading on from offset %d.", problem, first)

    def _take(self, records: list[Any], consumer: KafkaConsumer) -> None:
        parsed = self._parse(records) if records else []
        events: list[Stamped] = []
        reached: Ends = {}
        spent = 0
        for record, event in zip(records, parsed, strict=True):
            if event is not None:
                events.append((stamp_of(record), event))
                spent += cost_of(events[-1])
            reached[record.partition] = record.offset + 1
            if spent >= self._core.settings.queue.batch_tokens:
                self._submit(events, reached)
                events, reached, spent = [], {}, 0
        # Transaction markers and aborted records move the position on without a record.
        for number, end in self._watermarks.ends.items():
            if reached.get(number, self._submitted.get(number, end)) < end:
                position = consumer.position(TopicPartition(self._topic, number), timeout_ms=0)
                if position is not None and position > self._submitted[number]:
                    reached[number] = position
        if reached:
            self._submit(events, reached)

    def _parse(self, records: list[Any]) -> list[Event | None]:
        """None for a record to pass over. Dead letters are safe in Kafka when this returns."""
        events: list[Event | None] = []
        rejected = []
        with self._core.metrics.time("parse"):
            for record in records:
                try:
                    events.append(self._event_of(record))
                except RequestError as error:
                    events.append(None)
                    rejected.append((record, error))
        self._bury(rejected)
        return events

    def _event_of(self, record: Any) -> Event | None:
        if record.value is not None:
            limit = self._core.settings.limits.message_bytes
            return self._core.parser.event(decode(record.value, limit))
        if self._settings.tombstone_forgets and record.key:
            example_id = record.key.decode(errors="surrogateescape")
            return self._core.parser.event({"op": Forget.kind, "id": example_id})
        self._core.metrics.events.labels("tombstone", "skipped").inc()
        return None

    def _bury(self, rejected: list[tuple[Any, RequestError]]) -> None:
        topic, waiting = self._settings.dead_letter_topic, rejected
        for cut in _CUTS:
            letters = [dead_letter(topic, record, error, cut) for record, error in waiting]
            sent = self._patiently(partial(self._publisher.send, letters))
            self._core.metrics.dead_letters.inc(sum(sent))
            waiting = [entry for entry, fitted in zip(waiting, sent, strict=True) if not fitted]
        for _, error in rejected:
            self._core.metrics.reject_event(error.code)
        if rejected:
            record, error = rejected[0]
            place = {"partition": record.partition, "offset": record.offset}
            counts = {"count": len(rejected), "dead_letters": len(rejected) - len(waiting)}
            log.warning("Rejected events. The first: %s", error.message, extra=place | counts)

    def _submit(self, events: list[Stamped], reached: Ends) -> None:
        offsets = {(self._topic, number): offset for number, offset in reached.items()}
        self._in_flight.append((self._worker.learn_slice(events, offsets), reached))
        self._submitted.update(reached)

    def _collect(self) -> None:
        while self._in_flight and self._in_flight[0][0].done():
            future, reached = self._in_flight.popleft()
            future.result()
            self._learned.update(reached)

    def _commit(self, consumer: KafkaConsumer) -> None:
        """For lag tools only. The ledger's offsets are the ones that count."""
        if self._learned == self._committed or time.monotonic() < self._commit_at:
            return
        self._committed, self._commit_at = dict(self._learned), time.monotonic() + _COMMIT_SECONDS
        offsets = {
            TopicPartition(self._topic, number): OffsetAndMetadata(offset, "", -1)
            for number, offset in self._committed.items()
        }
        consumer.commit_async(offsets, log_failed_commit)


def log_failed_commit(offsets: object, response: object) -> None:
    if isinstance(response, Exception):
        log.info("Could not commit offsets to Kafka: %s", response)
