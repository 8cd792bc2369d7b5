"""An awaited event is one that a caller sent to Kafka, and whose effects that caller wants."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...memory.ledger import Effects, Stamped, time_of

_Name = tuple[int, str, str | None]


class AwaitedEvents:
    """This knows events again when they come back from the topic, by time, kind and id."""

    def __init__(self) -> None:
        self._waiting: dict[_Name, list[Effects]] = {}

    @contextmanager
    def watch(self, events: Sequence[Stamped]) -> Iterator[list[Effects]]:
        """Give a list that gains the effects of each event once it is applied."""
        effects: list[Effects] = []
        names = [_name_of(each) for each in events]
        self._waiting.update(dict.fromkeys(names, effects))
        try:
            yield effects
        finally:
            for name in names:
                self._waiting.pop(name, None)

    def note(self, events: Sequence[Stamped], effects: Sequence[Effects]) -> None:
        for event, own in zip(events, effects, strict=True) if self._waiting else ():
            if (wanted := self._waiting.pop(_name_of(event), None)) is not None:
                wanted.append(own)


def _name_of(stamped: Stamped) -> _Name:
    stamp, event = stamped
    return time_of(stamp), event.kind, getattr(event, "id", None)
