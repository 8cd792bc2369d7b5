"""Answers the requests topic, sharing it with other replicas through a consumer group."""

from concurrent.futures import Future, wait
from typing import Any

from ...calls import Reply
from ...errors import RequestError
from ...protocol.request_batch import RequestBatch
from ...runtime.worker import Worker
from ..client import Clients, Membership, Publisher, event_record, stamp_of
from ..formats.reader import RecordReader
from .replies import Answered, ReplySender

_POLL_RECORDS = 256
_POLL_SECONDS = 0.5


class RequestConsumer:
    """This answers requests, and commits each one's offset only after Kafka has its reply."""

    def __init__(
        self, worker: Worker, clients: Clients, reader: RecordReader, publisher: Publisher
    ) -> None:
        self._worker = worker
        self._clients = clients
        self._settings = clients.settings
        self._reader = reader
        self._publisher = publisher
        place = worker.settings.state_dir.resolve()
        self._membership = Membership(clients, "requests", self._settings.requests_topic, place)
        self._early: list[Any] = []
        self._replies = ReplySender(clients, publisher, worker.metrics)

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

    def _answer(self, records: list[Any]) -> list[Answered]:
        read = [self._read(record) for record in records]
        asking = {row: request for row, (_, request) in enumerate(read) if request is not None}
        batch = RequestBatch(self._worker.parser, self._worker.metrics, list(asking.values()))
        futures = self._worker.answer(batch.requests, force=True)
        self._wait(futures)
        batch.fill([reply for future in futures for reply in future.result()])
        events = batch.to_remember([stamp_of(records[row]) for row in asking])
        topic = self._settings.writes_topic
        outgoing = [event_record(topic, *each) for each in events]
        # A caller who may not have its request remembered is told so, and holds no one up.
        failures = self._publisher.deliver(outgoing, give_up_if_denied=True)
        errors = [self._publisher.error_reply(topic, each) if each else None for each in failures]
        replies = dict(zip(asking, batch.finish(errors), strict=True))
        return [
            Answered(record, content, replies.get(row))
            for row, (record, (content, _)) in enumerate(zip(records, read, strict=True))
        ]

    def _read(self, record: Any) -> tuple[bytes | None, Any]:
        """Give the record as a JSON object if it is one; and its request, its error, or None."""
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
        """Wait for the answers, and keep polling, or the group would drop this member."""
        while wait(futures, _POLL_SECONDS).not_done:
            self._early += self._membership.stay()
