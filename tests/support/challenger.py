"""What the tests of challengers share: small encoders, and texts that they can read."""

import pytest

from support.data import clusters, queries, scores
from support.models import spelled, tiny_text_model

TUNING = {"finetune": {"learning_rate": 0.003, "epochs": 4}}


def as_texts(messages):
    return [
        {name: value for name, value in each.items() if name != "vector"}
        | ({"text": spelled(each["vector"])} if "vector" in each else {})
        for each in messages
    ]


def texts(count, **options):
    return as_texts(clusters(count, **{"spread": 1} | options))


ASKED = as_texts(queries(30, top_k=9))


def two_encoders(folder):
    """Settings of encoders that differ in their weights, their size and their views."""
    first = tiny_text_model(folder / "first")
    second = tiny_text_model(folder / "second", 1, hidden_size=24, num_hidden_layers=2)
    return [{"model": each, "precision": "fp32"} for each in (first, second)]


def answers(calls):
    calls.settle()
    return scores(calls.predict(ASKED))


def like(expected):
    return pytest.approx(expected, abs=2e-3)


def built(calls, settings=None, **options):
    calls.start_challenger(settings, **options)
    calls.settle()
    return calls.challenger()
