"""ZCA whitening, which the paper applies to CIFAR."""

import torch
from torch import Tensor

from ..errors import DataError

_FLOOR = 1e-2  # of the mean variance: directions fainter than this are not blown up
_MAX_VALUES = 8192
_CHUNK = 4096


class Zca:
    """This removes the correlation between pixels, while changing an image as little as it can."""

    def __init__(self, images: Tensor) -> None:
        rows = images.flatten(1)
        if rows.shape[1] > _MAX_VALUES:
            raise DataError(
                f"ZCA takes images of at most {_MAX_VALUES:,} values, and these have"
                f" {rows.shape[1]:,}. Pass --protocol zca=false."
            )
        self._mean = sum(part.double().sum(0) for part in rows.split(_CHUNK)) / len(rows)
        scatter = rows.new_zeros(rows.shape[1], rows.shape[1], dtype=torch.float64)
        for part in rows.split(_CHUNK):
            centered = part - self._mean
            scatter.addmm_(centered.T, centered)
        variances, axes = torch.linalg.eigh(scatter / len(rows))
        scales = (variances + _FLOOR * variances.mean().clamp(min=1)).rsqrt()
        self._matrix: Tensor = ((axes * scales) @ axes.T).float()

    def __call__(self, images: Tensor) -> Tensor:
        parts = images.flatten(1).split(_CHUNK)
        return torch.cat([(p - self._mean).float() @ self._matrix for p in parts]).view(
            images.shape
        )
