"""Flags that several of the bench's commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Learners = Annotated[
    str,
    Option(
        help="With commas: ridge, knn, ensemble, tanh, softmax, vw-words, vw-vectors, river-nb."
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
    """Each name once, in the order given.

    >>> names("ridge, KNN ridge")
    ['ridge', 'knn']
    """
    return list(dict.fromkeys(text.replace(",", " ").lower().split())) or [text]
