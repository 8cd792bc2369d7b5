"""What every encoder provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .provenance import Provenance

if TYPE_CHECKING:
    from ..hub import Snapshot


class Trainable(NamedTuple):
    """This is an encoder's network, as fine-tuning needs it."""

    snapshot: "Snapshot"
    device: torch.device
    whole: Any  # as transformers loaded it
    loaded: list[torch.Tensor]  # those of its weights that came from the files
    weights: list[torch.Tensor]  # those that are trained
    prepare: Callable[[bytes], Any]  # turns a payload into what `embed` takes
    size_of: Callable[[Any], int]
    embed: Callable[[Sequence[Any], str], torch.Tensor]  # in a precision, with gradients


class Encoder(ABC):
    dimensions: int
    view_dimensions = 0  # of the views from lower layers, which follow the key in an encoding
    # Kept in the state folder. Its `identity` is equal for encoders whose keys may be mixed.
    description: dict[str, Any]
    # Of the matrix products. It follows the hardware, so it is no part of the description.
    precision = "fp32"
    provenance: Provenance | None = None  # of one that everlearn has fine-tuned

    @abstractmethod
    def encode(self, values: Sequence[Any]) -> torch.Tensor:
        """Give a row for each value, on the CPU: `dimensions` numbers, and then any views."""

    def cut(self, values: Sequence[Any]) -> list[bool]:
        """Say whether each value is longer than the model reads. Safe to call from any thread."""
        return [False] * len(values)

    def trainable(self, value_of: Callable[[bytes], Any]) -> Trainable:
        """Give up the network for fine-tuning. The text and image encoders can."""
        raise NotImplementedError

    def clear_cache(self) -> None:  # noqa: B027
        """Drop all that is remembered of earlier values."""


def identity_of(weights: Iterable[torch.Tensor], *settings: object) -> str:
    """Give a hash of all that decides a key. Weights count by value, not by name or file format."""
    digests = sorted(
        hashlib.sha256(tensor.detach().cpu().contiguous().numpy().data).digest()
        for tensor in weights
    )
    return hashlib.sha256(b"".join(digests) + repr(settings).encode()).hexdigest()[:32]
