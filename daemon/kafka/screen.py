"""Turns records into events, and the bad ones into dead letters."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from ...memory.events import Event, Forget
from ...memory.stamps import Stamp
from ..errors import RequestError
from ..metrics import Metrics
from ..settings import Settings
from ..wire import decode
from .connection import patiently
from .publisher import Publisher
from .records import dead_letter, stamp_of

log = logging.getLogger(__name__)

T = TypeVar("T")

_CUTS = (None, 4096, 0)  # how much of a dead letter to send, until it fits


class Screen:
    """With no publisher, bad records are only counted and logged: another process sends them."""

    def __init__(
        self,
        settings: Settings,
        parse: Callable[[Any], Event],
        metrics: Metrics,
        publisher: Publisher | None,
        stop: threading.Event,
    ) -> None:
        self._settings = settings.kafka
        self._message_bytes = settings.limits.message_bytes
        self._parse = parse
        self._metrics = metrics
        self._publisher = publisher
        self._stop = stop

    def events(self, records: Sequence[Any]) -> list[tuple[Stamp, Event] | None]:
        return self.sift(records, self._event_of)

    def sift(self, records: Sequence[Any], read: Callable[[Any], T]) -> list[T | None]:
        """None for a record to pass over. Dead letters are safe in Kafka when this returns."""
        if not records:
            return []
        found: list[T | None] = []
        rejected = []
        with self._metrics.time("parse"):
            for record in records:
                try:
                    found.append(read(record))
                except RequestError as error:
                    found.append(None)
                    rejected.append((record, error))
        self.bury(rejected)
        return found

    def bury(self, rejected: list[tuple[Any, RequestError]]) -> None:
        if not rejected:
            return
        buried = self._send(self._publisher, rejected) if self._publisher else 0
        self._metrics.dead_letters.inc(buried)
        for _, error in rejected:
            self._metrics.reject_event(error.code)
        record, error = rejected[0]
        place = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
        counts = {"count": len(rejected), "dead_letters": buried}
        log.warning("Rejected events. The first: %s", error.message, extra=place | counts)

    def _event_of(self, record: Any) -> tuple[Stamp, Event] | None:
        if record.value is not None:
            return stamp_of(record), self._parse(decode(record.value, self._message_bytes))
        if self._settings.tombstone_forgets and record.key:
            example_id = record.key.decode(errors="surrogateescape")
            return stamp_of(record), self._parse({"op": Forget.kind, "id": example_id})
        self._metrics.events.labels("tombstone", "skipped").inc()
        return None

    def _send(self, publisher: Publisher, rejected: list[tuple[Any, RequestError]]) -> int:
        topic, waiting = self._settings.dead_letter_topic, rejected
        for cut in _CUTS:
            letters = [dead_letter(topic, record, error, cut) for record, error in waiting]
            sent = patiently(self._settings, self._stop, partial(publisher.send, letters))
            waiting = [entry for entry, fitted in zip(waiting, sent, strict=True) if not fitted]
        return len(rejected) - len(waiting)
