"""What every learner provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from ...memory.index import Examples, Memory, Neighbors
from ...memory.job import Job
from ...memory.keys import Ints, Keys
from ...memory.ledger import Input
from .checkpoint import Checkpoint
from .metrics import LearnerMetrics
from .near_copies import Groups
from .tuning import Tuning

Scores = list[dict[str, Any]]  # each a label with its probability, the likeliest first


class Queries(NamedTuple):
    keys: Keys
    values: Sequence[Any] = ()  # the inputs themselves, for a learner that needs them
    features: Sequence[bytes] = ()  # each a JSON object, or empty
    digests: Sequence[bytes] = ()  # of requests, by which their stored copies are found

    @classmethod
    def of(cls, keys: Keys, inputs: Sequence[Input]) -> "Queries":
        values, features = [each.value for each in inputs], [each.features for each in inputs]
        return cls(keys, values, features, [each.digest for each in inputs])


class Prediction(NamedTuple):
    probabilities: torch.Tensor  # queries by classes; a class that is not in use has 0
    abstain: torch.Tensor
    adapted: list[bool] | None = None  # from a learner whose adaptation can run out of time
    chosen: torch.Tensor | None = None  # from a learner of tags: queries by tags


Keep = Callable[[Examples, Prediction], None]


class Learner(ABC):
    """A learner answers from the memory, which is updated first and has a label when asked."""

    # Whether a removed example leaves no trace in the model. Only then can it cross-validate.
    unlearns_exactly: ClassVar[bool]
    # Whether it reads the inputs themselves, and not just their keys.
    needs_inputs = False
    # Whether it learns from unlabelled examples. Only then is the memory's pool filled.
    uses_unlabeled: ClassVar[bool] = False
    # The work of an adapted answer, as a multiple of encoding its input.
    request_cost = 1
    # Whether it adapts by gradient steps, which only a request is worth.
    adapts_slowly = False

    def __init__(self, memory: Memory, device: torch.device, neighbors: int) -> None:
        self.memory = memory
        self.labels = memory.labels  # those that it scores, a column each
        self.device = device
        self.neighbors = neighbors

    @abstractmethod
    def update(self, added: Examples, removed: Examples) -> None:
        """Take in a change to the labelled examples."""

    def update_unlabeled(self, added: Examples, removed: Examples) -> None:  # noqa: B027
        """Take in a change to the pool. What it holds at the start is not announced."""

    @abstractmethod
    def predict(self, queries: Queries, neighbors: Neighbors, adapt: bool) -> Prediction:
        """Answer queries, and change nothing that a later answer depends on."""

    def predict_from_labels(
        self, queries: Queries, neighbors: Neighbors, adapt: bool
    ) -> Prediction:
        """Do as `predict`, where it can without what it has guessed of unlabelled examples."""
        return self.predict(queries, neighbors, adapt)

    def explain(self, queries: Queries, row: int, label: str) -> dict[str, Any]:
        """Give the fields that it adds to a reply's explanation, beside the neighbours."""
        return {}

    @abstractmethod
    def leave_one_out(self, examples: Examples) -> torch.Tensor:
        """Give probabilities for stored examples that do not rest on their own labels."""

    def cross_validate(self, groups: Groups, keep: Keep) -> Iterator[None]:
        """Answer stored examples as if their groups had never been learned, in short steps."""
        raise NotImplementedError

    @abstractmethod
    def tune(self) -> Iterator[None]:
        """Fit confidence and abstention, in short steps. Updates may come between the steps."""

    def jobs(self, checkpoint: Checkpoint, metrics: LearnerMetrics) -> list[Job]:
        """Make its background work, once it has been given all of the ledger's examples."""
        return [Tuning(self.tune, self.memory.labels)]

    def columns_of(self, classes: Ints) -> Ints:
        """Give a row for each class of the memory: its labels' columns, padded with NO_CLASS."""
        return classes[..., None]

    def margins(self, probabilities: torch.Tensor) -> torch.Tensor:
        """Say how far each answer is from being another, from 0 to 1."""
        best = torch.nn.functional.pad(probabilities, (0, 1)).topk(2).values
        return best[:, 0] - best[:, 1]

    def doubts(self, probabilities: torch.Tensor, classes: Ints) -> torch.Tensor:
        """Say by how much `leave_one_out` finds another answer likelier than each stored one."""
        own = probabilities[np.arange(len(classes)), classes]
        # Nothing can speak for a label's only example, so that one is never doubted.
        return (probabilities.amax(dim=1) - own) * torch.from_numpy(self.labels.counts[classes] > 1)

    def rank(self, probabilities: torch.Tensor, k: int) -> list[Scores]:
        """Give each row's k likeliest labels. Ties go by name, which all replicas agree on."""
        labels = self.labels
        billionths = (probabilities.cpu().numpy() * 1e9).round().astype(np.int64)
        keys = np.where(labels.counts > 0, billionths, -1) * len(labels.names) - labels.places
        best = torch.from_numpy(keys).topk(min(k, len(labels))).indices.numpy()
        shares = (np.take_along_axis(billionths, best, axis=1) / 1e9).round(6).tolist()
        return [
            [{"label": labels.names[n], "probability": p} for n, p in zip(*row, strict=True)]
            for row in zip(best.tolist(), shares, strict=True)
        ]

    def _softmax(self, logits: torch.Tensor) -> torch.Tensor:
        return self._hide_unused(logits).softmax(dim=-1)

    def _hide_unused(self, scores: torch.Tensor) -> torch.Tensor:
        unused = torch.from_numpy(self.labels.counts == 0).to(scores.device)
        return scores.masked_fill(unused, -torch.inf)
