"""What every encoder provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import torch


class Encoder(ABC):
    dimensions: int
    # Kept in the state folder. Its `identity` is equal for encoders whose keys may be mixed.
    description: dict[str, Any]

    @abstractmethod
    def encode(self, values: Sequence[Any]) -> torch.Tensor:
        """One row of `dimensions` numbers for each value, on the CPU."""


def identity_of(weights: Iterable[torch.Tensor], *settings: object) -> str:
    """A hash of all that decides a key. Weights count by value, not by name or file format."""
    digests = sorted(
        hashlib.sha256(tensor.detach().cpu().contiguous().numpy().data).digest()
        for tensor in weights
    )
    return hashlib.sha256(b"".join(digests) + repr(settings).encode()).hexdigest()[:32]
