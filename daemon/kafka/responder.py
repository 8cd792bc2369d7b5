"""Answers the requests topic, sharing it with other replicas through a consumer group."""

from concurrent.futures import Future, wait
from typing import Any

from ..calls import Reply
from ..errors import RequestError
from ..exchange import Exchange
from ..worker import Worker
from .clients import Clients
from .membership import Membership
from .publisher import Publisher
from .reader import RecordReader
from .records import event_record, stamp_of
from .replies import Exchanged, ReplySender

_POLL_RECORDS = 256
_POLL_SECONDS = 0.5


class Responder:
    """Commits a request's offset only after Kafka has its reply."""

    def __init__(
        self, worker: Worker, clients: Clients, reader: RecordReader, publisher: Publisher
    ) -> None:
        self._worker = worker
        self._core = worker.core
        self._clients = clients
        self._settings = clients.settings
        self._reader = reader
        self._publisher = publisher
        place = self._core.settings.state_dir.resolve()
        self._membership = Membership(clients, "requests", self._settings.requests_topic, place)
        self._early: list[Any] = []
        self._replies = ReplySender(clients, publisher, self._core.metrics)

    def run(self) -> None:
        try:
            while not self._clients.stop.is_set():
                records = self._early or self._membership.poll(_POLL_RECORDS)
                self._early = []
                if records:
                    self._replies.send(self._answer(list(filter(self._reader.is_request, records))))
                    self._membership.commit({r.partition: r.offset + 1 for r in records})
        finally:
            self._membership.leave()

    def _answer(self, records: list[Any]) -> list[Exchanged]:
        read = [self._read(record) for record in records]
        asking = {row: request for row, (_, request) in enumerate(read) if request is not None}
        exchange = Exchange(self._core, list(asking.values()))
        futures = self._worker.answer(exchange.requests, force=True)
        self._wait(futures)
        exchange.fill([reply for future in futures for reply in future.result()])
        events = exchange.to_remember([stamp_of(records[row]) for row in asking])
        topic = self._settings.writes_topic
        outgoing = [event_record(topic, *each) for each in events]
        # A caller who may not have its request remembered is told so, and holds no one up.
        failures = self._publisher.deliver(outgoing, give_up_if_denied=True)
        errors = [self._publisher.error_reply(topic, each) if each else None for each in failures]
        replies = dict(zip(asking, exchange.finish(errors), strict=True))
        return [
            Exchanged(record, content, replies.get(row))
            for row, (record, (content, _)) in enumerate(zip(records, read, strict=True))
        ]

    def _read(self, record: Any) -> tuple[bytes | None, Any]:
        """The record as a JSON object if it is one; and its request, its error, or None."""
        if record.value is None and self._reader.passes_tombstones:
            return None, None
        whole = None
        try:
            content = self._reader.json_of(record)
            if not isinstance(message := self._reader.message_in(content), dict):
                raise RequestError("invalid_input", "A message must be a JSON object.")
            whole = content
            return whole, self._reader.request_in(message)
        except RequestError as error:
            return whole, error

    def _wait(self, futures: list[Future[list[Reply]]]) -> None:
        """However long the answers take, keep polling, or the group would drop this member."""
        while wait(futures, _POLL_SECONDS).not_done:
            self._early += self._membership.stay()
