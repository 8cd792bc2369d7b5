"""A caller's batch of requests, from the messages to one reply for each."""

from collections.abc import Sequence
from typing import Any

from ...memory.ledger import Remember, Stamp, Stamped
from ..calls import Reply
from ..errors import RequestError
from ..observe.metrics import Metrics
from .parser import Parser, Request, parse_each


class RequestBatch:
    """This holds a caller's requests. A transport calls `fill`, `to_remember`, then `finish`."""

    def __init__(self, parser: Parser, metrics: Metrics, messages: Sequence[Any]) -> None:
        self._metrics = metrics
        self._task = parser.task
        self.size = len(messages)
        with metrics.time("parse"):
            parsed = parse_each(parser.request, messages)
        self._sound = {row: each for row, each in enumerate(parsed) if isinstance(each, Request)}
        self._replies = {
            row: error.reply(parser.id_of(messages[row]))
            for row, error in enumerate(parsed)
            if isinstance(error, RequestError)
        }
        self._remembered = [row for row, request in self._sound.items() if request.remember]
        self.requests = list(self._sound.values())

    def fill(self, answers: Sequence[Reply]) -> None:
        self._replies.update(zip(self._sound, answers, strict=True))

    def to_remember(self, stamps: Sequence[Stamp]) -> list[Stamped]:
        """The events that must be durable before the replies go. `stamps` has one a message."""
        events: list[Stamped] = []
        for row in self._remembered:
            request, served = self._sound[row], self._task.served(self._replies[row])
            assert request.id is not None
            events.append(
                (stamps[row], Remember(request.id, request.input, served, request.subject))
            )
        return events

    def finish(self, failures: Sequence[RequestError | None] = ()) -> list[Reply]:
        """Give the replies. `failures` tells why each remembered event was not written."""
        for row, failure in zip(self._remembered, failures, strict=False):
            if failure:
                self._replies[row] = failure.reply(self._sound[row].id)
        replies = [reply for _, reply in sorted(self._replies.items())]
        for reply in replies:
            self._metrics.count_reply(reply)
        return replies
