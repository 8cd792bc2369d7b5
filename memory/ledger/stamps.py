"""Stamps put events in one total order, whatever order they arrive in."""

import struct
import threading
import time
from typing import NewType

# Microseconds, partition and offset, big-endian, so that Python and SQLite sort them alike.
Stamp = NewType("Stamp", bytes)

_LAYOUT = struct.Struct(">QIQ")
_LATEST = 2**63 - 1


def make_stamp(microseconds: int, partition: int = 0, offset: int = 0) -> Stamp:
    return Stamp(_LAYOUT.pack(min(max(microseconds, 0), _LATEST), partition, offset))


def time_of(stamp: Stamp) -> int:
    return int.from_bytes(stamp[:8])


def place_of(stamp: Stamp) -> dict[str, int]:
    """Say where in its topic the event is, for a log line."""
    _, partition, offset = _LAYOUT.unpack(stamp)
    return {"partition": partition, "offset": offset}


def now() -> int:
    return time.time_ns() // 1000


class Clock:
    """Stamps for events not from Kafka. They increase even when the wall clock steps back."""

    def __init__(self, last: int = 0) -> None:
        self.last = last
        self._lock = threading.Lock()

    def take(self, count: int) -> list[Stamp]:
        with self._lock:
            first = max(now(), self.last + 1)
            self.last = first + count - 1
        return [make_stamp(microseconds) for microseconds in range(first, first + count)]
