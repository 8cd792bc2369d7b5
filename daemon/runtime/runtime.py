"""The runtime puts a process's own parts together, and opens the model."""

from contextlib import ExitStack

from ...memory.errors import ledger_errors
from ...memory.folder.state_folder import LEDGER
from ...memory.job import Need, Priority
from ...models.device import choose_device, set_threads
from ..model.model import Model
from ..observe.metrics import Metrics
from ..settings import Settings
from .scheduler import Scheduler


class Runtime:
    """A runtime is the settings, metrics and scheduler of a process, with the model they serve."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        set_threads(settings.threads)
        with ledger_errors(settings.state_dir / LEDGER), ExitStack() as failure:
            self.model = Model(settings, choose_device(settings.device), self.metrics)
            failure.callback(self.close)
            # Foreground work, such as training, can take long, and goes on after the start.
            for job in self.model.jobs:
                if job.priority < Priority.FOREGROUND:
                    job.finish(Need.REVIEW)
            failure.pop_all()
        self.scheduler = Scheduler(self.model.jobs, self.metrics)

    def close(self) -> None:
        self.model.close()
