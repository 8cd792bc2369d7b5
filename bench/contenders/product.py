"""The daemon's learners, driven through `Engine` as a library user would drive them."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from ...daemon.calls import Calls
from ...daemon.settings import Settings
from ..datasets import Part
from ..engines import learn_all, predict_all, scratch_engine
from .base import Contender, Model, Options

# Their labels do not depend on the memory, so searching one would only take time.
_PARAMETRIC = ("ensemble", "tanh", "softmax")


class EngineLearner(Contender):
    package = "everlearn"
    reads = "vectors"

    def __init__(self, name: str) -> None:
        self.name = name

    def candidates(self, settings: Settings) -> list[Options]:
        options = settings.model_dump(mode="json", include={"learner", "memory", "ledger"})
        options["learner"]["kind"] = self.name
        del options["learner"]["seed"]
        if self.name in _PARAMETRIC and "capacity" not in settings.memory.model_fields_set:
            options["memory"]["capacity"] = options["learner"]["neighbors"] = 1
        return [options]

    @contextmanager
    def start(
        self, options: Options, train: Part, seed: int, settings: Settings
    ) -> Iterator[Model]:
        assert train.vectors is not None
        given = options | {
            "learner": options["learner"] | {"seed": seed},
            "encoder": {"kind": "vector", "dimensions": train.vectors.shape[1]},
        }
        with scratch_engine(given, settings) as engine:
            yield _Running(engine)


class _Running(Model):
    def __init__(self, engine: Calls) -> None:
        self._engine = engine
        self._ids = itertools.count()  # an example that is drawn twice is learned twice

    def learn(self, examples: Part) -> None:
        assert examples.vectors is not None
        rows = zip(examples.vectors, examples.labels, self._ids, strict=False)
        learn_all(self._engine, ({"id": n, "vector": v, "label": label} for v, label, n in rows))

    def predict(self, examples: Part) -> list[str | None]:
        assert examples.vectors is not None
        replies = predict_all(self._engine, [{"vector": v} for v in examples.vectors], top_k=1)
        return [reply["label"] for reply in replies]

    def settle(self) -> None:
        self._engine.settle()
