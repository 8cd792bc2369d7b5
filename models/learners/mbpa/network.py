"""A transformer that can be run with other weights, and from part of the way up."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ...errors import ModelError
from ...tokens import padded, passes

Overrides = dict[str, Tensor]  # weights to use in place of the network's own, by name
Depth = int | Literal["all"]  # a number of top layers


class TokenRow(NamedTuple):
    """One sequence of tokens, and the part of it whose vectors are wanted."""

    ids: list[int]
    types: list[int] | None
    wanted: slice


class _ReachedError(Exception):
    """This stops a forward pass, carrying the arguments of the layer that it had reached."""


class Transformer:
    def __init__(self, module: Any, padding: int, device: torch.device) -> None:
        self.module = module.to(device).eval().requires_grad_(False)
        self.width: int = module.config.hidden_size
        self._padding = padding
        self._device = device
        stacks = (
            (name, each)
            for name, each in module.named_modules()
            if isinstance(each, nn.ModuleList) and len(each) == module.config.num_hidden_layers
        )
        found: tuple[str, nn.ModuleList] = next(stacks, ("", nn.ModuleList()))
        self._prefix, self._layers = found
        # bf16 has the range of fp32, so gradients need no scaling.
        self._mixed = device.type == "cuda" and torch.cuda.is_bf16_supported(False)

    def weights(self, depth: Depth) -> dict[str, nn.Parameter]:
        named = dict(self.module.named_parameters())
        if depth == "all":
            return {name: weight for name, weight in named.items() if "pooler" not in name}
        if depth and not self._layers:
            raise ModelError("The model has no plain stack of layers; train or adapt all of it.")
        prefixes = tuple(f"{self._prefix}.{number}." for number in self._top(depth))
        return {name: weight for name, weight in named.items() if name.startswith(prefixes)}

    def check_split(self, depth: int, row: TokenRow) -> None:
        """Raise unless the top layers can be run alone, as not every architecture allows."""
        with torch.no_grad():
            whole, split = (self.prepare([row], each)({})[0] for each in ("all", depth))
        if not torch.allclose(whole, split, atol=0.05 if self._mixed else 1e-4):
            raise ModelError("The model's top layers cannot be run alone; adapt its head or all.")

    def prepare(
        self, rows: Sequence[TokenRow], depth: Depth
    ) -> Callable[[Overrides], list[Tensor]]:
        """A function from weights to each row's vectors. What lies below `depth` runs now, once."""
        groups = list(passes([len(row.ids) for row in rows]))
        runs = [self._prepare_pass([rows[number] for number in group], depth) for group in groups]

        def run(overrides: Overrides) -> list[Tensor]:
            vectors: dict[int, Tensor] = {}
            for group, each in zip(groups, runs, strict=True):
                with self._autocast():
                    vectors.update(zip(group, each(overrides).float(), strict=True))
            return [vectors[number][row.wanted] for number, row in enumerate(rows)]

        return run

    def _prepare_pass(self, rows: list[TokenRow], depth: Depth) -> Callable[[Overrides], Tensor]:
        inputs = {
            "input_ids": padded([row.ids for row in rows], self._padding, self._device),
            "attention_mask": padded([[1] * len(row.ids) for row in rows], 0, self._device),
        }
        if rows[0].types is not None:
            inputs["token_type_ids"] = padded([row.types or [] for row in rows], 0, self._device)
        if depth == "all":
            return lambda overrides: functional_call(self.module, overrides, (), inputs)[0]

        numbers = self._top(depth)
        (below, *rest), options = self._arguments_of(self._layers[numbers[0]], inputs)

        def run(overrides: Overrides) -> Tensor:
            hidden: Tensor = below
            for number in numbers:
                prefix = f"{self._prefix}.{number}."
                own = {
                    n.removeprefix(prefix): w for n, w in overrides.items() if n.startswith(prefix)
                }
                output = functional_call(self._layers[number], own, (hidden, *rest), options)
                hidden = output if isinstance(output, Tensor) else output[0]
            return hidden

        return run

    def _arguments_of(self, layer: nn.Module, inputs: dict[str, Tensor]) -> Any:
        def stop(module: nn.Module, arguments: Any, options: Any) -> None:
            raise _ReachedError(arguments, options)

        hook = layer.register_forward_pre_hook(stop, with_kwargs=True)
        try:
            with torch.no_grad(), self._autocast():
                self.module(**inputs)
        except _ReachedError as reached:
            return reached.args
        finally:
            hook.remove()

    def _top(self, depth: int) -> range:
        return range(max(0, len(self._layers) - depth), len(self._layers))

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        return torch.autocast("cuda", torch.bfloat16) if self._mixed else contextlib.nullcontext()
