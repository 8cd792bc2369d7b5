"""The usual online classifier, for comparison: softmax regression, one gradient step an example."""

import torch

_RATE = 1.0


class OnlineSoftmax:
    def __init__(self, dimensions: int) -> None:
        self._labels: dict[str, int] = {}
        self._weights = torch.zeros(0, dimensions + 1)

    def learn(self, vectors: torch.Tensor, labels: list[str]) -> None:
        for features, label in zip(_features(vectors), labels, strict=True):
            if label not in self._labels:
                self._labels[label] = len(self._labels)
                self._weights = torch.nn.functional.pad(self._weights, (0, 0, 0, 1))
            errors = (self._weights @ features).softmax(dim=0)
            errors[self._labels[label]] -= 1
            self._weights -= _RATE * errors.outer(features)

    def predict(self, vectors: torch.Tensor) -> list[str]:
        names = list(self._labels)
        return [names[best] for best in (_features(vectors) @ self._weights.T).argmax(1).tolist()]


def _features(vectors: torch.Tensor) -> torch.Tensor:
    """Unit vectors, and a 1 for the bias."""
    return torch.nn.functional.pad(torch.nn.functional.normalize(vectors), (0, 1), value=1)
