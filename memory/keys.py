"""A key is an encoder's output, rounded once to a unit fp16 vector and its norm.

A text's key may come with views: the mean vectors of lower layers, in 8 bits a number. Only the
unit vector is searched.
"""

import logging
from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Units = NDArray[np.float16]
Views = NDArray[np.int8]


class Key(NamedTuple):
    """One key as the ledger stores it."""

    unit: bytes
    norm: float
    views: bytes = b""


class Keys(NamedTuple):
    """A batch of keys, one a row."""

    units: Units
    norms: NDArray[np.float64]
    views: Views

    @classmethod
    def round(cls, encodings: NDArray[np.floating], dimensions: int | None = None) -> Self:
        """Round encodings. What they have past `dimensions` numbers is their views."""
        import torch  # far faster than NumPy at fp16, but too slow to import for a mere client

        exact = np.array(encodings, np.float64)
        if (broken := ~np.isfinite(np.einsum("ij,ij->i", exact, exact))).any():
            log.error("The encoder gave non-finite numbers; those inputs get a zero key.")
            exact[broken] = 0  # they would spoil every sum for good
        exact, views = exact[:, :dimensions], exact[:, dimensions or exact.shape[1] :]
        norms = np.sqrt(np.einsum("ij,ij->i", exact, exact))
        # A zero encoding (a black image, as pixels) stays zero: it is near to nothing.
        units = torch.from_numpy(exact / np.where(norms > 0, norms, 1)[:, None]).half()
        views *= 127 / np.abs(views).max(axis=1, keepdims=True, initial=1e-30)
        return cls(units.numpy(), norms, np.rint(views).astype(np.int8))

    @classmethod
    def stack(cls, keys: Sequence[Key], dimensions: int, view_dimensions: int) -> Self:
        units, norms, views = zip(*keys, strict=True) if keys else ((), (), ())
        return cls.join(units, norms, views, (dimensions, view_dimensions))

    @classmethod
    def join(
        cls,
        units: Sequence[bytes],
        norms: Sequence[float],
        views: Sequence[bytes],
        sizes: tuple[int, int],
    ) -> Self:
        """Join the parts of stored keys. `sizes` are the dimensions of a unit, and of its views."""
        return cls(
            np.frombuffer(bytearray().join(units), "<f2").reshape(-1, sizes[0]),
            np.array(norms, np.float64),
            np.frombuffer(bytearray().join(views), np.int8).reshape(len(norms), sizes[1]),
        )

    def split(self) -> list[Key]:
        units, size = self.units.astype("<f2", copy=False).tobytes(), 2 * self.units.shape[1]
        each = [units[start : start + size] for start in range(0, len(units), size)]
        views = map(bytes, self.views) if self.views.size else repeat(b"")
        return list(map(Key, each, self.norms.tolist(), views))

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> "Keys":
        return Keys(self.units[rows], self.norms[rows], self.views[rows])
