"""Renames, retirements and reverts are kept as stamped rules, as older records may still arrive."""

import bisect
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple, Self

from .stamps import Stamp, make_stamp, time_of
from .tags import is_tag_set, join_tags, labels_in

SET_ASIDE = "everlearn set aside "  # starts the name that a label has while a rule is being undone

Rule = tuple[Stamp, str, str | None]  # with the label, and its new name


class Window(NamedTuple):
    """A window is a revert as it is stored. It voids the stamps from `start` to before `end`."""

    stamp: Stamp
    start: Stamp
    end: Stamp

    @classmethod
    def of(cls, stamp: Stamp, since: int, until: int | None) -> Self:
        end = stamp if until is None else min(stamp, make_stamp(until + 1))
        return cls(stamp, make_stamp(since), end)


class Rules:
    """These are all the rules. A revert may void a rename, or an earlier revert."""

    def __init__(self, rules: Iterable[Rule], reverts: Iterable[Window] = ()) -> None:
        self.reverts = sorted(reverts)
        self.in_force: list[Window] = []
        for revert in reversed(self.reverts):
            if not self.voids(revert.stamp):
                self.in_force.append(revert)
        self.renames: list[Rule] = []  # void ones too
        self.latest = max((each.stamp for each in self.reverts), default=b"")
        self._by_label: dict[str, list[tuple[Stamp, str | None]]] = {}
        self._in_order: list[Rule] = []
        self._ends: dict[tuple[str, int], str | None] = {}  # where a label's nth rule leads at last
        for rule in rules:
            self.add(*rule)

    def voids(self, stamp: Stamp) -> bool:
        return bool(self.in_force) and any(w.start <= stamp < w.end for w in self.in_force)

    def reverted(self, window: Window) -> "Rules":
        """Give the rules as they would be after one more revert."""
        return Rules(self.renames, [*self.reverts, window])

    def add(self, stamp: Stamp, label: str, to: str | None) -> None:
        self.renames.append((stamp, label, to))
        self.latest = max(self.latest, stamp)
        if not self.voids(stamp):
            self._ends.clear()
            bisect.insort(self._by_label.setdefault(label, []), (stamp, to), key=itemgetter(0))
            bisect.insort(self._in_order, (stamp, label, to), key=itemgetter(0))

    def ahead(self, stamp: Stamp) -> list[tuple[int, str, str | None]]:
        """Give the time, label and new name of each later rule that changes a label given now."""
        later = self._in_order[bisect.bisect_right(self._in_order, stamp, key=itemgetter(0)) :]
        return [
            (time_of(at), label, to)
            for at, label, to in later
            if not (label.startswith(SET_ASIDE) or (to or "").startswith(SET_ASIDE))
            and self.resolve(label, stamp) != label
        ]

    def resolve(self, label: str | None, stamp: Stamp) -> str | None:
        """Say what a label given at `stamp` is called after all later rules; None if retired."""
        if self._in_order and label and is_tag_set(label):
            return join_tags(filter(None, (self.resolve(tag, stamp) for tag in labels_in(label))))
        passed = []
        while label is not None and (rules := self._by_label.get(label)):
            following = bisect.bisect_right(rules, stamp, key=itemgetter(0))
            if following == len(rules):
                break
            if (label, following) in self._ends:
                label = self._ends[label, following]
                break
            passed.append((label, following))
            stamp, label = rules[following]
        for each in passed:
            self._ends[each] = label
        return label
