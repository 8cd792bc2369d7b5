"""What every learner provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import torch

from ...memory.index import Examples, Neighbors
from ...memory.keys import Keys
from ...memory.memory import Memory


class Queries(NamedTuple):
    keys: Keys
    values: Sequence[Any] = ()  # the inputs themselves, for a learner that needs them


class Prediction(NamedTuple):
    probabilities: torch.Tensor  # queries by classes; a class that is not in use has 0
    abstain: torch.Tensor
    adapted: list[bool] | None = None  # from a learner whose adaptation can run out of time


class Learner(ABC):
    """The memory is always updated first, and holds a label whenever a learner is asked."""

    # Whether a removed example leaves no trace in the model.
    unlearns_exactly: ClassVar[bool]
    # Whether it reads the inputs themselves, and not just their keys.
    needs_inputs: ClassVar[bool] = False
    # Whether it learns from unlabelled examples. Only then is the memory's pool filled.
    uses_unlabeled: ClassVar[bool] = False
    # The work of an adapted answer, as a multiple of encoding its input.
    request_cost = 1
    # Whether it adapts by gradient steps, which only a request is worth.
    adapts_slowly = False

    def __init__(self, memory: Memory, device: torch.device, neighbors: int) -> None:
        self.memory = memory
        self.device = device
        self.neighbors = neighbors

    @abstractmethod
    def update(self, added: Examples, removed: Examples) -> None:
        """Take in a change to the labelled examples."""

    def update_unlabeled(self, added: Examples, removed: Examples) -> None:  # noqa: B027
        """Take in a change to the pool. What it holds at the start is not announced."""

    @abstractmethod
    def predict(self, queries: Queries, neighbors: Neighbors, adapt: bool) -> Prediction:
        """Changes nothing that a later answer depends on."""

    def predict_from_labels(
        self, queries: Queries, neighbors: Neighbors, adapt: bool
    ) -> Prediction:
        """As `predict`, but where it can, without what it has guessed of unlabelled examples."""
        return self.predict(queries, neighbors, adapt)

    @abstractmethod
    def second_opinion(self, examples: Examples) -> torch.Tensor:
        """Probabilities for stored examples that do not rest on their own labels."""

    @abstractmethod
    def tune(self) -> Iterator[None]:
        """Fit confidence and abstention, in short steps. Updates may come between the steps."""

    def _softmax(self, logits: torch.Tensor) -> torch.Tensor:
        return self._hide_unused(logits).softmax(dim=-1)

    def _hide_unused(self, scores: torch.Tensor) -> torch.Tensor:
        unused = torch.from_numpy(self.memory.labels.counts == 0).to(scores.device)
        return scores.masked_fill(unused, -torch.inf)
