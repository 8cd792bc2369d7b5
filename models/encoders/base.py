"""What every encoder provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import torch


class Encoder(ABC):
    dimensions: int
    view_dimensions = 0  # of the views from lower layers, which follow the key in an encoding
    # Kept in the state folder. Its `identity` is equal for encoders whose keys may be mixed.
    description: dict[str, Any]
    # Of the matrix products. It follows the hardware, so it is no part of the description.
    precision = "fp32"

    @abstractmethod
    def encode(self, values: Sequence[Any]) -> torch.Tensor:
        """Give a row for each value, on the CPU: `dimensions` numbers, and then any views."""

    def cut(self, values: Sequence[Any]) -> list[bool]:
        """Say whether each value is longer than the model reads. Safe to call from any thread."""
        return [False] * len(values)

    def clear_cache(self) -> None:  # noqa: B027
        """Drop all that is remembered of earlier values."""


def identity_of(weights: Iterable[torch.Tensor], *settings: object) -> str:
    """Give a hash of all that decides a key. Weights count by value, not by name or file format."""
    digests = sorted(
        hashlib.sha256(tensor.detach().cpu().contiguous().numpy().data).digest()
        for tensor in weights
    )
    return hashlib.sha256(b"".join(digests) + repr(settings).encode()).hexdigest()[:32]
