"""A prefetch encodes the next slices on another thread, while the worker does other things."""

from collections.abc import Callable
from concurrent.futures import Executor

from ...memory.ledger import Stamped
from ..model.keys import KeyMaker
from .queues import Slice


class Prefetch:
    """This gives waiting inputs their keys, as an encode worker would. The worker calls it."""

    def __init__(self, thread: Executor) -> None:
        self._thread = thread
        self._tokens = 0
        self.finish: Callable[[], None] = _nothing  # waits for the slices in hand

    def start(self, maker: KeyMaker, slices: list[Slice[Stamped]]) -> None:
        """Start on the slices that the worker will take next, once `finish` has been called."""
        self._tokens = sum(part.cost for part in slices)
        bare = [each for part in slices for each in part.inputs if each.payload and not each.key]
        self.finish = _nothing
        if maker.reads_again or not bare:
            return
        keys = self._thread.submit(maker.of_examples, bare)

        def finish() -> None:
            if keys.exception() is None:  # else it comes again, in these inputs' own transaction
                for each, key in zip(bare, keys.result().split(), strict=True):
                    each.key, each.encoder, each.value = key, maker.identity, None

        self.finish = finish

    def tokens(self, most: int) -> int:
        """Say how much to take next. An input that came since would hold the others up."""
        return min(most, self._tokens or most)


def _nothing() -> None:
    pass
