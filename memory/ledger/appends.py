"""An append is a batch in which every example is new. With nothing to merge, it goes as columns."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from ..keys import Keys
from .columns import Events, StoredColumns
from .events import Input
from .ledger import Ledger
from .records import NEVER, NO_LABEL, Kind

_PARTS = attrgetter("input", "id", "label", "subject", "confirmed", "answer")
_INPUT_PARTS = attrgetter("digest", "payload", "features")


class Append:
    """This writes the rows that `Merge` would, without a draft and versions for each.

    The events must be upserts with inputs, of distinct ids that the ledger knows nothing of.
    """

    def __init__(
        self, ledger: Ledger, events: Events, encode: Callable[[list[Input]], Keys]
    ) -> None:
        self._ledger, self._stamps = ledger, events.stamps
        self._parts: list[Sequence[Any]]
        if given := events.vectors:
            none, empty = [None] * len(given), [b""] * len(given)
            self._parts = [given.ids, given.labels, given.subjects, none, none]
            self._parts += [given.digests, empty, empty]
            self._keys = given.keys
        else:
            inputs, *parts = zip(*map(_PARTS, events.rows), strict=True)
            self._parts = [*parts, *zip(*map(_INPUT_PARTS, inputs), strict=True)]
            self._keys = encode(list(inputs))

    def write(
        self, position: int, priorities_of: Mapping[str, int]
    ) -> tuple[StoredColumns, list[Kind]]:
        """Write the examples after a position, and give them with their kinds."""
        ledger, stamps = self._ledger, self._stamps
        ids, sent, subjects, confirmed, answers, digests, payloads, features = self._parts
        size = len(ids)
        numbers = range(position + 1, position + size + 1)
        priorities = list(map(priorities_of.__getitem__, ids))
        labels = list(map(ledger.rules.resolve, sent, stamps)) if ledger.rules.renames else sent
        kind_of = Kind.LABELED, Kind.UNLABELED
        kinds = [kind_of[label is None] for label in labels]
        answers = [each and each.stored() for each in answers]
        ledger.write_columns(
            {
                "number": numbers,
                "id": ids,
                "priority": priorities,
                "position": numbers,
                "digest": digests,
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
        ledger.index_ids(priorities, numbers)
        ledger.write_inputs(numbers, self._keys, payloads, features)
        for kind in kind_of:
            ledger.counts[kind] += kinds.count(kind)
        names = [label or NO_LABEL for label in labels]
        return StoredColumns(numbers, names, priorities, self._keys, answers), kinds

    def _stamps_of(self, values: Sequence[str | None]) -> Sequence[bytes]:
        if None not in values:
            return self._stamps
        return [NEVER if v is None else s for v, s in zip(values, self._stamps, strict=True)]
