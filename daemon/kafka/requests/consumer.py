"""Answers the requests topic, sharing it with other replicas through a consumer group."""

from collections.abc import Callable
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
        self,
        worker: Worker,
        clients: Clients,
        readers: dict[str, RecordReader],
        publisher: Publisher,
    ) -> None:
        self._worker = worker
        self._clients = clients
        self._settings = clients.settings
        self._readers = readers
        self._reader = next(iter(readers.values()))  # for what is the same for all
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
        messages = {row: message for row, (_, message) in enumerate(read) if message is not None}
        asked = {name: self._requests_of(name, messages) for name in self._readers}
        answers = self._ask({name: each for name, each in asked.items() if each}, records)
        replies = answers.get("", {})
        if router := self._worker.router:
            for row, message in messages.items():
                own = {name: each[row] for name, each in answers.items() if row in each}
                if own or _attempt(self._reader.request_in, message) is not None:
                    replies[row] = router.join(message, own)
                    self._worker.metrics.count_shared_reply(replies[row], own)
        return [
            Answered(record, content, replies.get(row))
            for row, (record, (content, _)) in enumerate(zip(records, read, strict=True))
        ]

    def _requests_of(self, name: str, messages: dict[int, Any]) -> dict[int, Any]:
        """Give by row what one model is asked: a request, or the error that stands for it."""
        reader, refusal = self._readers[name], self._worker.models[name].refusal()
        taken = (row for row, each in messages.items() if _attempt(reader.takes, each) is True)
        requests = {row: _attempt(reader.request_in, messages[row]) for row in taken}
        return {row: refusal or each for row, each in requests.items() if each is not None}

    def _ask(
        self, asked: dict[str, dict[int, Any]], records: list[Any]
    ) -> dict[str, dict[int, Reply]]:
        batches, futures, replies = {}, {}, {}
        for name, requests in asked.items():
            model = self._worker.models[name]
            batches[name] = RequestBatch(model.parser, model.metrics, list(requests.values()))
            futures[name] = model.answer(batches[name].requests, force=True)
        self._wait([future for each in futures.values() for future in each])
        topic = self._settings.writes_topic
        for name, batch in batches.items():
            batch.fill([reply for future in futures[name] for reply in future.result()])
            events = batch.to_remember([stamp_of(records[row]) for row in asked[name]])
            outgoing = [event_record(topic, *each, name) for each in events]
            # A caller who may not have its request remembered is told so, and holds no one up.
            failures = self._publisher.deliver(outgoing, give_up_if_denied=True)
            errors = [self._publisher.error_reply(topic, e) if e else None for e in failures]
            replies[name] = dict(zip(asked[name], batch.finish(errors), strict=True))
        return replies

    def _read(self, record: Any) -> tuple[bytes | None, Any]:
        """Give the record as a JSON object if it is one; and its message, its error, or None."""
        if record.value is None and self._reader.passes_tombstones:
            return None, None
        try:
            content = self._reader.json_of(record)
            if not isinstance(message := self._reader.message_in(content), dict):
                raise RequestError("invalid_input", "A message must be a JSON object.")
        except RequestError as error:
            return None, error
        return content, message

    def _wait(self, futures: list[Future[list[Reply]]]) -> None:
        """Wait for the answers, and keep polling, or the group would drop this member."""
        while wait(futures, _POLL_SECONDS).not_done:
            self._early += self._membership.stay()


def _attempt(read: Callable[[Any], Any], message: Any) -> Any:
    try:
        return read(message)
    except RequestError as error:
        return error
