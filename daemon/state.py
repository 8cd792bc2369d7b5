"""Opens a state folder, and derives from its ledger all that is not stored."""

import logging
from contextlib import ExitStack
from pathlib import Path

from ..memory.folder import StateFolder
from ..memory.ledger import Ledger
from ..memory.memory import Memory
from ..memory.scrub import Scrubber
from ..memory.stamps import Clock
from ..memory.upkeep import IndexUpkeep
from ..models.device import choose_device, set_threads
from ..models.learners.gradient import GradientLearner
from ..models.learners.soft.learner import SoftRidge
from .background import Background, Chore
from .checkpoint import Checkpoint
from .encoders import build_encoder
from .learners import build_learner
from .messages import Parser
from .metrics import Metrics
from .settings import Settings
from .settings.learner import LEARNER_KINDS
from .sweeps import Sweeps
from .training import Trainer
from .tuning import Tuning

log = logging.getLogger(__name__)


class State:
    """The parts of an engine. Whatever must be closed is left on `resources`."""

    def __init__(self, settings: Settings, resources: ExitStack) -> None:
        self.settings = settings
        self.parser = Parser.of(settings)
        self.metrics = Metrics()
        self.device = choose_device(settings.device)
        set_threads(settings.threads)
        self._open_ledger(resources)
        if self.scrubber.pending:  # an erasure was cut short
            self.discard_other_checkpoints()
        upkeep = self._open_memory()
        self.background = Background(upkeep + self._open_learner(resources), self.metrics)

    def _open_ledger(self, resources: ExitStack) -> None:
        folder = StateFolder(self.settings.state_dir)
        resources.callback(folder.close)
        self.encoder = build_encoder(self.settings.encoder, self.device.torch, folder.encoder)
        folder.bind(self.encoder.description)
        self.ledger = Ledger(folder.ledger_path)
        resources.callback(self.ledger.close)
        folder.expect_ledger()
        self.clock = Clock(self.ledger.counter("clock"))
        self.scrubber = Scrubber(self.ledger, self.settings.ledger.scrub_deadline)
        resources.callback(self.scrubber.close)

    def _open_memory(self) -> list[tuple[str, Chore]]:
        """It stays empty until there is a learner to show its examples to."""
        bounds = self.settings.memory
        self.memory = Memory(
            self.ledger,
            self.parser.inputs.value_of,
            self.encoder.dimensions,
            self.device.index_gpu,
            **bounds.model_dump(exclude={"exact_limit"}),
        )
        return [
            ("index", IndexUpkeep(index, bounds.exact_limit, self._checkpoint_path(name)))
            for name, index in (("index", self.memory.index), ("pool", self.memory.pool.index))
        ]

    def _open_learner(self, resources: ExitStack) -> list[tuple[str, Chore]]:
        memory = self.memory
        self.learner = learner = build_learner(
            self.settings, self.encoder.description, memory, self.device.torch
        )
        nothing = memory.examples([])
        for examples in memory.load():
            learner.update(examples, nothing)
        if learner.uses_unlabeled:
            memory.pool.load()
        self.tuning = Tuning(learner)
        self.trainer = self.sweeps = None
        checkpoint = self._checkpoint(self.settings.learner.kind)
        if isinstance(learner, GradientLearner):
            self.trainer = Trainer(learner, checkpoint, self.metrics)
            resources.callback(self.trainer.close)
        if isinstance(learner, SoftRidge):
            self.sweeps = Sweeps(learner, self.tuning, checkpoint, self.metrics)
            resources.callback(self.sweeps.save)
            return [("tune", self.tuning), ("sweep", self.sweeps)]
        return [("tune", self.tuning)]

    def discard_other_checkpoints(self) -> None:
        """For an erasure: no one keeps those of the learners that were in use before."""
        for kind in set(LEARNER_KINDS) - {self.settings.learner.kind}:
            if self._checkpoint_path(kind).exists():
                self._checkpoint(kind).discard()
                log.info("Deleted the checkpoint of %s, as it may hold erased data.", kind)

    def _checkpoint(self, kind: str) -> Checkpoint:
        interval = self.settings.learner.checkpoint_interval
        return Checkpoint(self._checkpoint_path(kind), interval, self.metrics)

    def _checkpoint_path(self, name: str) -> Path:
        return self.settings.state_dir / f"checkpoint-{name}.safetensors"
