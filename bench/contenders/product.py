"""The daemon's learners, driven through `Engine` as a library user would drive them."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...daemon.settings import Settings
from ..datasets import Part
from ..errors import BenchError
from .base import Contender, Model, Options

if TYPE_CHECKING:
    from ...daemon.engine import Engine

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
        from ...daemon.engine import Engine

        assert train.vectors is not None
        given = options | {
            "learner": options["learner"] | {"seed": seed},
            "encoder": {"kind": "vector", "dimensions": train.vectors.shape[1]},
            "metrics": {"sample_rate": 0},
            "device": settings.device,
            "threads": settings.threads,
        }
        with tempfile.TemporaryDirectory() as folder, Engine(folder, **given) as engine:
            yield _Running(engine)


class _Running(Model):
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._ids = itertools.count()  # an example that is drawn twice is learned twice

    def learn(self, examples: Part) -> None:
        assert examples.vectors is not None
        receipt = self._engine.learn(
            {"id": str(next(self._ids)), "vector": vector, "label": label}
            for vector, label in zip(examples.vectors, examples.labels, strict=True)
        )
        for rejection in receipt["rejected"]:
            raise BenchError(f"The engine refused an example: {rejection['message']}")

    def predict(self, examples: Part) -> list[str | None]:
        assert examples.vectors is not None
        replies = self._engine.predict([{"vector": each} for each in examples.vectors], top_k=1)
        for reply in replies:
            if "error" in reply:
                raise BenchError(f"The engine refused a request: {reply['error']['message']}")
        return [reply["label"] for reply in replies]

    def settle(self) -> None:
        self._engine.settle()
