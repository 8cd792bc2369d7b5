"""A caller's batch of requests, from the messages to one reply for each."""

from collections.abc import Sequence
from typing import Any

from ..memory.events import Remember
from ..memory.stamps import Stamp
from .calls import Reply
from .core import Core, Stamped
from .errors import RequestError
from .messages import Request, parse_each


class Exchange:
    """A transport has `requests` answered, calls `fill`, writes `to_remember`, and `finish`es."""

    def __init__(self, core: Core, messages: Sequence[Any]) -> None:
        self._metrics = core.metrics
        with core.metrics.time("parse"):
            parsed = parse_each(core.parser.request, messages)
        self._sound = {row: each for row, each in enumerate(parsed) if isinstance(each, Request)}
        self._replies = {
            row: error.reply(core.parser.id_of(messages[row]))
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
            request, reply = self._sound[row], self._replies[row]
            answer = reply["answer"]["text"] if "answer" in reply else reply["label"]
            assert request.id is not None
            events.append(
                (stamps[row], Remember(request.id, request.input, answer, request.subject))
            )
        return events

    def finish(self, failures: Sequence[RequestError | None] = ()) -> list[Reply]:
        """`failures`, if given, tells for each remembered event why it was not written."""
        for row, failure in zip(self._remembered, failures, strict=False):
            if failure:
                self._replies[row] = failure.reply(self._sound[row].id)
        replies = [reply for _, reply in sorted(self._replies.items())]
        for reply in replies:
            self._metrics.count_reply(reply)
        return replies
