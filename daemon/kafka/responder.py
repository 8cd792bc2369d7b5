"""Answers the requests topic, sharing it with other replicas through a consumer group."""

import threading
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition

from ..calls import Reply
from ..errors import RequestError
from ..exchange import Exchange
from ..threads import pulse
from ..wire import decode
from ..worker import Worker
from .connection import commit_last, log_failed_commit, patiently, poll
from .membership import Membership
from .publisher import Publisher, too_large
from .records import event_record, stamp_of
from .replies import ReplySender

_POLL_RECORDS = 256
_POLL_SECONDS = 0.5


class Responder:
    def __init__(self, worker: Worker, publisher: Publisher, stop: threading.Event) -> None:
        self._worker = worker
        self._core = worker.core
        self._settings = worker.core.settings.kafka
        self._publisher = publisher
        self._stop = stop
        self._membership = Membership(
            self._settings,
            "requests",
            self._settings.requests_topic,
            self._core.settings.state_dir.resolve(),
        )
        self._early: list[Any] = []
        self._replies = ReplySender(self._settings, publisher, self._core.metrics, stop)

    def run(self) -> None:
        consumer = patiently(self._settings, self._stop, self._membership.join)
        answered: dict[TopicPartition, OffsetAndMetadata] = {}
        try:
            while not self._stop.is_set():
                records = self._early or poll(consumer, self._stop, _POLL_RECORDS)
                self._early = []
                if records:
                    self._replies.send(records, self._answer(records, consumer))
                    answered = {
                        TopicPartition(r.topic, r.partition): OffsetAndMetadata(
                            r.offset + 1, "", -1
                        )
                        for r in records
                    }
                    consumer.commit_async(answered, log_failed_commit)
            commit_last(consumer, answered)
        finally:
            self._membership.leave(consumer)

    def _wait(self, futures: list[Future[list[Reply]]], consumer: KafkaConsumer) -> None:
        """However long the answers take, keep polling, or the group would drop this member."""
        while wait(futures, 0 if self._membership.joining else _POLL_SECONDS).not_done:
            pulse()
            consumer.pause(*consumer.assignment())
            # A partition that is assigned during the poll is not yet paused.
            self._early += [r for records in consumer.poll(100, 1).values() for r in records]
        if paused := consumer.paused():
            consumer.resume(*paused)

    def _answer(self, records: list[Any], consumer: KafkaConsumer) -> list[Reply]:
        exchange = Exchange(self._core, [self._decode(record) for record in records])
        futures = self._worker.answer(exchange.requests, force=True)
        self._wait(futures, consumer)
        exchange.fill([reply for future in futures for reply in future.result()])
        events = exchange.to_remember([stamp_of(record) for record in records])
        outgoing = [event_record(self._settings.examples_topic, *each) for each in events]
        sent = patiently(self._settings, self._stop, partial(self._publisher.send, outgoing))
        return exchange.finish([None if fitted else too_large() for fitted in sent])

    def _decode(self, record: Any) -> Any:
        try:
            return decode(record.value or b"", self._core.settings.limits.message_bytes)
        except RequestError as error:
            return error
