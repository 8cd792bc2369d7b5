"""A key is an encoder's output, rounded once to a unit fp16 vector and its norm."""

import logging
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Units = NDArray[np.float16]


class Key(NamedTuple):
    """One key as the ledger stores it."""

    unit: bytes
    norm: float


class Keys(NamedTuple):
    """A batch of keys, one a row."""

    units: Units
    norms: NDArray[np.float64]

    @classmethod
    def round(cls, encodings: NDArray[np.floating]) -> Self:
        exact = encodings.astype(np.float64)
        if (broken := ~np.isfinite(exact).all(axis=1)).any():  # would spoil every sum for good
            log.error("The encoder gave non-finite numbers; those inputs get a zero key.")
            exact[broken] = 0
        norms = np.sqrt(np.square(exact).sum(axis=1))
        # A zero encoding (a black image, as pixels) stays zero: it is near to nothing.
        return cls((exact / np.where(norms > 0, norms, 1)[:, None]).astype(np.float16), norms)

    @classmethod
    def stack(cls, keys: Sequence[Key], dimensions: int) -> Self:
        units = np.frombuffer(bytearray().join(key.unit for key in keys), dtype="<f2")
        return cls(units.reshape(-1, dimensions), np.array([key.norm for key in keys], np.float64))

    def split(self) -> list[Key]:
        units = self.units.astype("<f2", copy=False)
        return [Key(u.tobytes(), n) for u, n in zip(units, self.norms.tolist(), strict=True)]

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> "Keys":
        return Keys(self.units[rows], self.norms[rows])
