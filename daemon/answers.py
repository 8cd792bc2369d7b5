"""Puts keys to the memory and the learner, and shapes what comes back into replies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..memory.index import Neighbors
from ..memory.keys import Keys
from ..memory.labels import Labels
from ..models.learners.base import Learner, Prediction
from .calls import Reply
from .messages import Request
from .metrics import Metrics

CHUNK = 256  # queries at a time: their neighbours' keys take memory
_EXPLAINED_NEIGHBORS = 5


def rank(probabilities: torch.Tensor, labels: Labels, k: int) -> list[list[tuple[str, float]]]:
    """The k likeliest labels of each row. Ties go by name, which all replicas agree on."""
    names = sorted(labels.classes)
    columns = probabilities.cpu()[:, [labels.classes[name] for name in names]].numpy().round(9)
    best = np.argsort(-columns, axis=1, kind="stable")[:, :k]
    return [
        [(names[column], round(float(row[column]), 6)) for column in top]
        for row, top in zip(columns, best.tolist(), strict=True)
    ]


class Answerer:
    def __init__(self, learner: Learner, metrics: Metrics) -> None:
        self._learner = learner
        self._memory = learner.memory
        self._metrics = metrics

    def predict(self, keys: Keys, adapt: bool = True) -> tuple[Prediction, Neighbors]:
        """For up to `CHUNK` keys, once something is learned."""
        with self._metrics.time("search"):
            neighbors = self._memory.index.search(keys.units, self._learner.neighbors)
        with self._metrics.time("predict"):
            return self._learner.predict(keys, neighbors, adapt), neighbors

    def guesses(self, keys: Keys) -> list[str]:
        guesses: list[str] = []
        for start in range(0, len(keys.units), CHUNK):
            prediction, _ = self.predict(keys.take(slice(start, start + CHUNK)))
            guesses += [top[0][0] for top in rank(prediction.probabilities, self._memory.labels, 1)]
        return guesses

    def replies(self, requests: Sequence[Request], keys: Keys) -> list[Reply]:
        replies = [_reply(request, [], True, []) for request in requests]
        if not self._memory.labels:
            return replies
        for adapt in (True, False):
            rows = np.flatnonzero([request.adapt == adapt for request in requests])
            for start in range(0, len(rows), CHUNK):
                chunk = rows[start : start + CHUNK]
                answered = self._answer([requests[row] for row in chunk], keys.take(chunk), adapt)
                for row, reply in zip(chunk, answered, strict=True):
                    replies[row] = reply
        return replies

    def _answer(self, requests: list[Request], keys: Keys, adapt: bool) -> list[Reply]:
        prediction, neighbors = self.predict(keys, adapt)
        top_k = max(request.top_k for request in requests)
        ranked = rank(prediction.probabilities, self._memory.labels, top_k)
        abstain = prediction.abstain.tolist()
        return [
            _reply(r, ranked[row], abstain[row], self._explain(neighbors, row) if r.explain else [])
            for row, r in enumerate(requests)
        ]

    def _explain(self, neighbors: Neighbors, row: int) -> list[dict[str, Any]]:
        numbers = neighbors.numbers[row, :_EXPLAINED_NEIGHBORS].tolist()
        records = {record.number: record for record in self._memory.ledger.by_number(numbers)}
        similarities = neighbors.similarities[row].clamp(-1, 1).tolist()
        return [
            {"id": records[n].id, "label": records[n].label, "similarity": round(similarity, 4)}
            for n, similarity in zip(numbers, similarities, strict=False)
        ]


def _reply(
    request: Request, ranked: list[tuple[str, float]], abstain: bool, neighbors: list[Any]
) -> Reply:
    label, confidence = ranked[0] if ranked else (None, 0.0)
    scores = [{"label": name, "probability": value} for name, value in ranked[: request.top_k]]
    reply = {"id": request.id, "label": label, "confidence": confidence, "abstain": abstain}
    return reply | {"scores": scores} | ({"neighbors": neighbors} if request.explain else {})
