"""Renames and retirements, kept as stamped rules because older records may still arrive."""

import bisect
from collections.abc import Iterable
from operator import itemgetter

from .stamps import Stamp, time_of
from .tags import is_tag_set, join_tags, labels_in

SET_ASIDE = "everlearn set aside "  # starts the name that a label has while a rule is being undone


class Rules:
    def __init__(self, rules: Iterable[tuple[Stamp, str, str | None]]) -> None:
        self._by_label: dict[str, list[tuple[Stamp, str | None]]] = {}
        self._in_order: list[tuple[Stamp, str, str | None]] = []
        self._ends: dict[tuple[str, int], str | None] = {}  # where a label's nth rule leads at last
        for rule in rules:
            self.add(*rule)

    def add(self, stamp: Stamp, label: str, to: str | None) -> None:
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
