"""Turns token vectors into one vector, as a model's sentence-transformers files describe it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import ModelError
from ..hub import read_config
from .backends.bert import Block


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

    def __init__(self, folder: Path, mode: str | None) -> None:
        super().__init__()
        self.modes = [mode or "mean"]
        self.layers = nn.Sequential()
        for module in read_config(folder / "modules.json"):
            kind, path = module["type"].rpartition(".")[2], folder / module["path"]
            if kind == "Pooling":
                self.modes = [mode] if mode else _modes(read_config(path / "config.json"))
            elif kind == "Dense":
                self.layers.extend(_dense(path))
            elif kind == "Normalize":
                self.layers.append(_Normalize())
            elif kind != "Transformer":
                raise ModelError(
                    f"The model has a {module['type']} module, which is not supported."
                )

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        vectors: Tensor = self.layers(self._pool(tokens, mask))
        return vectors

    def of_packed(self, tokens: Tensor, blocks: Sequence[Block]) -> Tensor:
        """Pool the tokens of blocks of texts that are laid end to end."""
        parts = tokens.split_with_sizes([block.size for block in blocks])
        pooled = [
            self._pool(part.view(*block.shape, -1), torch.ones(block.shape, dtype=torch.long))
            for part, block in zip(parts, blocks, strict=True)
        ]
        vectors: Tensor = self.layers(torch.cat(pooled))
        return vectors

    def _pool(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([POOLINGS[mode](tokens, mask) for mode in self.modes], dim=1)


def _modes(config: dict[str, Any]) -> list[str]:
    """Read the pooling modes, which a config names in `pooling_mode` or by a switch for each."""
    if named := config.get("pooling_mode"):
        names = [named] if isinstance(named, str) else named
        return [name.removesuffix("_tokens") for name in names]
    on = {name.removesuffix("_tokens").removesuffix("_token") for name in config if config[name]}
    return [mode for mode in POOLINGS if f"pooling_mode_{mode}" in on] or ["mean"]


def _dense(folder: Path) -> list[nn.Module]:
    config = read_config(folder / "config.json")
    if (folder / "model.safetensors").exists():
        weights = load_file(folder / "model.safetensors")
    else:
        weights = torch.load(folder / "pytorch_model.bin", map_location="cpu", weights_only=True)
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    linear.load_state_dict({name.removeprefix("linear."): w for name, w in weights.items()})
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise ModelError(f"The model has a {activation} activation, which is not supported.")
    return [linear, _ACTIVATIONS[activation]()]
