"""Chooses where the models and the index run, and on how many threads."""

import logging
import os
from pathlib import Path
from typing import NamedTuple

import torch

from ..memory.index import gpu_count
from .errors import DeviceError

log = logging.getLogger(__name__)

_DRIVER = "The NVIDIA driver and the card must support the CUDA version that PyTorch was built for."
# The CPU limit of a container, in control groups v2 and v1: a quota and a period.
_CPU_LIMITS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


class Device(NamedTuple):
    torch: torch.device
    index_gpu: int | None


def choose_device(name: str) -> Device:
    """Choose devices. `auto` takes a GPU that works, `cuda` insists, and `cpu` never asks."""
    cpu, number = Device(torch.device("cpu"), None), int(name.partition(":")[2] or 0)
    if name == "cpu":
        return cpu
    gpus, gpu = torch.cuda.device_count(), torch.device("cuda", number)
    problem = _try_kernel(gpu) if number < gpus else f"PyTorch sees {gpus} GPUs"
    # FAISS aborts the process on a broken driver, so it is asked only after a kernel has run.
    has_index = problem is None and number < gpu_count()
    if name == "auto":
        if gpus and problem:
            log.warning("The CPU is used, because %s. %s", problem, _DRIVER)
        if problem:
            return cpu
    elif not has_index:
        raise DeviceError(
            f"EVERLEARN_DEVICE is {name}, but {problem or 'FAISS does not see that GPU'}. {_DRIVER}"
            " Check that CUDA builds of PyTorch and FAISS are installed, or set the device to auto"
            " or cpu."
        )
    # PyTorch sends some operators, such as a `bmm` of inner size 1, to kernels that Triton builds
    # at first use with a C compiler. Its built-in kernels need none.
    torch.backends.python_native.disable_dispatch_keys("CUDA")  # type: ignore[attr-defined]
    return Device(gpu, number if has_index else None)


def _try_kernel(gpu: torch.device) -> str | None:
    try:
        torch.ones(2, device=gpu).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"PyTorch cannot run on the GPU ({str(error).strip().splitlines()[0]})"
    return None


def set_threads(threads: int | None) -> None:
    """Set PyTorch's threads. None takes all the cores that this process may use."""
    torch.set_num_threads(threads or usable_cores())


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Give the cores that this process may use. More threads than that get throttled, badly."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _CPU_LIMITS:
        try:
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
        except (OSError, ValueError):  # no such file, or "max"
            continue
        if quota > 0:
            return max(1, min(cores or 1, quota // period))
    return cores or 1
