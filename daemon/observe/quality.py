"""How right the answers have been since the process started: overall, by label and over time."""

import heapq
import math
import time
from collections import Counter, deque
from typing import Any, Literal

from ...memory.ledger import Stored
from ..settings import MetricSettings
from .drift import RollingRate
from .metrics import Metrics

# `served`: a remembered answer met its label. `sampled`: an example was predicted, then learned.
Source = Literal["served", "sampled"]
SOURCES: tuple[Source, ...] = ("served", "sampled")

_OTHER = "(other)"
_HISTORY_POINTS = 1440
_POINT_SECONDS = 1.0
_BURST, _CANDIDATES_PER_SECOND = 5000, 500  # an answer costs far more than learning does


class Quality:
    def __init__(self, metrics: Metrics, settings: MetricSettings) -> None:
        self._metrics = metrics
        self._max_labels = settings.max_labels
        self._sample_rate = settings.sample_rate
        self._candidates, self._sampled_at = float(_BURST), time.monotonic()
        self._mistakes = {source: RollingRate(settings.window) for source in SOURCES}
        self._abstentions = RollingRate(settings.window)
        self._scored: Counter[tuple[str, Source]] = Counter()
        self._correct: Counter[tuple[str, Source]] = Counter()
        self.counts: dict[str, int] = {}  # examples by label
        self._total = 0
        self._exported: set[str] = set()
        self._history: deque[dict[str, Any]] = deque(maxlen=_HISTORY_POINTS)

        metrics.abstention.set_function(lambda: self._abstentions.rate)
        metrics.drift.labels("abstention").set_function(lambda: self._abstentions.change)
        for source in SOURCES:
            self._export(source, self._mistakes[source])

    def _export(self, source: Source, mistakes: RollingRate) -> None:
        self._metrics.scored.labels(source)
        self._metrics.correct.labels(source)
        self._metrics.rolling_accuracy.labels(source).set_function(lambda: 1 - mistakes.rate)
        self._metrics.drift.labels(f"{source}_accuracy").set_function(lambda: mistakes.change)

    def sample(self, examples: list[Stored]) -> list[Stored]:
        """Choose the examples to predict before they are learned. A bulk load gives only some."""
        now = time.monotonic()
        earned = (now - self._sampled_at) * _CANDIDATES_PER_SECOND
        self._candidates, self._sampled_at = min(_BURST, self._candidates + earned), now
        if self._candidates < min(len(examples), _BURST / 5):
            return []  # a few from every batch would cost more than many from one
        examples = examples[: int(self._candidates)]
        self._candidates -= len(examples)
        # The low bits, since the high ones decide what a full memory holds.
        return [each for each in examples if each.priority % 2**16 < self._sample_rate * 2**16]

    def answered(self, abstained: bool) -> None:
        self._abstentions.observe(abstained)

    def score(
        self, source: Source, correct: bool, found: dict[str, bool], f1: float | None = None
    ) -> None:
        """Count a checked answer. `found` says for each true label whether the answer had it."""
        if f1 is not None:
            self._metrics.f1.labels(source).inc(f1)
        self._mistakes[source].observe(not correct)
        self._metrics.scored.labels(source).inc()
        self._metrics.correct.labels(source).inc(correct)
        for label, was_found in found.items():
            if label in self.counts:
                self._scored[label, source] += 1
                self._correct[label, source] += was_found
            series = label if label in self._exported else _OTHER
            self._metrics.label_scored.labels(series, source).inc()
            self._metrics.label_correct.labels(series, source).inc(was_found)

    def count_labels(self, changed: dict[str, int]) -> None:
        """Take the new counts of the labels that have changed; 0 is a label that has gone.

        A label keeps its own series for as long as it lasts, so that its counters only rise.
        """
        counts = self.counts | changed  # a new dictionary, since other threads read the old one
        self._total += sum(count - self.counts.get(label, 0) for label, count in changed.items())
        exported = len(self._exported)
        for label in [label for label, count in changed.items() if not count]:
            del counts[label]
            self._drop(label)
        self.counts = counts
        candidates = counts if len(self._exported) < exported else changed.keys() & counts.keys()
        if room := self._max_labels - len(self._exported):
            waiting = (each for each in candidates if each not in self._exported and each != _OTHER)
            self._exported.update(heapq.nsmallest(room, waiting, key=self._largest_first))
        for label in self._exported.intersection(candidates):
            self._metrics.label_examples.labels(label).set(counts[label])
        pooled = self._total - sum(map(counts.__getitem__, self._exported))
        self._metrics.label_examples.labels(_OTHER).set(pooled)

    def _largest_first(self, label: str) -> tuple[int, str]:
        return -self.counts[label], label

    def _drop(self, label: str) -> None:
        for source in SOURCES:
            del self._scored[label, source], self._correct[label, source]
        if label in self._exported:
            self._exported.remove(label)
            self._metrics.label_examples.remove(label)
            for source in SOURCES:
                self._metrics.label_scored.remove(label, source)
                self._metrics.label_correct.remove(label, source)

    def mark_time(self) -> None:
        """Add the rolling rates to the curve, if they have moved."""
        rates = self.rates()
        last: dict[str, Any] = self._history[-1] if self._history else dict.fromkeys(rates)
        if all(last[name] == rate for name, rate in rates.items()):
            return
        if self._history and time.time() - last["time"] < _POINT_SECONDS:
            last.update(rates)
        else:
            self._history.append({"time": round(time.time(), 3), **rates})

    def rates(self) -> dict[str, float | None]:
        rates = {f"{source}_accuracy": 1 - self._mistakes[source].rate for source in SOURCES}
        rates["abstention"] = self._abstentions.rate
        return {name: None if math.isnan(rate) else round(rate, 4) for name, rate in rates.items()}

    def history(self) -> list[dict[str, Any]]:
        return [dict(point) for point in self._history]

    def labels(self) -> list[dict[str, Any]]:
        rows = []
        for label in sorted(self.counts, key=self._largest_first):
            count = self.counts[label]
            scored = sum(self._scored[label, source] for source in SOURCES)
            correct = sum(self._correct[label, source] for source in SOURCES)
            accuracy = round(correct / scored, 4) if scored else None
            rows.append({"label": label, "examples": count, "scored": scored, "accuracy": accuracy})
        return rows
