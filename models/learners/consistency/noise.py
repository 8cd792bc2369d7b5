"""All that differs between two passes over the same input."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad


class Noise:
    """This draws noise that is fixed by its seeds, and leaves the process's generators alone."""

    def __init__(self, device: torch.device, *seeds: int) -> None:
        self._generator = torch.Generator(device)
        self._generator.manual_seed(int(np.random.SeedSequence(seeds).generate_state(1)[0]))

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._generator.device)

    def gaussian(self, inputs: Tensor, deviation: float) -> Tensor:
        return inputs.add(self.normal(*inputs.shape).to(inputs.device), alpha=deviation)

    def dropout(self, inputs: Tensor, rate: float) -> Tensor:
        draws = torch.empty_like(inputs, device=self._generator.device)
        kept = draws.uniform_(generator=self._generator).ge_(rate).div_(1 - rate)
        return inputs * kept.to(inputs.device)

    def move(self, images: Tensor, shift: int, flip: bool) -> Tensor:
        """Shift each image by up to `shift` pixels each way, and with `flip` mirror half."""
        count, _, height, width = images.shape
        device = images.device
        top, left = self._integers(2 * shift + 1, 2, count, 1).to(device)
        rows = top + torch.arange(height, device=device)
        columns = left + torch.arange(width, device=device)
        if flip:
            columns = columns.where(self._integers(2, count, 1).to(device) == 0, columns.flip(1))
        padded = pad(images, [shift] * 4, "reflect").permute(0, 2, 3, 1)
        each = torch.arange(count, device=device)[:, None, None]
        return padded[each, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)

    def _integers(self, bound: int, *shape: int) -> Tensor:
        return torch.randint(bound, shape, generator=self._generator, device=self._generator.device)
