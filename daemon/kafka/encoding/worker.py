"""An encode worker's loop: its share of the examples topic, validated and encoded."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from kafka import TopicPartition, errors

from ....memory.keys import Key, Keys
from ....memory.ledger import Input, Stamped, time_of
from ...observe.metrics import Metrics
from ...protocol.inputs import KIND_OF_ENCODER
from ...protocol.slices import input_of, slices
from ...runtime.supervisor import heartbeat
from ...settings import Settings
from ..client import (
    TOO_LARGE,
    BrokerError,
    Clients,
    Failures,
    LastRecord,
    Membership,
    Outgoing,
    Publisher,
    Watermarks,
    match_partitions,
    too_large,
)
from ..dead_letters import DeadLetterFilter
from ..formats.encoded import ProgressReport, write_event

log = logging.getLogger(__name__)

_POLL_RECORDS = 512
_POLL_IMAGES = 32
_SLICE_TOKENS = 16384  # with no request to hold up, large batches are better


class EncodeWorker:
    """This encodes each partition into the same partition of the encoded topic, in order.

    A batch's events and dead letters are acknowledged first, then a report of progress, and only
    then is it committed. After a crash it is sent again, which changes nothing in a replica.
    """

    def __init__(
        self,
        name: str,
        settings: Settings,
        identity: str,
        make_keys: Callable[[list[Input]], Keys],
        metrics: Metrics,
        watermarks: Watermarks,
        clients: Clients,
        publisher: Publisher,
        record_filter: DeadLetterFilter,
    ) -> None:
        self._settings = kafka = settings.kafka
        self._source, self._target = kafka.examples_topic, kafka.encoded_topic_of(name)
        self._identity = identity
        self._make_keys = make_keys
        self._metrics = metrics
        self._watermarks = watermarks
        self._clients = clients
        self._publisher = publisher
        self._filter = record_filter
        is_file = KIND_OF_ENCODER[settings.encoder.kind].is_file
        self._poll_records = _POLL_IMAGES if is_file else _POLL_RECORDS
        role = f"encode.{name}" if name else "encode"
        place = f"{settings.http.host}:{settings.http.port}"
        self._membership = Membership(clients, role, self._source, place)
        self._assignments = 0
        self._reported: dict[int, int] = {}  # how far each partition of ours has been passed on

    @property
    def joined(self) -> bool:
        return self._assignments > 0

    def run(self) -> None:
        try:
            while not self._clients.stop.is_set():
                records = self._membership.poll(self._poll_records)
                if self._assignments != self._membership.assignments:
                    self._clients.retry(self._take_over, "Write")
                self._pass_on(records)
                self._report(records)
        finally:
            self._membership.leave()

    def _take_over(self) -> None:
        """After a rebalance, go on from the group's offsets, as the consumer does."""
        consumer = self._membership.consumer
        assignments, partitions = self._membership.assignments, consumer.assignment()
        self._make_room({each.partition for each in partitions})
        timeout = self._settings.timeout * 1000
        self._reported = {
            each.partition: consumer.committed(each, timeout_ms=timeout) or 0 for each in partitions
        }
        self._metrics.lag.clear()
        for number in self._reported:
            self._metrics.lag.labels(self._source, number).set_function(partial(self._lag, number))
        self._assignments = assignments
        log.info("Encoding.", extra={"partitions": sorted(self._reported)})

    def _make_room(self, numbers: set[int]) -> None:
        if numbers <= self._publisher.network.partitions(self._target):
            return
        match_partitions(self._clients, self._target)
        if not numbers <= self._publisher.network.partitions(self._target, refresh=True):
            raise errors.StaleMetadata(f"{self._target} lacks partitions")

    def _lag(self, number: int) -> int:
        end = self._watermarks.ends.get((self._source, number), 0)
        return max(0, end - self._reported.get(number, end))

    def _pass_on(self, records: list[Any]) -> None:
        parsed = zip(records, self._filter.events(records), strict=True)
        found = [(record, event) for record, events in parsed for event in events or ()]
        keys = self._keys([event for _, event in found])
        outgoing = []
        for (record, (stamp, event)), key in zip(found, keys, strict=True):
            place = (time_of(stamp), record.partition, record.offset)
            value = write_event(event, place, self._identity, key)
            outgoing.append(Outgoing(self._target, value, partition=record.partition))
        if not outgoing:
            return
        with self._metrics.time("publish"):
            results = list(zip(found, self._deliver(outgoing), strict=True))
        self._filter.reject([(record, too_large()) for (record, _), failed in results if failed])
        kinds = Counter(event.kind for (_, (_, event)), failed in results if not failed)
        for kind, count in kinds.items():
            self._metrics.events.labels(kind, "encoded").inc(count)

    def _deliver(self, outgoing: list[Outgoing]) -> Failures:
        """Write records. Any refusal but for size raises, as it would lose them all."""
        failures = self._publisher.deliver(outgoing)
        for failure in failures:
            if failure and not isinstance(failure, TOO_LARGE):
                raise BrokerError(self._publisher.error_reply(self._target, failure).message)
        return failures

    def _keys(self, events: list[Stamped]) -> list[Key | None]:
        keys: list[Key | None] = []
        for part in slices(events, _SLICE_TOKENS):
            heartbeat()
            inputs = [input_of(each) for each in part]
            made = iter(self._make_keys(list(filter(None, inputs))).split())
            keys += [next(made) if value else None for value in inputs]
        return keys

    def _report(self, records: list[Any]) -> None:
        """Report progress, past bad records and transaction markers too, and commit it."""
        firsts = {record.partition: record for record in reversed(records)}
        lasts = {record.partition: record for record in records}
        reports = {}
        for number, start in self._reported.items():
            partition = TopicPartition(self._source, number)
            if last := lasts.get(number):
                resumed, end = firsts[number].offset, last.offset + 1
            elif not records and self._lag(number) and not self._membership.joining:
                resumed = end = self._position(partition, start)
            else:
                continue
            if resumed != start:
                start = self._clients.retry(partial(self._after_jump, partition, resumed))
            elif end == start:
                continue
            last_record = last and LastRecord(last.offset, last.timestamp or 0)
            reports[number] = ProgressReport(
                topic=self._source, start=start, end=end, last=last_record
            )
        if reports:
            outgoing = [
                Outgoing(self._target, report.model_dump_json().encode(), partition=number)
                for number, report in reports.items()
            ]
            self._deliver(outgoing)
            ends = {number: report.end for number, report in reports.items()}
            self._reported |= ends
            self._membership.commit(ends)

    def _position(self, partition: TopicPartition, default: int) -> int:
        consumer = self._membership.consumer
        try:
            offset = consumer.position(partition, timeout_ms=0)
        except errors.KafkaError:  # it is no longer ours, or the next poll will tell what is wrong
            offset = None
        return default if offset is None else int(offset)

    def _after_jump(self, partition: TopicPartition, resumed: int) -> int:
        """Give the offset from which nothing is missing. Replicas judge the gap before it."""
        start = self._reported[partition.partition]
        first = min(resumed, self._membership.consumer.offsets([partition], end=False)[partition])
        if start < first:
            log.warning(
                "Offsets %d to %d of partition %d of %s were deleted before they were encoded.",
                *(start, first - 1, partition.partition, self._source),
            )
        return first if resumed < start else max(start, first)
