"""Measures what `ridge` gains from unlabelled examples, and what foreign ones cost it."""

import numpy as np

from ..daemon.settings import Settings
from .datasets import Dataset, Part
from .feedback import Figures, ask, engine_for, figures_of, hits_of, teach

FEW = 5


def few_labels(data: Dataset, settings: Settings, seed: int) -> Figures:
    """Measure with a few labelled examples of each label, and the rest unlabelled."""
    generator, labels = np.random.default_rng(seed), np.array(data.train.labels)
    chosen = [
        generator.permutation(np.flatnonzero(labels == each))[:FEW] for each in np.unique(labels)
    ]
    known = np.concatenate(chosen)
    accuracies = []
    with engine_for(data.train, settings) as engine:
        for given, rows in (
            (data.train.labels, known),
            ([None] * len(labels), np.setdiff1d(np.arange(len(labels)), known)),
        ):
            teach(engine, data.train, given, rows.tolist())
            accuracies.append(hits_of(ask(engine, data.test), data.test).mean())
    return {
        f"accuracy with {FEW} labels a class": accuracies[0],
        "the same, with the rest unlabelled": accuracies[1],
        "gain": accuracies[1] - accuracies[0],
    }


def foreign(data: Dataset, other: Part, settings: Settings, unfamiliar: Part | None) -> Figures:
    """Measure with all labelled, after another set's inputs arrive unlabelled."""
    both = Part.join([data.train, other])
    labels = [*data.train.labels, *[None] * len(other)]
    with engine_for(data.train, settings) as engine:
        teach(engine, both, labels, range(len(data.train)))
        before = hits_of(ask(engine, data.test), data.test).mean()
        teach(engine, both, labels, range(len(data.train), len(labels)))
        figures = figures_of(engine, data.test, unfamiliar)
    after = {f"with foreign traffic: {name}": value for name, value in figures.items()}
    return {
        "accuracy with all labels": before,
        "loss to foreign traffic": before - figures["accuracy"],
        **after,
    }
