"""Writes each epoch to TensorBoard."""

from importlib.util import find_spec
from pathlib import Path

from torch import Tensor

from ..errors import BenchError
from .epochs import Epoch


def check_installed() -> None:
    if find_spec("tensorboard") is None:
        raise BenchError("--tensorboard needs TensorBoard: pip install tensorboard")


class Log:
    def __init__(self, folder: Path, first_epoch: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        try:
            # Hides what an interrupted run logged beyond its checkpoint.
            self._writer = SummaryWriter(str(folder), purge_step=first_epoch)
        except OSError as error:
            raise BenchError(f"{folder} cannot be written: {error.strerror or error}.") from error

    def write(self, epoch: Epoch, accumulators: Tensor) -> None:
        scalars = {
            "loss/supervised": epoch.losses.supervised,
            "loss/unsupervised": epoch.losses.unsupervised,
            "validation/accuracy": 1 - epoch.validation_error,
            "schedule/unsupervised_weight": epoch.pace.weight,
            "schedule/learning_rate": epoch.pace.rate,
            "schedule/beta1": epoch.pace.betas[0],
        }
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, epoch.number)
        if len(accumulators):
            self._writer.add_histogram("accumulators", accumulators, epoch.number)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
