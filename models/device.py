"""Chooses where the models and the index run, and on how many threads."""

import os
from pathlib import Path
from typing import NamedTuple

import torch

from ..memory.index import gpu_count
from .errors import DeviceError

# The CPU limit of a container, in control groups v2 and v1: a quota and a period.
_CPU_LIMITS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


class Device(NamedTuple):
    torch: torch.device
    index_gpu: int | None


def choose_device(name: str) -> Device:
    """Choose devices. `auto` gives PyTorch and FAISS each a GPU it sees; `cuda` insists."""
    torch_gpus, faiss_gpus = torch.cuda.device_count(), gpu_count()
    if name == "cpu":
        return Device(torch.device("cpu"), None)
    if name == "auto":
        return Device(torch.device("cuda:0" if torch_gpus else "cpu"), 0 if faiss_gpus else None)
    number = int(name.partition(":")[2] or 0)
    if number >= min(torch_gpus, faiss_gpus):
        raise DeviceError(
            f"EVERLEARN_DEVICE is {name}, but PyTorch sees {torch_gpus} GPUs and FAISS sees"
            f" {faiss_gpus}. Check the NVIDIA driver and that CUDA builds of both are installed,"
            " or set the device to auto or cpu."
        )
    return Device(torch.device("cuda", number), number)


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
