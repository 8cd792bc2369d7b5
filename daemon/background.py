"""Work that no caller waits for, cut into steps so that requests can come between them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

from .metrics import Metrics

_USUAL_SHARE, _FIRST_SHARE, _URGENT_SHARE = 0.1, 0.2, 0.5
_REST_FACTOR = 3  # under a trickle of changes, rest this many times as long as a run took


class Chore(Protocol):
    goes_first: bool  # it makes the others' steps cheaper, and comes to an end

    @property
    def pending(self) -> bool: ...

    @property
    def due(self) -> bool: ...

    @property
    def urgent(self) -> bool:
        """It has fallen so far behind that it needs more than its share of a busy worker."""

    def step(self) -> None: ...


class Recurring(ABC):
    """A chore that rests between runs, unless so much has changed that it is outdated."""

    urgent = goes_first = False

    def __init__(self) -> None:
        self._steps: Iterator[None] | None = None
        self._spent = self._rested_at = 0.0

    @property
    @abstractmethod
    def wanted(self) -> bool:
        """Something has changed since the last run began."""

    @property
    @abstractmethod
    def outdated(self) -> bool: ...

    @abstractmethod
    def _run(self) -> Iterator[None]: ...

    @property
    def running(self) -> bool:
        return self._steps is not None

    @property
    def pending(self) -> bool:
        return self.running or self.wanted

    @property
    def due(self) -> bool:
        rested = time.monotonic() >= self._rested_at
        return self.running or self.outdated or (self.wanted and rested)

    def step(self) -> None:
        if self._steps is None:
            self._steps, self._spent = self._run(), 0.0
        started = time.monotonic()
        done = next(self._steps, True)
        self._spent += time.monotonic() - started
        if done:
            self._steps = None
            self._rested_at = time.monotonic() + _REST_FACTOR * self._spent


class Background:
    """Chores take turns. Each is given with the name of its stage in the metrics."""

    def __init__(self, chores: list[tuple[str, Chore]], metrics: Metrics) -> None:
        self._chores = chores
        self._turn = 0
        self._metrics = metrics

    @property
    def pending(self) -> bool:
        return any(chore.pending for _, chore in self._chores)

    @property
    def due(self) -> bool:
        return any(chore.due for _, chore in self._chores)

    @property
    def share(self) -> float:
        """Of a busy worker's time. A rebuild must copy keys faster than new ones come."""
        if any(chore.urgent for _, chore in self._chores):
            return _URGENT_SHARE
        first = any(chore.goes_first and chore.due for _, chore in self._chores)
        return _FIRST_SHARE if first else _USUAL_SHARE

    def step(self) -> None:
        due = [(stage, chore) for stage, chore in self._chores if chore.due]
        if due := [each for each in due if each[1].goes_first] or due:
            self._turn += 1
            stage, chore = due[self._turn % len(due)]
            with self._metrics.time(stage):
                chore.step()

    def finish(self, *stages: str) -> None:
        """Do the chores of these stages, or all, to the end and in order."""
        for stage, chore in self._chores:
            while (stage in stages or not stages) and chore.pending:
                with self._metrics.time(stage):
                    chore.step()
