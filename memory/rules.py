"""Renames and retirements, kept as stamped rules because older records may still arrive."""

import bisect
from collections.abc import Iterable
from operator import itemgetter

from .stamps import Stamp


class Rules:
    def __init__(self, rules: Iterable[tuple[Stamp, str, str | None]]) -> None:
        self._by_label: dict[str, list[tuple[Stamp, str | None]]] = {}
        for rule in rules:
            self.add(*rule)

    def add(self, stamp: Stamp, label: str, to: str | None) -> None:
        bisect.insort(self._by_label.setdefault(label, []), (stamp, to), key=itemgetter(0))

    def resolve(self, label: str | None, stamp: Stamp) -> str | None:
        """What a label given at `stamp` is called after all later rules; None if retired."""
        while label is not None and (rules := self._by_label.get(label)):
            following = bisect.bisect_right(rules, stamp, key=itemgetter(0))
            if following == len(rules):
                break
            stamp, label = rules[following]
        return label
