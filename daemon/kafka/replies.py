"""Gets each reply to its caller, by the headers that Spring's request/reply sets."""

import logging
import threading
import time
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import orjson
from kafka import errors

from ..calls import Reply
from ..metrics import Metrics
from ..settings import KafkaSettings
from .connection import patiently
from .publisher import Publisher, too_large
from .records import Outgoing, header

log = logging.getLogger(__name__)

_CORRELATION = "kafka_correlationId"
_SHUN_SECONDS = 60.0


class ReplySender:
    """A reply that cannot go where it was asked for goes to the predictions topic."""

    def __init__(
        self, settings: KafkaSettings, publisher: Publisher, metrics: Metrics, stop: threading.Event
    ) -> None:
        self._settings = settings
        self._publisher = publisher
        self._metrics = metrics
        self._stop = stop
        self._shunned: dict[str, float] = {}  # reply topics that failed, and until when

    def send(self, records: list[Any], replies: list[Reply]) -> None:
        default = self._settings.predictions_topic
        by_topic: dict[str, list[Outgoing]] = {}
        for record, reply in zip(records, replies, strict=True):
            outgoing = self._address(record, reply)
            by_topic.setdefault(outgoing.topic, []).append(outgoing)
        waiting = by_topic.pop(default, [])
        for topic, group in by_topic.items():
            waiting += [o._replace(topic=default, partition=None) for o in self._try(topic, group)]
        # If a reply is too large, say so; if that is too, its key or header is the cause.
        waiting = [o._replace(value=_refusal(o.value)) for o in self._insist(waiting)]
        self._insist([o._replace(key=None, headers=()) for o in self._insist(waiting)])

    def _try(self, topic: str, group: list[Outgoing]) -> list[Outgoing]:
        """Once only: one caller's broken topic must not hold up everyone's replies."""
        try:
            return _unsent(group, self._publisher.send(group))
        except errors.KafkaError as error:
            self._shun(topic, str(error))
            return group

    def _insist(self, group: list[Outgoing]) -> list[Outgoing]:
        send = partial(self._publisher.send, group)
        return _unsent(group, patiently(self._settings, self._stop, send))

    def _address(self, record: Any, reply: Reply) -> Outgoing:
        correlation = header(record, _CORRELATION)
        headers = () if correlation is None else ((_CORRELATION, correlation),)
        topic, partition = self._route(record)
        return Outgoing(topic, orjson.dumps(reply), record.key, headers, partition)

    def _route(self, record: Any) -> tuple[str, int | None]:
        """Where the request asks for its reply to go, if that is allowed and exists."""
        default = self._settings.predictions_topic
        topic = (header(record, "kafka_replyTopic") or b"").decode(errors="replace")[
            :250
        ] or default
        wanted = header(record, "kafka_replyPartition") or b""
        if topic == default and not wanted:
            return default, None
        if topic != default and not self._allows(topic):
            self._metrics.errors.labels("reply_topic").inc()
            return default, None
        try:
            partitions = self._publisher.partitions(topic)
        except (errors.KafkaError, ValueError) as error:  # the latter for an illegal name
            self._shun(topic, str(error))
            return default, None
        partition = int.from_bytes(wanted) if len(wanted) == 4 else None
        return topic, partition if partition in partitions else None

    def _allows(self, topic: str) -> bool:
        if self._shunned.get(topic, 0) > time.monotonic():
            return False
        listed = any(fnmatchcase(topic, pattern) for pattern in self._settings.reply_topics)
        if listed and topic not in self._settings.topics:
            return True
        self._shun(topic, "EVERLEARN_KAFKA__REPLY_TOPICS does not allow it")
        return False

    def _shun(self, topic: str, reason: str) -> None:
        if len(self._shunned) > 1000:
            self._shunned.clear()
        self._shunned[topic] = time.monotonic() + _SHUN_SECONDS
        log.warning(
            "A reply topic cannot be used, so its replies go to the predictions topic.",
            extra={"topic": topic, "reason": reason},
        )


def _unsent(group: list[Outgoing], sent: list[bool]) -> list[Outgoing]:
    return [outgoing for outgoing, fitted in zip(group, sent, strict=True) if not fitted]


def _refusal(reply: bytes) -> bytes:
    return orjson.dumps(too_large().reply(orjson.loads(reply)["id"]))
