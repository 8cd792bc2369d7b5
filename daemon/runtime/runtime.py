"""The runtime puts a process's own parts together, and opens the models."""

import logging
from contextlib import ExitStack

from ...memory.errors import ledger_errors
from ...memory.folder.state_folder import LEDGER, has_state
from ...memory.job import Need, Priority
from ...memory.ledger import Clock
from ...models.device import choose_device, set_threads
from ..model.encoders import Encoders
from ..model.model import Model, Shared
from ..observe.metrics import ProcessMetrics
from ..observe.quality import SamplingBudget
from ..protocol.routing import Router
from ..settings import Settings
from ..settings.models import FOLDER
from .scheduler import Scheduler

log = logging.getLogger(__name__)


class Runtime:
    """A runtime is the settings, metrics and scheduler of a process, with the models they serve."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = ProcessMetrics(settings.models)
        self.clock = Clock()
        self.models: dict[str, Model] = {}
        set_threads(settings.threads)
        device = choose_device(settings.device)
        shared = Shared(device, Encoders(device.torch), self.clock, SamplingBudget())
        _warn_of_unused_folders(settings)
        with ExitStack() as opened:
            for name, own in settings.by_model.items():
                with ledger_errors(own.state_dir / LEDGER):
                    model = Model(own, self.metrics.of(name), shared)
                    opened.callback(model.close)
                    # Foreground work, such as training, can take long, and goes on after the start.
                    for job in model.jobs:
                        if job.priority < Priority.FOREGROUND:
                            job.finish(Need.REVIEW)
                self.models[name] = model
            self.close = opened.pop_all().close
        parsers = {name: model.parser for name, model in self.models.items()}
        self.router = Router(settings, parsers) if settings.models else None
        self.scheduler = Scheduler(self.models.values())

    @property
    def model(self) -> Model:
        """Give the one model of settings that name none."""
        return self.models[""]


def _warn_of_unused_folders(settings: Settings) -> None:
    used = {each.state_dir.resolve() for each in settings.by_model.values()}
    for folder in [settings.state_dir, *sorted(settings.state_dir.glob(f"{FOLDER}/*"))]:
        if has_state(folder) and folder.resolve() not in used:
            log.warning(
                "A folder holds examples, but no model is set to use it. It is left as it is, and"
                " erasures do not reach it.",
                extra={"state_dir": str(folder)},
            )
