"""The shared half of the learners that can score an example as if it had never been stored."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from more_itertools import constrained_batches
from torch import Tensor

from ...memory.index import NO_CLASS, Examples, Memory, Neighbors
from ...memory.keys import Ints, Keys
from .base import Keep, Learner, Prediction, Queries
from .calibration import MIN_SAMPLE, Calibration, Calibrator, familiarity
from .copies import follow_copies
from .near_copies import Groups

Option = TypeVar("Option")

SAMPLE = 2000
_STEP, _STEP_SCORES = 32, 2**15  # examples, and scores, between two chances to answer a request
_SPARE = 32  # neighbours fetched to stand in for the example's own copies
_COPY_DISTANCE = 1e-5  # squared; rounding alone can move a text's key by less than this


class HeldOut(NamedTuple):
    """Stored examples, each with its copies (itself among them) told from its neighbours."""

    keys: Keys
    units: Tensor
    copies: Tensor  # examples by labels: how many copies have each label
    total: Tensor  # of each example's copies, in one column
    neighbors: Neighbors
    usable: Tensor  # examples by neighbours: false where copies left too few real ones


class Trials(NamedTuple, Generic[Option]):
    """These are a few held-out examples, with the scores that each option gave them."""

    numbers: Ints
    classes: Tensor
    nearest: Tensor
    is_blank: Tensor  # whether each one's key is zero
    scores: dict[Option, Tensor]


class TunedLearner(Learner, Generic[Option]):
    """This chooses among a few options, and calibrates, by leave-one-out log loss.

    The sample is picked by priority, so the result depends only on what is stored.
    """

    unlearns_exactly = True
    options: Sequence[Option]  # the first is the default
    needs_neighbors = True  # whether an example that has only copies around it cannot be scored

    def __init__(
        self, memory: Memory, device: torch.device, neighbors: int, abstain_rate: float
    ) -> None:
        super().__init__(memory, device, neighbors)
        self._abstain_rate = abstain_rate
        self._adopt({option: self._calibrator() for option in self.options})

    @abstractmethod
    def _scores(self, units: Tensor, neighbors: Neighbors, option: Option) -> Tensor:
        """Score queries by classes: near 1 for a class that fits, and near 0 for the rest."""

    @abstractmethod
    def _held_out_scores(self, held_out: HeldOut, options: Sequence[Option]) -> list[Tensor]:
        """For each option, the scores that the examples would get without their copies."""

    def predict(self, queries: Queries, neighbors: Neighbors, adapt: bool) -> Prediction:
        near, calibration = neighbors.to(self.device), self._calibrations[self.option]
        scores = self._hide_unused(self._scores(self._units(queries.keys), near, self.option))
        familiar = familiarity(scores, near.similarities[:, 0])
        return Prediction(
            follow_copies(self.memory, queries, near, self._probabilities(scores, calibration)),
            familiar < calibration.threshold,
        )

    def leave_one_out(self, examples: Examples) -> Tensor:
        (scores,) = self._held_out_scores(self._hold_out(examples, copies=False), [self.option])
        return self._probabilities(scores, self._calibrations[self.option])

    def cross_validate(self, groups: Groups, keep: Keep) -> Iterator[None]:
        for examples, neighbors, _ in self._left_out(groups):
            keep(examples, self.predict(Queries(examples.keys), neighbors, True))
            yield

    def _left_out(self, groups: Groups) -> Iterator[tuple[Examples, Neighbors, list[Examples]]]:
        """Give a few examples at a time, with their neighbours outside their groups, and those."""
        index = self.memory.index
        for numbers in constrained_batches(
            groups, _STEP, get_len=lambda n: len(groups[n]), strict=False
        ):
            examples = index.get(np.array(numbers, np.int64))
            own = [index.get(groups[number]) for number in examples.numbers.tolist()]
            # With no other example of its label left, one could not be right, and says nothing.
            fair = np.array(list(map(self._has_others, examples.classes, own)), bool)
            examples, own = examples.take(fair), list(compress(own, fair))
            largest = max((len(each.numbers) for each in own), default=len(index))
            if (wanted := min(self.neighbors, len(index) - largest)) > 0:
                found = index.search(examples.keys.units, wanted + largest)
                inside = [
                    np.isin(n, each.numbers) for n, each in zip(found.numbers, own, strict=True)
                ]
                kept = np.argsort(inside, axis=1, kind="stable")[:, :wanted]
                rows = np.arange(len(own))[:, None]
                yield examples, Neighbors(*(part[rows, kept] for part in found)), own

    def _has_others(self, of_class: Ints, group: Examples) -> bool:
        columns, inside = (
            np.setdiff1d(self.columns_of(np.array(of_class)), NO_CLASS),
            self.columns_of(group.classes),
        )
        return all(self.labels.counts[each] > (inside == each).sum() for each in columns)

    def tune(self) -> Iterator[None]:
        return self._choose(self.memory.unseen(SAMPLE), self._held_out_scores)

    def _calibrator(self) -> Calibrator:
        return Calibrator()

    def _probabilities(self, scores: Tensor, calibration: Calibration) -> Tensor:
        return self._softmax(scores / calibration.temperature)

    def _truth(self, classes: Tensor, held_out: HeldOut) -> tuple[Tensor, Tensor]:
        """Give what the calibrator is told of each example, and whether it is fair to try it."""
        counts = torch.from_numpy(self.labels.counts).to(self.device)
        # Left out, the only example of a label could not be right: it teaches nothing.
        return classes, counts[classes] > held_out.copies.gather(1, classes[:, None])[:, 0]

    def _choose(
        self,
        numbers: Ints,
        score: Callable[[HeldOut, Sequence[Option]], list[Tensor]],
        keep: Callable[[Trials[Option]], None] = lambda trials: None,
    ) -> Iterator[None]:
        """Try every option on a sample, and adopt the best. `keep` is shown what was tried."""
        calibrators = {option: self._calibrator() for option in self.options}
        step = max(2, min(_STEP, _STEP_SCORES // max(1, len(self.labels))))
        for start in range(0, len(numbers) if len(numbers) >= MIN_SAMPLE else 0, step):
            examples = self.memory.index.get(numbers[start : start + step])
            if len(examples.numbers):
                trials = self._try(examples, score)
                for option, scores in trials.scores.items():
                    calibrators[option].observe(scores, trials.classes, trials.nearest)
                keep(trials)
            yield
        self._adopt(calibrators)

    def _try(
        self, examples: Examples, score: Callable[[HeldOut, Sequence[Option]], list[Tensor]]
    ) -> Trials[Option]:
        held_out = self._hold_out(examples, copies=True)
        classes, fair = self._truth(torch.from_numpy(examples.classes).to(self.device), held_out)
        if self.needs_neighbors:
            fair &= held_out.usable[:, 0]
        scores = zip(self.options, score(held_out, self.options), strict=True)
        return Trials(
            examples.numbers[fair.cpu().numpy()],
            classes[fair],
            held_out.neighbors.similarities[fair, 0],
            ~held_out.units[fair].any(dim=1),
            {option: self._hide_unused(each[fair]) for option, each in scores},
        )

    def _adopt(self, calibrators: dict[Option, Calibrator]) -> None:
        self.option = self.options[0]
        if calibrators[self.option].count >= MIN_SAMPLE:
            losses = {o: round(each.loss + self._handicap(o), 6) for o, each in calibrators.items()}
            self.option = min(self.options, key=losses.__getitem__)
        self._calibrations: dict[Option, Calibration] = {
            option: calibrator.fit(self._abstain_rate) for option, calibrator in calibrators.items()
        }

    def _handicap(self, option: Option) -> float:
        """Say by how much an option's summed log loss must be lower for it to be chosen."""
        return 0

    def _hold_out(self, examples: Examples, copies: bool) -> HeldOut:
        """Leave each example out, and with `copies` also the others that have its key."""
        units = self._units(examples.keys)
        spare = _SPARE if copies else 1
        found = self.memory.index.search(examples.keys.units, self.neighbors + spare)
        found = found.to(self.device)
        itself = found.numbers == torch.from_numpy(examples.numbers).to(self.device)[:, None]
        left_out = itself.clone()
        if copies:
            squares = found.units.square().sum(dim=2) + units.square().sum(dim=1, keepdim=True)
            left_out |= squares - 2 * found.similarities < _COPY_DISTANCE
        # The example counts once, whether or not the bounded index holds it.
        others = (left_out & ~itself).double()
        own = torch.from_numpy(examples.classes).to(self.device)[:, None]
        votes = self._by_class(found.classes, others) + self._by_class(
            own, units.new_ones(own.shape)
        )
        total = 1 + others.sum(dim=1, keepdim=True)
        kept = left_out.byte().argsort(dim=1, stable=True)[:, : self.neighbors]
        each = torch.arange(len(units), device=self.device)[:, None]
        neighbors = Neighbors(*(part[each, kept] for part in found))
        return HeldOut(examples.keys, units, votes, total, neighbors, ~left_out[each, kept])

    def _units(self, keys: Keys) -> Tensor:
        return torch.from_numpy(keys.units).to(self.device).double()

    def _by_class(self, classes: Tensor, weights: Tensor) -> Tensor:
        """Sum each query's neighbour weights by class."""
        totals = weights.new_zeros(len(weights), len(self.labels.counts))
        return totals.scatter_add_(1, classes, weights)
