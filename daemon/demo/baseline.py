"""The usual online classifier, for comparison: softmax regression, one gradient step an example."""

import torch
from torch.nn.functional import normalize, pad

_RATE = 0.3


class OnlineSoftmax:
    """This is softmax regression with no bias, which would vote for the newest label."""

    def __init__(self, dimensions: int) -> None:
        self._labels: dict[str, int] = {}
        self._weights = torch.zeros(0, dimensions)

    def learn(self, vectors: torch.Tensor, labels: list[str]) -> None:
        for features, label in zip(normalize(vectors), labels, strict=True):
            if label not in self._labels:
                self._labels[label] = len(self._labels)
                self._weights = pad(self._weights, (0, 0, 0, 1))
            errors = (self._weights @ features).softmax(dim=0)
            errors[self._labels[label]] -= 1
            self._weights -= _RATE * errors.outer(features)

    def predict(self, vectors: torch.Tensor) -> list[str]:
        names = list(self._labels)
        return [names[best] for best in (normalize(vectors) @ self._weights.T).argmax(1).tolist()]
