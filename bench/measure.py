"""One run: a stream goes into a model, which is scored along the way."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from .contenders.base import Model
from .datasets.base import Part, Rows
from .results import Point, Score

_LEARN_CHUNK = 6000  # bounds the copy of a long stream


def measure(
    model: Model,
    train: Part,
    test: Part,
    stream: Rows,
    stops: Sequence[int],
    probe: Rows,
    advance: Callable[[float], None] = lambda share: None,
) -> Score:
    """Run a stream. The curve is scored on the `probe` rows of `test`, and the end on all."""
    sample = test.take(probe)
    learned: Counter[str] = Counter()
    curve = []
    learning = 0.0
    for start, stop in zip([0, *stops], stops, strict=False):
        for at in range(start, stop, _LEARN_CHUNK):
            examples = train.take(stream[at : min(at + _LEARN_CHUNK, stop)])
            learning += _seconds(model.learn, examples)
            learned.update(examples.labels)
            advance(len(examples) / len(stream))
        if stop < len(stream):
            curve.append(_point(stop, sample, _marks(model.predict(sample), sample), learned))
    learning += _seconds(model.settle)
    started = time.perf_counter()
    answers = model.predict(test)
    predicting = time.perf_counter() - started
    marks = _marks(answers, test)
    curve.append(_point(len(stream), sample, np.array(marks)[probe].tolist(), learned))
    return Score(
        accuracy=fmean(marks),
        macro_f1=macro_f1(answers, test.labels),
        per_class=_by_label(test, marks),
        learned=dict(sorted(learned.items())),
        curve=curve,
        learn_rate=len(stream) / learning,
        predict_rate=len(test) / predicting,
    )


def macro_f1(answers: Sequence[str | None], truths: Sequence[str]) -> float:
    """Give the mean F1 of the labels that are tested.

    >>> round(macro_f1(["a", "a", "b"], ["a", "b", "b"]), 3)
    0.667
    """
    given, true = Counter(answers), Counter(truths)
    right = Counter(truth for a, truth in zip(answers, truths, strict=True) if a == truth)
    return fmean(2 * right[label] / (given[label] + true[label]) for label in true)


def _marks(answers: Sequence[str | None], test: Part) -> list[float]:
    """Mark each answer from 0 to 1, even where the learner would abstain."""
    return [float(a == label) for a, label in zip(answers, test.labels, strict=True)]


def _point(examples: int, sample: Part, marks: list[float], learned: Counter[str]) -> Point:
    seen = [mark for mark, label in zip(marks, sample.labels, strict=True) if label in learned]
    return Point(
        examples=examples,
        accuracy=fmean(marks),
        seen_accuracy=fmean(seen) if seen else None,
        per_class=_by_label(sample, marks),
    )


def _by_label(test: Part, marks: list[float]) -> dict[str, float]:
    groups = defaultdict(list)
    for mark, label in zip(marks, test.labels, strict=True):
        groups[label].append(mark)
    return {label: round(fmean(groups[label]), 6) for label in sorted(groups)}


def _seconds(call: Callable[..., None], *arguments: object) -> float:
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started
