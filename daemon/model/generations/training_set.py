"""Tuned weights cannot forget, so the erasures among their training examples are counted."""

from ....memory.ledger import Changes, Ledger
from ....models.encoders.provenance import Provenance
from ...calls import Reply


class TrainingSet:
    """These are the examples that an encoder was fine-tuned on. A frozen one has none."""

    def __init__(self, ledger: Ledger, provenance: Provenance | None) -> None:
        self._ledger = ledger
        self.priorities = provenance.priorities if provenance else frozenset()
        self._time = provenance.time if provenance else 0
        self.erased = ledger.erased_among(self.priorities, self._time)

    def after_commit(self, changes: Changes) -> None:
        if touched := self.priorities.intersection(changes.erased_priorities):
            self.erased |= self._ledger.erased_among(touched, self._time)

    def report(self) -> Reply:
        counts = {"examples": len(self.priorities), "erased": len(self.erased)}
        return {"trained_on": counts} if self.priorities else {}
