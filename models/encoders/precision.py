"""Chooses a path through a model: the fastest one here whose keys agree with the plain one's."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..errors import ModelError

log = logging.getLogger(__name__)

Path: TypeAlias = Callable[[Sequence[Any]], Tensor]

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_CPU_FEATURES = {"int8": ("avx2", "dot"), "bf16": ("avx512_bf16", "amx_bf16", "bf16")}  # x86, Arm
# Keys are to keep a cosine of 0.999 to fp32. The worst of many inputs is off by two or three
# times the mean, so a few probes must do better on average.
_WORST_COSINE = 0.999
_MEAN_COSINE = 0.9996


def gpu_precisions(device: torch.device) -> list[str]:
    """Half precision pays from Volta on, which brought tensor cores."""
    is_fast = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return ["fp16"] if is_fast else []


def cpu_precisions() -> list[str]:
    """Those that this CPU has instructions for, the faster first."""
    has = torch.cpu.get_capabilities()
    return [name for name, features in _CPU_FEATURES.items() if any(map(has.get, features))]


def choose_path(
    wanted: str,
    faster: Sequence[str],
    build: Callable[[str], Path | None],
    plain: Path,
    probes: Sequence[Any],
) -> tuple[str, Path]:
    """A precision and its path. `build` gives None for a precision that it does not have.

    `auto` tries the `faster` ones in order. Nothing is timed, so equal machines choose alike.
    """
    if wanted not in ("auto", "fp32"):
        return wanted, _forced(wanted, build(wanted), plain, probes)
    expected = None
    for name in [*faster, "fp32"] if wanted == "auto" else ["fp32"]:
        try:
            if (path := build(name)) is None:
                continue
            expected = plain(probes) if expected is None else expected
            fault = _disagreement(path(probes), expected)
        except Exception as error:  # a kernel that this build of PyTorch lacks, above all
            fault = f"it failed with {error!r}"
        else:
            if not fault:
                return name, path
        log.info("The encoder's fast %s path is not used: %s.", name, fault)
    return "fp32", plain


def _forced(name: str, path: Path | None, plain: Path, probes: Sequence[Any]) -> Path:
    if path is None:
        raise ModelError(
            f"EVERLEARN_ENCODER__PRECISION is {name}, which needs a text model of the BERT family"
            " on a CPU. Leave it unset to get the fastest path that works here."
        )
    if fault := _disagreement(path(probes), plain(probes)):
        log.warning(
            "EVERLEARN_ENCODER__PRECISION is %s, but %s. Answers may be less accurate, and may"
            " change if the state folder is later opened with another precision.",
            name,
            fault,
        )
    return path


def _disagreement(found: Tensor, expected: Tensor) -> str | None:
    cosines = torch.cosine_similarity(found, expected)
    worst, mean = float(cosines.min()), float(cosines.mean())
    if worst >= _WORST_COSINE and mean >= _MEAN_COSINE:
        return None
    return (
        f"with this model its cosine to fp32 is {mean:.5f} on average and {worst:.5f} at worst,"
        f" where {_MEAN_COSINE} and {_WORST_COSINE} are needed"
    )


def run_in(precision: str, network: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Run an fp32 network with its products in a precision. A row that overflows is run again."""
    if precision == "fp32":
        return network(*inputs)
    with torch.autocast(inputs[0].device.type, HALVES[precision]):
        output = network(*inputs).float()
    overflowed = ~output.flatten(1).isfinite().all(dim=1)
    if overflowed.any():
        output[overflowed] = network(*(each[overflowed] for each in inputs))
    return output
