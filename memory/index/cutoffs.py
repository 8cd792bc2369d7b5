"""A bounded index holds those of a label's examples whose priority is below a cutoff."""

from typing import NamedTuple

from ..ledger import NO_CUTOFF, KeyStore, Ledger, Stored


class Move(NamedTuple):
    cutoff: int
    leaving: list[int]  # numbers
    joining: list[Stored]


def move_cutoff(ledger: Ledger, store: KeyStore, label: str, cutoff: int, surplus: int) -> Move:
    """Move a cutoff so that `surplus` fewer examples are below it; more, if that is negative."""
    if surplus > 0:
        last = ledger.last_before(label, cutoff, surplus)
        return Move(last[-1][1], [number for number, _ in last], [])
    following = ledger.next_from(store, label, cutoff, 1 - surplus)
    more = len(following) > -surplus
    return Move(following[-1].priority if more else NO_CUTOFF, [], following[:-surplus])
