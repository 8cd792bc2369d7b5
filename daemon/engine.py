"""`Engine`: everlearn inside your own process."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any, TypeVar

from ..memory.errors import ledger_errors
from .batches import slices
from .calls import Calls, Message, Reply
from .config import load_settings
from .core import Core
from .errors import EverlearnError
from .exchange import Exchange
from .intake import Intake, parse_events

T = TypeVar("T")

# With no request to hold up, large slices are better: fewer commits, less padding.
_SLICE_TOKENS = 16384


class Engine(Calls):
    """The daemon's engine, on the same state folder format. Calls from several threads take turns.

    Settings are keyword arguments, with a dictionary for a section. The environment fills in
    the rest.

    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> with Engine(folder.name, encoder={"kind": "vector", "dimensions": 2}) as engine:
    ...     _ = engine.learn([{"vector": [1, 0], "label": "a"}, {"vector": [0, 1], "label": "b"}])
    ...     engine.predict({"vector": [0.1, 0.9]})["label"]
    'b'
    >>> folder.cleanup()
    """

    def __init__(self, state_dir: str | PathLike[str] | None = None, **settings: Any) -> None:
        if state_dir is not None:
            settings["state_dir"] = state_dir
        self._core: Core | None = Core(load_settings(overrides=settings))
        self._lock = threading.Lock()

    @contextmanager
    def _turn(self) -> Iterator[Core]:
        with self._lock:
            if self._core is None:
                raise EverlearnError("The engine is closed.")
            with ledger_errors(self._core.ledger.path):
                self._core.keep_house()
                yield self._core

    def _learn(self, events: list[Message]) -> Reply:
        with self._turn() as core:
            intake = Intake(core.parser, parse_events(core.parser, events), core.clock)
            for part in slices(_finish(core.precedence.outrank(intake.events)), _SLICE_TOKENS):
                core.apply(part)
                core.finish_training(remainder=False)
                core.background.finish("index")
            return intake.receipt(unlearns_exactly=core.learner.unlearns_exactly)

    def _predict(self, requests: list[Message]) -> list[Reply]:
        with self._turn() as core:
            core.catch_up(sweep=True)
            exchange = Exchange(core, requests)
            exchange.fill(core.answer(exchange.requests))
            if events := exchange.to_remember(core.clock.take(len(requests))):
                core.apply(events)
            return exchange.finish()

    def settle(self) -> None:
        """Do now what the daemon does in the background: tuning, sweeps, expiry and the scrub."""
        with self._turn() as core:
            core.settle()

    def status(self) -> Reply:
        with self._turn() as core:
            return core.status()

    def labels(self) -> list[Reply]:
        with self._turn() as core:
            return core.quality.labels()

    def example(self, example_id: str) -> Reply | None:
        with self._turn() as core:
            return core.example(str(example_id))

    def review(self, limit: int = 20, kind: str = "all") -> Reply:
        with self._turn() as core:
            core.catch_up(sweep=False)
            return _finish(core.review(limit, kind))

    def close(self) -> None:
        """Scrub what was erased, and release the state folder."""
        with self._lock:
            core, self._core = self._core, None
            if core is not None:
                core.close()


def _finish(steps: Generator[None, None, T]) -> T:
    """Run at once what the daemon would run in steps."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
