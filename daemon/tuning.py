"""Keeps the learner's tuning up to date without letting it take over the machine."""

from collections.abc import Iterator

from ..models.learners.base import Learner
from .background import Recurring

_OUTDATED_SHARE = 0.1


class Tuning(Recurring):
    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self._learner = learner
        self._changes = learner.memory.labels.counts.sum()  # since the last tuning began
        self.finished = 0  # runs

    def note_changes(self, count: int) -> None:
        self._changes += count

    @property
    def wanted(self) -> bool:
        return bool(self._changes)

    @property
    def outdated(self) -> bool:
        return bool(self._changes > _OUTDATED_SHARE * self._learner.memory.labels.counts.sum())

    def _run(self) -> Iterator[None]:
        self._changes = 0
        yield from self._learner.tune()
        self.finished += 1
