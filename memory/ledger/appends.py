"""An append is a batch in which every example is new. With nothing to merge, it goes as columns."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from ..keys import Keys
from .changes import Changes
from .events import Input, Stamped
from .ledger import Ledger
from .records import NEVER, NO_LABEL, Kind, Stored

_PARTS = attrgetter("id", "input", "label", "subject", "confirmed", "answer")


class Append:
    """This writes the rows that `Merge` would, without a draft and versions for each.

    The events must be upserts with inputs, of distinct ids that the ledger knows nothing of.
    """

    def __init__(self, ledger: Ledger, events: Sequence[Stamped]) -> None:
        self._ledger = ledger
        self._stamps, upserts = zip(*events, strict=True)
        self._parts: list[Sequence[Any]] = list(zip(*map(_PARTS, upserts), strict=True))

    def write(
        self,
        position: int,
        priorities_of: Mapping[str, int],
        encode: Callable[[list[Input]], Keys],
        changes: Changes,
    ) -> list[Kind]:
        """Write the examples after a position, note them in `changes`, and give their kinds."""
        ledger, stamps = self._ledger, self._stamps
        ids, inputs, sent, subjects, confirmed, answers = self._parts
        size = len(ids)
        numbers, priorities = (
            range(position + 1, position + size + 1),
            list(map(priorities_of.__getitem__, ids)),
        )
        labels = list(map(ledger.rules.resolve, sent, stamps)) if ledger.rules.renames else sent
        kinds = [Kind.UNLABELED if label is None else Kind.LABELED for label in labels]
        answers = [each and each.stored() for each in answers]
        ledger.write_columns(
            {
                "number": numbers,
                "id": ids,
                "priority": priorities,
                "position": numbers,
                "digest": [each.digest for each in inputs],
                "input_stamp": stamps,
                "remembered": [False] * size,
                "sent_label": sent,
                "label_stamp": self._stamps_of(sent),
                "label": labels,
                "confirmed": [bool(each and s) for each, s in zip(confirmed, sent, strict=True)],
                "answer": answers,
                "subject": subjects,
                "subject_stamp": self._stamps_of(subjects),
                "served_stamp": [NEVER] * size,
                "kind": kinds,
                "stamp": stamps,
            }
        )
        ledger.index_ids(dict(zip(ids, zip(priorities, numbers, strict=True), strict=True)))
        keys = encode(list(inputs)).split()
        ledger.write_inputs(
            [
                (n, key, each.payload, each.features)
                for n, key, each in zip(numbers, keys, inputs, strict=True)
            ]
        )
        names = [label or NO_LABEL for label in labels]
        stored = list(map(Stored, numbers, names, priorities, keys, answers))
        changes.added += [each for each in stored if each.label]
        changes.added_unlabeled += [each for each in stored if not each.label]
        for kind in (Kind.LABELED, Kind.UNLABELED):
            ledger.counts[kind] += kinds.count(kind)
        return kinds

    def _stamps_of(self, values: Sequence[str | None]) -> Sequence[bytes]:
        if None not in values:
            return self._stamps
        return [NEVER if v is None else s for v, s in zip(values, self._stamps, strict=True)]
