"""Writes to Kafka, and waits until every in-sync replica has the records."""

import contextlib
import threading
import time
from collections.abc import Sequence

from kafka import KafkaProducer, errors

from ...memory.events import Event
from ...memory.stamps import Stamp
from ..errors import RequestError
from ..settings import KafkaSettings
from .connection import advice, open_client
from .records import Outgoing, event_record

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class Publisher:
    """Thread-safe. It connects when first used, and again after a failure."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._producer: KafkaProducer | None = None
        self._lock = threading.Lock()

    def send(self, records: Sequence[Outgoing]) -> list[bool]:
        """False for a record that is too large. Any other failure raises the client's error."""
        if not records:
            return []
        producer = self._connect()
        try:
            return self._deliver(producer, records)
        except errors.KafkaError:
            # An idempotent producer may not recover from a timeout.
            self._discard(producer)
            raise

    def send_events(self, events: Sequence[tuple[Stamp, Event]]) -> list[RequestError | None]:
        """For a caller who waits: no retry, and each failure as the error to reply with."""
        topic = self._settings.examples_topic
        try:
            sent = self.send([event_record(topic, stamp, event) for stamp, event in events])
        except (errors.KafkaError, OSError) as error:
            raise RequestError("unavailable", advice(self._settings, error)) from error
        return [None if fitted else too_large() for fitted in sent]

    def partitions(self, topic: str) -> set[int]:
        return set(self._connect().partitions_for(topic))

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with contextlib.suppress(errors.KafkaTimeoutError):
                producer.close(timeout=1)

    def _deliver(self, producer: KafkaProducer, records: Sequence[Outgoing]) -> list[bool]:
        futures = []
        for record in records:
            try:
                futures.append(producer.send(**record._asdict() | {"headers": [*record.headers]}))
            except _TOO_LARGE:
                futures.append(None)
        sent = []
        for future in futures:
            try:
                sent.append(future is not None and bool(future.get(self._settings.timeout)))
            except _TOO_LARGE:
                sent.append(False)
        return sent

    def _connect(self) -> KafkaProducer:
        started = time.monotonic()
        with self._lock:
            if self._producer is None:
                if time.monotonic() - started > 1:  # the caller ahead has just tried, and failed
                    raise errors.KafkaTimeoutError("no broker answered")
                self._producer = open_client(
                    KafkaProducer,
                    self._settings,
                    acks="all",
                    linger_ms=0,
                    compression_type=self._settings.compression,
                    max_request_size=self._settings.max_record_bytes,
                    max_block_ms=int(self._settings.timeout * 1000),
                    delivery_timeout_ms=int(self._settings.timeout * 2000),
                    allow_auto_create_topics=False,
                    metrics_enabled=False,
                )
            return self._producer

    def _discard(self, producer: KafkaProducer) -> None:
        if self._producer == producer:
            self._producer = None
            # Closing waits until the delivery timeout has failed whatever the producer holds.
            threading.Thread(target=producer.close, name="kafka-close", daemon=True).start()


def too_large() -> RequestError:
    return RequestError(
        "too_large",
        "The record is too large for Kafka. Raise EVERLEARN_KAFKA__MAX_RECORD_BYTES and the"
        " topic's max.message.bytes.",
    )
