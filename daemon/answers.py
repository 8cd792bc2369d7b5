"""Puts keys to the memory and the learner, and shapes what comes back into replies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..memory.index import Neighbors
from ..memory.keys import Keys
from ..memory.labels import Labels
from ..memory.records import Record, Stored
from ..models.learners.base import Learner, Prediction, Queries
from .calls import Reply
from .messages import Request
from .metrics import Metrics

CHUNK = 256  # queries at a time: their neighbours' keys take memory
_EXPLAINED_NEIGHBORS = 5


def rank(probabilities: torch.Tensor, labels: Labels, k: int) -> list[list[tuple[str, float]]]:
    """The k likeliest labels of each row. Ties go by name, which all replicas agree on."""
    billionths = (probabilities.cpu().numpy() * 1e9).round().astype(np.int64)
    keys = np.where(labels.counts > 0, billionths, -1) * len(labels.names) - labels.places
    best = torch.from_numpy(keys).topk(min(k, len(labels))).indices.numpy()
    shares = (np.take_along_axis(billionths, best, axis=1) / 1e9).round(6).tolist()
    return [
        list(zip(map(labels.names.__getitem__, classes), row, strict=True))
        for classes, row in zip(best.tolist(), shares, strict=True)
    ]


class Answerer:
    def __init__(self, learner: Learner, metrics: Metrics) -> None:
        self._learner = learner
        self._memory = learner.memory
        self._metrics = metrics

    def replies(self, requests: Sequence[Request], keys: Keys) -> list[Reply]:
        replies: dict[int, Reply] = {}
        for adapt in (True, False):
            rows = np.flatnonzero([request.adapt == adapt for request in requests])
            for start in range(0, len(rows), CHUNK):
                chunk = rows[start : start + CHUNK]
                asked = [requests[row] for row in chunk]
                queries = Queries(keys.take(chunk), [request.input.value for request in asked])
                replies.update(zip(chunk, self._answer(asked, queries, adapt), strict=True))
        return [replies[row] for row in range(len(requests))]

    def predict_stored(self, stored: Sequence[Stored | Record]) -> tuple[Prediction, Neighbors]:
        """For up to `CHUNK` examples of the ledger, from real labels, once there are some."""
        queries = self._queries(stored)
        neighbors = self._search(queries.keys)
        adapt = not self._learner.adapts_slowly
        with self._metrics.time("predict"):
            return self._learner.predict_from_labels(queries, neighbors, adapt), neighbors

    def guesses(self, stored: Sequence[Stored]) -> list[str]:
        """Answers for examples that are not yet learned; unadapted where adapting is slow."""
        guesses: list[str] = []
        for start in range(0, len(stored) if self._memory.labels else 0, CHUNK):
            prediction, _ = self.predict_stored(stored[start : start + CHUNK])
            guesses += [top[0][0] for top in rank(prediction.probabilities, self._memory.labels, 1)]
        return guesses

    def _queries(self, stored: Sequence[Stored | Record]) -> Queries:
        keys = Keys.stack([each.key for each in stored if each.key], self._memory.dimensions)
        numbers = [each.number for each in stored] if self._learner.needs_inputs else []
        return Queries(keys, [content.value for content in self._memory.contents(numbers)])

    def _search(self, keys: Keys) -> Neighbors:
        with self._metrics.time("search"):
            return self._memory.index.search(keys.units, self._learner.neighbors)

    def _answer(self, requests: list[Request], queries: Queries, adapt: bool) -> list[Reply]:
        if not self._memory.labels:
            return [
                _reply(r, [], True) | ({"neighbors": []} if r.explain else {}) for r in requests
            ]
        neighbors = self._search(queries.keys)
        with self._metrics.time("predict"):
            prediction = self._learner.predict(queries, neighbors, adapt)
        top_k = max(request.top_k for request in requests)
        ranked = rank(prediction.probabilities, self._memory.labels, top_k)
        replies = list(map(_reply, requests, ranked, prediction.abstain.tolist()))
        for row, (request, reply) in enumerate(zip(requests, replies, strict=True)):
            if request.explain:
                reply["neighbors"] = self._explain(neighbors, row)
            if prediction.adapted is not None:
                reply["adapted"] = self._count(request, prediction.adapted[row])
        return replies

    def _count(self, request: Request, adapted: bool) -> bool:
        if request.adapt and self._learner.adapts_slowly:
            self._metrics.adaptations.labels("adapted" if adapted else "unadapted").inc()
        return adapted

    def _explain(self, neighbors: Neighbors, row: int) -> list[dict[str, Any]]:
        numbers = neighbors.numbers[row, :_EXPLAINED_NEIGHBORS].tolist()
        records = {record.number: record for record in self._memory.ledger.by_number(numbers)}
        similarities = neighbors.similarities[row].clamp(-1, 1).tolist()
        return [
            {"id": records[n].id, "label": records[n].label, "similarity": round(similarity, 4)}
            for n, similarity in zip(numbers, similarities, strict=False)
        ]


def _reply(request: Request, ranked: list[tuple[str, float]], abstain: bool) -> Reply:
    label, confidence = ranked[0] if ranked else (None, 0.0)
    reply = {"id": request.id, "label": label, "confidence": confidence, "abstain": abstain}
    return reply | {"scores": scores_of(ranked[: request.top_k])}


def scores_of(ranked: list[tuple[str, float]]) -> list[dict[str, Any]]:
    return [{"label": label, "probability": probability} for label, probability in ranked]
