"""The parts of a layer, each on one thread. ONNX Runtime does the products."""

from functools import cache
from typing import Any

import numpy as np
from torch import Tensor, nn

from .....memory.keys import Floats
from ..bert import Linear
from . import kernels
from .onnx_graph import OnnxGraph
from .rounding import Layout, round_linear

# The byte that stands for zero. An activation's outputs are rarely far below it.
_ZERO, _ZERO_AFTER_ACTIVATION = 128, 64


class Int8Product:
    def __init__(self, linear: Linear, samples: Tensor, roles: Tensor, is_sparse: bool) -> None:
        """Round a linear layer. The arguments are those of `round_linear`."""
        rounded = round_linear(linear, samples, roles, is_sparse)
        self._gain, self._shift, self._steps, self._bias = (
            np.ascontiguousarray(part)
            for part in (rounded.gain, rounded.shift, rounded.steps, rounded.bias)
        )
        self._zero = _ZERO_AFTER_ACTIVATION if is_sparse else _ZERO
        graph = OnnxGraph()
        for name, weight in zip(("rows", "means"), rounded.weights, strict=True):
            rows = graph.input(name, "uint8", 2)
            graph.output(graph.add("MatMulInteger", rows, weight, np.uint8(self._zero)))
        self._session = graph.session()

    def __call__(self, rows: Floats, layout: Layout) -> Floats:
        tokens, width = rows.shape
        steps = np.empty(tokens + len(layout.spans), np.float32)
        rounded = np.empty((len(steps), width), np.uint8)
        kernels.round_rows(rows, *layout, self._gain, self._shift, self._zero, rounded, steps)
        feed = {"rows": rounded[:tokens], "means": rounded[tokens:]}
        sums, remainders = self._session.run(None, feed)
        result: Floats = sums.view(np.float32)
        kernels.scale_sums(result, remainders, *layout, steps, self._steps, self._bias)
        return result


class Fp32Product:
    def __init__(self, linear: Linear) -> None:
        # As inputs and not as constants, so that one session serves all and copies nothing.
        self._parameters = {"weight": linear.weight.numpy(), "bias": linear.bias.numpy()}
        self._session = _fp32_session()

    def __call__(self, rows: Floats, layout: Layout) -> Floats:
        result: Floats = self._session.run(None, {"rows": rows, **self._parameters})[0]
        return result


@cache
def _fp32_session() -> Any:
    graph = OnnxGraph()
    ranks = {"rows": 2, "weight": 2, "bias": 1}
    inputs = [graph.input(name, "float32", rank) for name, rank in ranks.items()]
    graph.output(graph.add("Gemm", *inputs, transB=1))
    return graph.session()


class AddAndNorm:
    def __init__(self, norm: nn.LayerNorm) -> None:
        self._parameters = norm.weight.numpy(), norm.bias.numpy(), norm.eps

    def __call__(self, rows: Floats, residuals: Floats) -> Floats:
        kernels.add_and_norm(rows, residuals, *self._parameters)
        return rows
