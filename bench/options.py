"""Flags that several of the bench's commands share."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from typer import Option

from .errors import BenchError

Learners = Annotated[
    str,
    Option(
        help="With commas: ridge, knn, ensemble, tanh, softmax, vw-words, vw-vectors, river-nb,"
        " tfidf-svm, fine-tuned."
    ),
]
Schedules = Annotated[
    str,
    Option(help="With commas: shuffled, class-by-class, N-way, gaussian, set-by-set, skewed."),
]
Seeds = Annotated[int, Option(min=1, help="How many runs, each with its own order and weights.")]
Points = Annotated[int, Option(min=1, help="How many points a curve has.")]
CurveExamples = Annotated[
    int, Option(min=100, help="How many test examples score a curve. The end uses them all.")
]
Out = Annotated[Path, Option(help="The folder for the results, from which a command resumes.")]


def names(text: str) -> list[str]:
    """Give each name once, in the order given.

    >>> names("ridge, KNN ridge")
    ['ridge', 'knn']
    """
    return list(dict.fromkeys(text.replace(",", " ").lower().split())) or [text]


def learners_among(learners: str, known: Collection[str]) -> list[str]:
    chosen = names(learners)
    if unknown := [name for name in chosen if name not in known]:
        raise BenchError(f"There is no learner {unknown[0]!r}. Choose from {', '.join(known)}.")
    return chosen
