"""A mirror is a GPU's copy of an array that is only appended to."""

from typing import Any

import torch
from numpy.typing import NDArray

from ..keys import Ints


class Mirror:
    """This gathers rows on the device, so that each crosses the bus only once."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._rows: torch.Tensor | None = None
        self._copied = 0

    def gather(self, source: NDArray[Any], used: int, slots: Ints) -> torch.Tensor:
        """Give some rows of an array, whose first `used` rows will not change."""
        new = torch.from_numpy(source[self._copied : used])
        if self._rows is None or len(self._rows) < used:
            grown = torch.empty(source.shape, dtype=new.dtype, device=self._device)
            if self._rows is not None:
                grown[: self._copied] = self._rows[: self._copied]
            self._rows = grown
        self._rows[self._copied : used].copy_(new)
        self._copied = used
        return self._rows[torch.from_numpy(slots).to(self._device)]
