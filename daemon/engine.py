"""`Engine`: everlearn inside your own process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

from ..memory.errors import ledger_errors
from ..memory.job import Need, run_steps
from .calls import Calls, Message, Reply
from .errors import EverlearnError
from .model.model import Model
from .protocol.event_batch import EventBatch, parse_events
from .protocol.request_batch import RequestBatch
from .protocol.slices import slices
from .runtime.runtime import Runtime
from .settings.loading import load_settings
from .values import spell

# With no request to hold up, large slices are better: fewer commits, less padding.
_SLICE_TOKENS = 16384


class Engine(Calls):
    """An engine is the daemon without its transports. Calls from several threads take turns.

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
        self._settings = load_settings(overrides=settings)
        self._runtime: Runtime | None = Runtime(self._settings)
        self._is_closed = False
        self._lock = threading.Lock()

    @contextmanager
    def _turn(self, need: Need | None = None) -> Iterator[Model]:
        """Take the lock, and first do the background work that the call needs."""
        with self._lock:
            if self._is_closed:
                raise EverlearnError("The engine is closed.")
            runtime = self._runtime = self._runtime or Runtime(self._settings)
            try:
                with ledger_errors(runtime.model.ledger.path):
                    runtime.scheduler.run_timers()
                    runtime.model.backlog.finish(Need.LEARN)
                    if need:
                        runtime.scheduler.finish(need)
                    yield runtime.model
            except EverlearnError:
                raise
            except BaseException:  # as from Ctrl-C: the next call loads the model from the ledger
                self._runtime = None
                runtime.model.abandon()
                raise

    def _learn(self, events: list[Message]) -> Reply:
        with self._turn() as model:
            assert self._runtime is not None
            batch = EventBatch(model.parser, parse_events(model.parser, events), model.clock)
            effects = []
            for part in slices(run_steps(model.restamper.restamp(batch.events)), _SLICE_TOKENS):
                effects += model.apply(part)
                self._runtime.scheduler.finish(Need.LEARN)
            return batch.receipt((), model.learner.unlearns_exactly, effects)

    def _predict(self, requests: list[Message]) -> list[Reply]:
        with self._turn(Need.PREDICT) as model:
            batch = RequestBatch(model.parser, model.metrics, requests)
            batch.fill(model.answer(batch.requests))
            if events := batch.to_remember(model.clock.take(len(requests))):
                model.apply(events)
            return batch.finish()

    def settle(self) -> None:
        """Do now what the daemon does in the background: tuning, sweeps, expiry and the scrub."""
        with self._turn(Need.SETTLE):
            pass

    def status(self) -> Reply:
        with self._turn() as model:
            return model.status()

    def labels(self) -> list[Reply]:
        with self._turn() as model:
            return model.quality.labels()

    def example(self, example_id: str) -> Reply | None:
        with self._turn() as model:
            return model.example(str(spell(example_id)))

    def review(self, limit: int = 20, kind: str = "all") -> Reply:
        with self._turn(Need.REVIEW) as model:
            return run_steps(model.review(limit, kind))

    def close(self) -> None:
        """Scrub what was erased, and release the state folder."""
        with self._lock:
            runtime, self._runtime, self._is_closed = self._runtime, None, True
            if runtime is not None:
                runtime.close()
