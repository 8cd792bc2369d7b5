"""The labels in use, each with a count and a class number."""

import heapq
from collections.abc import Iterable

import numpy as np

from .keys import Ints
from .records import NO_LABEL

NO_CLASS = -1  # of an unlabelled example


class Labels:
    """A label's class is its column in a learner's scores. It is freed with its last example."""

    def __init__(self) -> None:
        self.classes: dict[str, int] = {}
        self.names: list[str] = []  # by class; a free class has the count 0
        self.counts: Ints = np.zeros(0, np.int64)
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self.classes)

    def classes_of(self, labels: Iterable[str]) -> Ints:
        """The class of each label, opening one for a new label."""
        classes = np.array([self._class_of(label) for label in labels], np.int64)
        self.counts = np.pad(self.counts, (0, len(self.names) - len(self.counts)))
        return classes

    def count(self, added: Ints, removed: Ints) -> None:
        size = len(self.counts)
        self.counts += np.bincount(added, minlength=size) - np.bincount(removed, minlength=size)
        for emptied in np.unique(removed[self.counts[removed] == 0]).tolist():
            del self.classes[self.names[emptied]]
            self.names[emptied] = ""
            heapq.heappush(self._free, emptied)

    def as_dict(self) -> dict[str, int]:
        """Examples by label, the largest first."""
        counts = {label: int(self.counts[number]) for label, number in self.classes.items()}
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    def _class_of(self, label: str) -> int:
        if label not in self.classes:
            if label == NO_LABEL:
                return NO_CLASS
            if not self._free:
                self._free.append(len(self.names))
                self.names.append("")
            self.classes[label] = heapq.heappop(self._free)
            self.names[self.classes[label]] = label
        return self.classes[label]
