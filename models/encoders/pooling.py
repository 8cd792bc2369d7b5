"""Turns token vectors into one vector, as a model's sentence-transformers files describe it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ...memory.keys import Floats
from ..errors import ModelError
from ..hub import read_config
from .backends.bert import Block, means_of


def _weighted_sum(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights[:, :, None]).sum(dim=1)


def _mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return _weighted_sum(tokens, weights) / weights.sum(dim=1, keepdim=True).clamp(min=1)


# Each takes token vectors and the mask of real tokens, which are padded on the right.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask[:, :, None] == 0, -1e9).amax(dim=1),
    "mean": _mean,
    "mean_sqrt_len": lambda tokens, mask: _mean(tokens, mask) * mask.sum(1, keepdim=True).sqrt(),
    "weightedmean": lambda tokens, mask: _mean(tokens, mask * mask.cumsum(dim=1)),
    "lasttoken": lambda tokens, mask: tokens[torch.arange(len(mask)), mask.sum(dim=1) - 1],
}

_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU)}


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


class Pooling(nn.Module):
    """The model's own pooling and the layers after it; the mean for a model that names none."""

    def __init__(self, folder: Path, mode: str | None, residuals: bool = True) -> None:
        super().__init__()
        self.modes = [mode or "mean"]
        self.layers = nn.Sequential()
        self.includes_prompt = True
        self.skipped = 0  # tokens at the start, which are those of a prompt that is not included
        self.has_residual = False
        for module in read_config(folder / "modules.json"):
            kind, path = module["type"].rpartition(".")[2], folder / module["path"]
            config = read_config(path / "config.json")
            if kind == "Pooling":
                self.modes = [mode] if mode else _modes(config)
                self.includes_prompt = config.get("include_prompt", True)
            elif kind == "Dense":
                residual = residuals and bool(config.get("use_residual"))
                self.layers.append(_Dense(path, config, residual))
                self.has_residual |= residual
            elif kind == "Normalize":
                self.layers.append(_Normalize())
            elif kind != "Transformer":
                raise ModelError(
                    f"The model has a {module['type']} module, which is not supported."
                )

    @property
    def is_mean(self) -> bool:
        return self.modes == ["mean"] and not self.skipped

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        vectors: Tensor = self.layers(self._pool(tokens, mask))
        return vectors

    def of_packed(self, tokens: Floats, views: list[Floats], blocks: Sequence[Block]) -> Tensor:
        """Pool the tokens of blocks of texts that are laid end to end, and add their views."""
        if self.is_mean:  # the usual kind, and quicker with no mask
            pooled = torch.from_numpy(means_of(tokens, blocks))
        else:
            parts = torch.from_numpy(tokens).split_with_sizes([block.size for block in blocks])
            masks = [torch.ones(block.shape, dtype=torch.long) for block in blocks]
            pairs = zip(parts, masks, strict=True)
            pooled = torch.cat([self._pool(each.view(*m.shape, -1), m) for each, m in pairs])
        return torch.hstack([self.layers(pooled), *map(torch.from_numpy, views)])

    def _pool(self, tokens: Tensor, mask: Tensor) -> Tensor:
        if 0 < self.skipped < mask.shape[1]:
            tokens, mask = tokens[:, self.skipped :], mask[:, self.skipped :]
        return torch.cat([POOLINGS[mode](tokens, mask) for mode in self.modes], dim=1)


def _modes(config: dict[str, Any]) -> list[str]:
    """Read the pooling modes, which a config names in `pooling_mode` or by a switch for each."""
    if named := config.get("pooling_mode"):
        names = [named] if isinstance(named, str) else named
        return [name.removesuffix("_tokens") for name in names]
    on = {name.removesuffix("_tokens").removesuffix("_token") for name in config if config[name]}
    return [mode for mode in POOLINGS if f"pooling_mode_{mode}" in on] or ["mean"]


class _Dense(nn.Module):
    def __init__(self, folder: Path, config: dict[str, Any], has_residual: bool) -> None:
        super().__init__()
        shape = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*shape, config.get("bias", True))
        self.residual: nn.Module | None = None
        if has_residual:
            self.residual = nn.Identity() if shape[0] == shape[1] else nn.Linear(*shape, False)
        activation = config.get("activation_function", "Tanh").rpartition(".")[2]
        if activation not in _ACTIVATIONS:
            raise ModelError(f"The model has a {activation} activation, which is not supported.")
        self.activation = _ACTIVATIONS[activation]()
        if (folder / "model.safetensors").exists():
            weights = load_file(folder / "model.safetensors")
        else:
            weights = torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)
        self.load_state_dict(weights)

    def forward(self, vectors: Tensor) -> Tensor:
        output: Tensor = self.activation(self.linear(vectors))
        return output if self.residual is None else output + self.residual(vectors)
