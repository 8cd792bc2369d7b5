"""`ridge` answers by a mix of two regressions: one on keys, and one on words and features."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
import torch
from torch import Tensor

from ....memory.index import Examples, Neighbors
from ....memory.job import Job
from ....memory.keys import Floats, Ints, Keys
from ..base import Keep, Prediction, Queries
from ..calibration import MIN_SAMPLE, Calibration, Calibrator, familiarity
from ..checkpoint import Checkpoint
from ..copies import follow_copies
from ..metrics import LearnerMetrics
from ..near_copies import Groups
from ..tuned import SAMPLE, Trials
from .regression import Ridge, Strengths
from .solution import targets_for

if TYPE_CHECKING:
    from .word_upkeep import WordUpkeep

_Scorer = Callable[[Keys, Tensor, Neighbors, Strengths], Tensor]

_MIXES = (0.25, 0.1, 0.4, 0.55, 0.7, 0.85, 0.95)  # the words' share; the first is the default


class RidgeWithWords(Ridge):
    """This mixes in the word model, once there are texts or features, and tunes the mix."""

    def __init__(self, *settings: Any, reads_text: bool) -> None:
        super().__init__(*settings)
        self.needs_inputs = reads_text
        self.mix = _MIXES[0]
        self._mixed_calibrations: dict[bool, Calibration] = {}  # by whether it adapts
        self._is_loading = True  # the first tuning fits the words, sooner than updates would

    @cached_property
    def _words(self) -> "WordUpkeep":
        from .word_upkeep import WordUpkeep  # Numba is large, and plain vectors do without it

        return WordUpkeep(self, self.needs_inputs)

    def jobs(self, checkpoint: Checkpoint, metrics: LearnerMetrics) -> list[Job]:
        self._is_loading = False
        if self._has_terms:
            from .word_upkeep import compile_loops

            compile_loops()
        return super().jobs(checkpoint, metrics)

    @property
    def _has_terms(self) -> bool:
        return self.needs_inputs or self.memory.ledger.has_had_features

    def update(self, added: Examples, removed: Examples) -> None:
        super().update(added, removed)
        if self._has_terms and not self._is_loading:
            self._words.update(added, removed, self._emptied(removed))

    def predict(self, queries: Queries, neighbors: Neighbors, adapt: bool) -> Prediction:
        return self._predict(queries, neighbors, adapt, None)

    @torch.inference_mode()
    def _predict(
        self, queries: Queries, neighbors: Neighbors, adapt: bool, guess: _Scorer | None
    ) -> Prediction:
        """Answer queries. `guess` scores them by a model that also knows unlabelled examples."""
        option, words = self._option(adapt), None
        inputs, near = self._with_views(queries.keys, neighbors)
        scores = [self._scores(inputs, near, option)]  # by labels alone, and then with guesses
        if guess:
            scores.append(guess(queries.keys, inputs, near, option))
        if self._has_terms and self._words.model.counts.any():
            words = self._words.model.scores(
                self._words.documents(queries.values, queries.features)
            )
        return self._mix(queries, neighbors, scores, words, adapt)

    def cross_validate(self, groups: Groups, keep: Keep) -> Iterator[None]:
        of_words = (yield from self._words.without(groups)) if self._has_terms else {}
        tried = {number: groups[number] for number in of_words} or groups
        for examples, neighbors, own in self._left_out(tried):
            scores = self._scores_without(*self._with_views(examples.keys, neighbors), own)
            words = np.stack([of_words[n] for n in examples.numbers.tolist()]) if of_words else None
            keep(examples, self._mix(Queries(examples.keys), neighbors, [scores], words, True))
            yield

    def _mix(
        self,
        queries: Queries,
        neighbors: Neighbors,
        scores: list[Tensor],
        of_words: Floats | None,
        adapt: bool,
    ) -> Prediction:
        calibration = self._calibrations[self._option(adapt)]
        nearest = neighbors.similarities[:, 0].to(self.device)
        if of_words is not None:
            words = self._balanced(of_words, scores[0].shape[1])
            is_blank = torch.from_numpy(queries.keys.norms == 0).to(self.device)
            scores = [_mixed(each, words, self.mix, is_blank) for each in scores]
            nearest = torch.where(is_blank, words.amax(dim=1), nearest)
            calibration = self._mixed_calibrations.get(adapt, calibration)
        return self._decide(queries, neighbors, scores, nearest, calibration)

    def _decide(
        self,
        queries: Queries,
        neighbors: Neighbors,
        scores: list[Tensor],
        nearest: Tensor,
        calibration: Calibration,
    ) -> Prediction:
        temperature = calibration.temperature
        if not calibration.is_fitted:  # among few labels, the same lead in score means less
            temperature = max(temperature, 0.5 / (1 + math.log(len(self.labels))))
        probabilities = self._softmax(scores[-1] / temperature)
        return Prediction(
            follow_copies(self.memory, queries, neighbors, probabilities),
            familiarity(self._hide_unused(scores[0]), nearest) < calibration.threshold,
        )

    def explain(self, queries: Queries, row: int, label: str) -> dict[str, Any]:
        if not self._has_terms:
            return {}
        from .reasons import reasons

        text = queries.values[row] if self.needs_inputs else ""
        features = orjson.loads(queries.features[row] or b"{}")
        return reasons(self._words.model, text, features, self.labels.classes[label], self.mix)

    def tune(self) -> Iterator[None]:
        numbers, tried = self.memory.unseen(SAMPLE), list[Trials[Strengths]]()
        words = (yield from self._words.fit(numbers)) if self._has_terms else {}
        yield from self._tune(numbers, tried.append if words else lambda trials: None)
        calibrators = {
            (mix, adapt): self._calibrator() for mix in _MIXES for adapt in (True, False)
        }
        for trials in tried:
            self._try_mixes(trials, words, calibrators)
            yield
        self.mix, self._mixed_calibrations = _MIXES[0], {}
        if calibrators[self.mix, True].count >= MIN_SAMPLE:
            self.mix = min(_MIXES, key=lambda mix: round(calibrators[mix, True].loss, 6))
            for adapt in (True, False):
                self._mixed_calibrations[adapt] = calibrators[self.mix, adapt].fit(
                    self._abstain_rate
                )

    def _try_mixes(
        self,
        trials: Trials[Strengths],
        held_out: dict[int, Floats],
        calibrators: dict[tuple[float, bool], Calibrator],
    ) -> None:
        if not len(trials.numbers) or not held_out.keys() >= set(trials.numbers.tolist()):
            return  # examples have changed meanwhile, so another tuning follows
        found = np.stack([held_out[number] for number in trials.numbers.tolist()])
        words = self._balanced(found, trials.scores[self.option].shape[1])
        nearest = torch.where(trials.is_blank, words.amax(dim=1), trials.nearest)
        for (mix, adapt), calibrator in calibrators.items():
            scores = _mixed(trials.scores[self._option(adapt)], words, mix, trials.is_blank)
            calibrator.observe(scores, trials.classes, nearest)

    def _option(self, adapt: bool) -> Strengths:
        return self.option if adapt else self.option._replace(local=math.inf)

    def _balanced(self, scores: Floats, classes: int) -> Tensor:
        """Scale the word model's scores by its own counts, and give them a column a class."""
        counts: Ints = self._words.model.counts
        shared = min(classes, scores.shape[1], len(counts))
        balanced = np.zeros((len(scores), classes))
        balanced[:, :shared] = scores[:, :shared] * targets_for(counts, self._balance)[:shared]
        return torch.from_numpy(balanced).to(self.device)


def _mixed(of_keys: Tensor, of_words: Tensor, mix: float, is_blank: Tensor) -> Tensor:
    """Mix scores. An input with a zero key has only words; one with no known term, its key."""
    share = torch.where(is_blank, 1.0, mix * of_words.any(dim=1).double())[:, None]
    return torch.where(of_keys.isinf(), of_keys, torch.lerp(of_keys, of_words, share))
