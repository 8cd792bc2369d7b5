"""A model applies events and answers requests. It knows no transport and no thread."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from importlib.metadata import version
from typing import NamedTuple

from ...memory.errors import StateError
from ...memory.folder.scrub import Scrub
from ...memory.folder.state_folder import StateFolder
from ...memory.index import IndexUpkeep, Memory
from ...memory.job import Job
from ...memory.ledger import (
    Changes,
    Clock,
    Effects,
    Kind,
    Ledger,
    Merge,
    Offsets,
    Restamper,
    Stamped,
    Stored,
    is_tag_set,
    labels_in,
)
from ...models.device import Device
from ...models.learners.checkpoint import Checkpoint
from ..calls import Reply
from ..observe.metrics import Metrics
from ..observe.quality import Quality, SamplingBudget
from ..observe.skew import ClockSkew
from ..protocol.parser import Parser, Request
from ..settings import ModelSettings, Settings
from ..settings.learner import LEARNER_KINDS
from .answers import Answerer
from .backlog import Backlog
from .discovery import Discovery
from .encoders import Encoders
from .evaluation import Evaluation
from .examples import StoredExamples
from .history import HistoryReader
from .keys import KeyMaker
from .learners import build_learner
from .review import Reviewer

log = logging.getLogger(__name__)

_VERSION = version("everlearn")


class Shared(NamedTuple):
    """This is what all the models of a process use."""

    device: Device
    encoders: Encoders
    clock: Clock
    sampling: SamplingBudget


class Model:
    """A model is one state folder, with all that is derived from its ledger.

    One thread at a time owns it. Others may use `parser`, `clock` and `label_counts`.
    """

    def __init__(self, settings: Settings, metrics: Metrics, shared: Shared) -> None:
        device, encoders, self.clock, self._sampling = shared
        self.settings = settings
        self.metrics = metrics
        self.parser = Parser.of(settings)
        self.quality = Quality(metrics, settings.metrics)
        self._device = device
        self._is_abandoned = False
        with ExitStack() as resources:
            self._open_ledger(resources, encoders)
            self.backlog = Backlog(self)
            self.jobs: list[Job] = [self.backlog, *self._open_learner(resources), self.scrub]
            self.key_maker = KeyMaker(self.encoder, metrics, self.parser.inputs.kind)
            self._answerer = Answerer(self.learner, self.parser.task, metrics)
            self.examples = StoredExamples(self.ledger, self.parser)
            self.history = HistoryReader(self.ledger, self.parser)
            self.parser.history_since = lambda: self.ledger.history.since
            self.review = Reviewer(self.learner, self._answerer, self.examples).review
            self.discover = Discovery(self.memory, self.examples).groups
            self.restamper = Restamper(self.ledger)
            self._skew = ClockSkew(self.ledger.rules, settings.ledger.max_age)
            self._opened_at = self.ledger.counter("position")
            self._count_labels(self.learner.labels.classes)
            self.apply([])  # the limits may have been lowered, or time may have passed
            self.close = resources.pop_all().close
        metrics.model_version.set_function(lambda: self.version)
        metrics.scrub_pending.set_function(lambda: self.scrub.pending)
        metrics.scrub_failing.set_function(lambda: self.scrub.failure is not None)
        metrics.clock_skew.set_function(self._skew.seconds)
        metrics.ledger_size.set_function(self.ledger.size)
        kinds = settings.encoder.kind, settings.learner.kind
        metrics.info.labels(_VERSION, *kinds, device.torch).set(1)

    def _open_ledger(self, resources: ExitStack, encoders: Encoders) -> None:
        folder = resources.enter_context(closing(StateFolder(self.settings.state_dir)))
        self.encoder = encoders.open(self.settings.encoder, folder.encoder)
        folder.bind(self.encoder.description)
        self.ledger = resources.enter_context(closing(Ledger(folder.ledger_path)))
        folder.expect_ledger()
        self.clock.last = max(self.clock.last, self.ledger.counter("clock"))
        self.scrub = Scrub(self.ledger, self.settings.ledger.scrub_deadline)
        resources.callback(self.scrub.stop)
        resources.callback(self._close_job, self.scrub)
        if self.scrub.pending:  # an erasure was cut short
            self._discard_other_checkpoints()

    def _open_learner(self, resources: ExitStack) -> list[Job]:
        """Fill the memory and the learner from the ledger, and give their jobs."""
        settings, device = self.settings, self._device
        bounds = settings.memory.model_dump(exclude={"exact_limit"})
        bounds["view_dimensions"] = self.encoder.view_dimensions
        decode, dimensions = self.parser.inputs.kind.value_of, self.encoder.dimensions
        memory = self.memory = Memory(self.ledger, decode, dimensions, device.index_gpu, **bounds)
        upkeep = [
            IndexUpkeep(index, settings.memory.exact_limit, self._checkpoint(name).path)
            for name, index in (("index", memory.index), ("pool", memory.pool.index))
        ]
        self.learner = build_learner(settings, self.encoder.description, memory, device.torch)
        for examples in memory.load():
            self.learner.update(examples, memory.examples([]))
        if settings.task != "tag" and any(map(is_tag_set, memory.labels.classes)):
            raise StateError(
                f"The examples in {settings.state_dir} have tags, but the task is {settings.task}."
                " Set the task to tag, or use a new state folder."
            )
        if self.learner.uses_unlabeled:
            memory.pool.load()
        jobs = self.learner.jobs(self._checkpoint(settings.learner.kind), self.metrics)
        for job in jobs:
            resources.callback(self._close_job, job)
        target = settings.learner.target_precision
        self.evaluation = Evaluation(self.learner, self.parser, jobs, target)
        return [*upkeep, *jobs, self.evaluation]

    def abandon(self) -> None:
        """Close as a crash would, saving nothing, since what is derived may be half changed."""
        self._is_abandoned = True
        self.close()

    def _close_job(self, job: Job) -> None:
        if not self._is_abandoned:
            job.close()

    @property
    def label_counts(self) -> dict[str, int]:
        return self.quality.counts

    @property
    def version(self) -> int:
        return self._position + sum(job.position or 0 for job in self.jobs)

    @property
    def writable(self) -> bool:
        """Say whether `apply` would start at once, with no job to wait for."""
        return not any(job.blocks_writes for job in self.jobs)

    @property
    def recovered(self) -> bool:
        """Say whether the answers reflect all that the ledger held at the start."""
        return self.has_reached(self._opened_at)

    def has_reached(self, position: int) -> bool:
        return all(job.position is None or job.position >= position for job in self.jobs)

    def apply(self, events: Sequence[Stamped], offsets: Offsets | None = None) -> list[Effects]:
        """Commit events with their offsets, then learn. docs/architecture.md goes through it."""
        for job in self.jobs:
            while job.blocks_writes:
                job.step()
        with self.metrics.time("store"), self.ledger.transaction():
            merge = Merge(self.ledger, self.key_maker.of_examples)
            changes = merge.run(events, self.backlog.limits())
            self.ledger.set_offsets(offsets or {})
            self.ledger.set_counters(clock=self.clock.last)
        # From here on all is derived from the ledger, and a crash loses nothing.
        sampled = self._test_then_train(changes)
        with self.metrics.time("learn"):
            self._learn(changes)
        for job in self.jobs:
            job.after_commit(changes)
        if changes.erased:
            self.encoder.clear_cache()
            self._discard_other_checkpoints()
        self._position = self.ledger.counter("position")
        self._report(events, changes, sampled)
        self._skew.observe(events, changes.outcomes, self.ledger.rules)
        return changes.effects

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        if not requests:
            return []
        keys, cut = self.key_maker.of_requests([request.input for request in requests])
        replies, version = self._answerer.replies(requests, keys), self.version
        for reply, truncated in zip(replies, cut, strict=True):
            if truncated:
                reply["truncated"] = True
            if self.settings.learner.target_precision:
                reply["confident"] = self.evaluation.is_confident(reply)
            reply["model_version"] = version
            self.quality.answered(reply["abstain"])
        self.quality.mark_time()
        return replies

    def status(self) -> Reply:
        counts = self.ledger.counts
        names_task = self.settings.task == "tag" or isinstance(self.settings, ModelSettings)
        promise = self.settings.learner.target_precision and self.evaluation.promise
        optional = {"task": names_task and self.settings.task, "confident": promise}
        return {
            "examples": {"labeled": counts[Kind.LABELED], "unlabeled": counts[Kind.UNLABELED]},
            "held_labels": counts[Kind.HELD],
            "labels": len(self.label_counts),
            "memory_keys": len(self.memory.index),
            "model_version": self.version,
            "idle": not any(job.pending for job in self.jobs),
            "scrub_pending": self.scrub.pending,
            "quality": self.quality.rates(),
            "encoder": dict(self.encoder.description),
            "precision": self.encoder.precision,
            "input": self.parser.inputs.kind.field,
            "learner": self.settings.learner.kind,
            "device": str(self._device.torch),
            "version": _VERSION,
        } | {name: value for name, value in optional.items() if value}

    def _test_then_train(self, changes: Changes) -> list[tuple[Stored, str]]:
        """Guess a sample of the new examples, unless they were learned or scored before."""
        seen = {each.priority for each in changes.removed} | {s.priority for s in changes.scored}
        sample = self.quality.sample([e for e in changes.added if e.priority not in seen])
        if not (sample and self._sampling.is_open):
            return []
        with self._sampling.spending():
            return list(zip(sample, self._answerer.guesses(sample), strict=False))

    def _learn(self, changes: Changes) -> None:
        # The pool first, so that the learner never knows an unlabelled example that has left it.
        if self.learner.uses_unlabeled and (changes.added_unlabeled or changes.removed_unlabeled):
            self.learner.update_unlabeled(
                *self.memory.pool.update(changes.added_unlabeled, changes.removed_unlabeled)
            )
        if changes.added or changes.removed:
            self.learner.update(*self.memory.update(changes.added, changes.removed))
            changed = {each.label for each in changes.added + changes.removed}
            self._count_labels({label for each in changed for label in labels_in(each)})

    def _count_labels(self, labels: Iterable[str]) -> None:
        self.quality.count_labels({label: self.learner.labels.count_of(label) for label in labels})
        self.parser.labels.follow(self.label_counts)

    def _report(
        self, events: Sequence[Stamped], changes: Changes, sampled: list[tuple[Stored, str]]
    ) -> None:
        metrics, score = self.metrics, self.parser.task.score
        metrics.overwritten.inc(changes.overwritten)
        metrics.labels.set(len(self.label_counts))
        metrics.memory_keys.set(len(self.memory.index))
        metrics.unlabeled_keys.set(len(self.memory.pool.index))
        for kind in Kind:
            metrics.examples.labels(kind.name.lower()).set(self.ledger.counts[kind])
        outcomes = Counter(zip((event.kind for _, event in events), changes.outcomes, strict=True))
        for labels, count in outcomes.items():
            metrics.events.labels(*labels).inc(count)
        for kind, count in Counter(changes.expired).items():
            metrics.expired.labels(kind.name.lower()).inc(count)
        for example, guess in sampled:
            self.quality.score("sampled", *score(guess, example.label, example.answer))
        self.quality.score_served(changes, score, self.ledger.rules)
        self.quality.mark_time()

    def _discard_other_checkpoints(self) -> None:
        """After an erasure, delete those of the learners that were in use before."""
        for kind in set(LEARNER_KINDS) - {self.settings.learner.kind}:
            if (checkpoint := self._checkpoint(kind)).path.exists():
                checkpoint.discard()
                log.info("Deleted the checkpoint of %s, as it may hold erased data.", kind)

    def _checkpoint(self, name: str) -> Checkpoint:
        path = self.settings.state_dir / f"checkpoint-{name}.safetensors"
        return Checkpoint(path, self.settings.learner.checkpoint_interval, self.metrics)
