"""A prefetch encodes the next slices on another thread, while the worker does other things."""

from concurrent.futures import Executor, Future

from ...memory.keys import Keys
from ...memory.ledger import Input, Stamped
from ..model.keys import KeyMaker
from .queues import Slice


class Prefetch:
    """This gives waiting inputs their keys, as an encode worker would. The worker calls it."""

    def __init__(self, thread: Executor) -> None:
        self._thread = thread
        self._tokens = 0
        self._in_hand: tuple[list[Input], Future[Keys], str] | None = None  # and the encoder

    def start(self, maker: KeyMaker, slices: list[Slice[Stamped]]) -> None:
        """Start on the slices that the worker will take next, once `finish` has been called."""
        self._tokens = sum(part.cost for part in slices)
        bare = [each for part in slices for each in part.inputs if each.payload and not each.key]
        if bare and not maker.reads_again:
            self._in_hand = bare, self._thread.submit(maker.of_examples, bare), maker.identity

    def finish(self) -> None:
        """Wait for the inputs in hand, and give them their keys."""
        if self._in_hand is None:
            return
        (inputs, keys, encoder), self._in_hand = self._in_hand, None
        if keys.exception() is None:  # else it comes again, in these inputs' own transaction
            for each, key in zip(inputs, keys.result().split(), strict=True):
                each.key, each.encoder, each.value = key, encoder, None

    def tokens(self, most: int) -> int:
        """Say how much to take next. An input that came since would hold the others up."""
        return min(most, self._tokens or most)
