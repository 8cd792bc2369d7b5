"""Builds an ONNX graph step by step, for ONNX Runtime to run.

The `onnx` package takes over a second to import, so the few messages that a graph needs are
written here. The numbers are those of the fields in onnx.proto.
"""

import itertools
import os
from typing import Any

import numpy as np

# ONNX Runtime reports its use to its makers, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

__all__ = ["Graph", "onnxruntime"]

_FORMAT_VERSION = 8
_DOMAIN_VERSIONS = {"": 18, "com.microsoft": 1}
_ELEMENTS = {"float32": 1, "uint8": 2, "int8": 3}


class Graph:
    """Values go by name. An operand that is not a name becomes a constant."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._fields = [_field(2, "graph")]

    def input(self, name: str, element: str, rank: int) -> str:
        kind = _field(1, _field(1, _ELEMENTS[element]) + _field(2, _field(1, b"") * rank))
        self._fields.append(_field(11, _field(1, name) + _field(2, kind)))
        return name

    def output(self, *names: str) -> None:
        self._fields += [_field(12, _field(1, name)) for name in names]

    def add(self, operator: str, *operands: Any, **attributes: int) -> str:
        return self.add_many(1, operator, *operands, **attributes)[0]

    def add_many(self, count: int, operator: str, *operands: Any, **attributes: int) -> list[str]:
        """For an operator with `count` results. Its name may start with its domain."""
        domain, _, kind = operator.rpartition(".")
        results = [self._new_name() for _ in range(count)]
        node = [_field(4, kind), _field(7, domain)]
        node += [_field(1, x if isinstance(x, str) else self._constant(x)) for x in operands]
        node += [_field(2, name) for name in results]
        node += [
            _field(5, _field(1, n) + _field(20, 2) + _field(3, x)) for n, x in attributes.items()
        ]
        self._fields.append(_field(1, b"".join(node)))
        return results

    def session(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # an error is raised as well
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False  # it would keep a plan for every shape that it sees
        options.enable_cpu_mem_arena = False  # each session would keep buffers of its own
        model = [_field(1, _FORMAT_VERSION), _field(7, bytes(self))]
        model += [_field(8, _field(1, n) + _field(2, v)) for n, v in _DOMAIN_VERSIONS.items()]
        return onnxruntime.InferenceSession(b"".join(model), options, ["CPUExecutionProvider"])

    def __bytes__(self) -> bytes:
        return b"".join(self._fields)

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), self._new_name()
        tensor = [_field(1, size) for size in array.shape]
        tensor += [_field(2, _ELEMENTS[array.dtype.name]), _field(8, name)]
        self._fields.append(_field(5, b"".join([*tensor, _field(9, array.tobytes())])))
        return name

    def _new_name(self) -> str:
        return f"v{next(self._numbers)}"


def _field(number: int, value: bytes | str | int) -> bytes:
    """One field in the wire format of Protocol Buffers. An integer must not be negative."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
