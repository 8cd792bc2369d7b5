"""Keeps the learner's tuning up to date without letting it take over the machine."""

import time
from collections.abc import Iterator

from ..models.learners.base import Learner
from .metrics import Metrics

_OUTDATED_SHARE = 0.1
_REST_FACTOR = 3  # under a trickle of changes, rest this many times as long as a tuning took


class Tuning:
    def __init__(self, learner: Learner, metrics: Metrics) -> None:
        self._learner = learner
        self._metrics = metrics
        self._changes = learner.memory.labels.counts.sum()  # since the last tuning began
        self._steps: Iterator[None] | None = None
        self._spent = self._rested_at = 0.0

    def note_changes(self, count: int) -> None:
        self._changes += count

    @property
    def pending(self) -> bool:
        return bool(self._changes) or self._steps is not None

    @property
    def outdated(self) -> bool:
        """So much has changed that the last tuning may no longer fit."""
        return bool(self._changes > _OUTDATED_SHARE * self._learner.memory.labels.counts.sum())

    @property
    def due(self) -> bool:
        rested = time.monotonic() >= self._rested_at
        return self._steps is not None or self.outdated or (self.pending and rested)

    def step(self) -> None:
        if self._steps is None:
            self._steps, self._changes, self._spent = self._learner.tune(), 0, 0.0
        started = time.monotonic()
        with self._metrics.time("tune"):
            done = next(self._steps, True)
        self._spent += time.monotonic() - started
        if done:
            self._steps = None
            self._rested_at = time.monotonic() + _REST_FACTOR * self._spent

    def finish(self) -> None:
        while self.pending:
            self.step()
