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
        import torch  # far faster than NumPy at fp16, but too slow to import for a mere client

        exact = torch.tensor(encodings, dtype=torch.float64)
        norms = torch.linalg.vector_norm(exact, dim=1)
        if (broken := ~norms.isfinite()).any():  # would spoil every sum for good
            log.error("The encoder gave non-finite numbers; those inputs get a zero key.")
            exact[broken], norms[broken] = 0, 0
        # A zero encoding (a black image, as pixels) stays zero: it is near to nothing.
        exact /= torch.where(norms > 0, norms, 1)[:, None]
        return cls(exact.half().numpy(), norms.numpy())

    @classmethod
    def stack(cls, keys: Sequence[Key], dimensions: int) -> Self:
        return cls.join([key.unit for key in keys], [key.norm for key in keys], dimensions)

    @classmethod
    def join(cls, units: Sequence[bytes], norms: Sequence[float], dimensions: int) -> Self:
        joined = np.frombuffer(bytearray().join(units), dtype="<f2")
        return cls(joined.reshape(-1, dimensions), np.array(norms, np.float64))

    def split(self) -> list[Key]:
        units, size = self.units.astype("<f2", copy=False).tobytes(), 2 * self.units.shape[1]
        each = [units[start : start + size] for start in range(0, len(units), size)]
        return list(map(Key, each, self.norms.tolist()))

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> "Keys":
        return Keys(self.units[rows], self.norms[rows])
