"""Expiry drops the examples that have grown older than `ledger.max_age`."""

import time
from typing import TYPE_CHECKING

from ...memory.job import Job, Need, Priority
from ...memory.ledger import Changes, make_stamp, now

if TYPE_CHECKING:
    from .model import Model

_PERIOD_SECONDS = 1.0


class Expiry(Job):
    """This job makes an empty commit when none has come, since every commit applies the limits."""

    pending = False
    priority = Priority.TIMER

    def __init__(self, model: "Model", max_age: float | None) -> None:
        self._model = model
        self._max_age = max_age
        self._checked_at = time.monotonic()

    @property
    def due(self) -> bool:
        waited = time.monotonic() - self._checked_at > _PERIOD_SECONDS
        return self._max_age is not None and waited and self._model.writable

    def step(self) -> None:
        self._checked_at = time.monotonic()
        oldest = make_stamp(now() - int((self._max_age or 0) * 1e6))
        if self._model.ledger.older_than(oldest, limit=1):
            self._model.apply([])

    def finish(self, need: Need = Need.SETTLE) -> None:
        if need is Need.SETTLE:
            self._model.apply([])

    def after_commit(self, changes: Changes) -> None:
        self._checked_at = time.monotonic()
