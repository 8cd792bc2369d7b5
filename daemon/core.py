"""The engine's core: apply events, answer requests. It knows no transport and no thread."""

import time
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack
from importlib.metadata import version

from ..memory.errors import ledger_errors
from ..memory.events import Event, Forget
from ..memory.folder import LEDGER
from ..memory.ledger import Offsets
from ..memory.merge import Changes, Limits, Merge
from ..memory.precedence import Precedence
from ..memory.questions import Answer
from ..memory.records import Kind, Stored
from ..memory.stamps import Stamp, make_stamp, now
from .answers import Answerer
from .calls import Reply
from .errors import RequestError
from .keying import Keyer
from .messages import Request
from .quality import Quality
from .review import Reviewer
from .settings import Settings
from .skew import SkewWatch
from .state import State

Stamped = tuple[Stamp, Event]

_MAX_REVIEW = 500
_EXPIRY_SECONDS = 1.0
_VERSION = version("everlearn")


class Core(State):
    """Owned by one thread at a time.

    Other threads may use `settings`, `parser`, `metrics`, `clock` and `label_counts`.
    """

    def __init__(self, settings: Settings) -> None:
        bounds = settings.ledger
        counts = {Kind.LABELED: bounds.max_examples, Kind.UNLABELED: bounds.max_unlabeled}
        self._limits = Limits(counts | {Kind.HELD: bounds.max_held}, bounds.max_age)
        answerer = Answerer
        if settings.task == "qa":
            from .spans import SpanAnswerer as answerer  # noqa: N813
        with ledger_errors(settings.state_dir / LEDGER), ExitStack() as resources:
            super().__init__(settings, resources)
            self.quality = Quality(self.metrics, settings.metrics)
            self.keyer = Keyer(self.encoder, self.metrics)
            self._answerer = answerer(self.learner, self.metrics)
            self._reviewer = Reviewer(self.learner, self._answerer, self.parser.inputs)
            self.precedence = Precedence(self.ledger)
            self._skew = SkewWatch(self.ledger.rules, bounds.max_age)
            self._count_labels(self.memory.labels.classes)
            self.apply([])  # the limits may have been lowered, or time may have passed
            self.background.finish("index", "tune")
            self._resources = resources.pop_all()
        self.metrics.scrub_pending.set_function(lambda: self.scrubber.pending)
        self.metrics.scrub_failing.set_function(lambda: self.scrubber.failure is not None)
        self.metrics.clock_skew.set_function(self._skew.seconds)
        self.metrics.ledger_size.set_function(self.ledger.size)
        self.metrics.info.labels(
            _VERSION, settings.encoder.kind, settings.learner.kind, self.device.torch
        ).set(1)

    @property
    def label_counts(self) -> dict[str, int]:
        return self.quality.counts

    def close(self) -> None:
        self._resources.close()

    def apply(self, events: Sequence[Stamped], offsets: Offsets | None = None) -> None:
        """Commit events with their offsets, then learn. docs/architecture.md goes through it."""
        self.scrubber.wait()
        while self.trainer and self.trainer.in_step:
            self.train()
        with self.metrics.time("store"), self.ledger.transaction():
            changes = Merge(self.ledger, self.keyer.of_examples).run(events, self._limits)
            self.ledger.set_offsets(offsets or {})
            self.ledger.set_counters(clock=self.clock.last)
        # From here on all is derived from the ledger, and a crash loses nothing.
        self._expired_at = time.monotonic()
        self.scrubber.schedule()
        sampled = self._test_then_train(changes)
        with self.metrics.time("learn"):
            self._learn(changes)
        if any(isinstance(event, Forget) for _, event in events):
            self._forget_derived()
        if self.trainer:
            self.trainer.look_ahead()
        self._publish()
        self._count(events, changes, sampled)
        self._skew.observe(events, changes.outcomes, self.ledger.rules)

    def _learn(self, changes: Changes) -> None:
        # The pool first, so that the learner never knows an unlabelled example that has left it.
        if self.learner.uses_unlabeled and (changes.added_unlabeled or changes.removed_unlabeled):
            self.learner.update_unlabeled(
                *self.memory.pool.update(changes.added_unlabeled, changes.removed_unlabeled)
            )
        if changes.added or changes.removed:
            self.learner.update(*self.memory.update(changes.added, changes.removed))
            self.tuning.note_changes(max(len(changes.added), len(changes.removed)))
            self._count_labels({each.label for each in changes.added + changes.removed})
        if self.sweeps:
            self.sweeps.report()

    def _forget_derived(self) -> None:
        self.encoder.clear_cache()
        self.discard_other_checkpoints()
        if self.sweeps:
            self.sweeps.discard()

    @property
    def writable(self) -> bool:
        """Whether `apply` would start at once, with no scrub or training step to wait for."""
        return not (self.scrubber.running or (self.trainer and self.trainer.in_step))

    @property
    def training_due(self) -> bool:
        return self.trainer is not None and self.trainer.due

    def train(self) -> None:
        """A short piece of a gradient learner's training."""
        assert self.trainer is not None
        self.tuning.note_changes(self.trainer.step())
        self.metrics.model_version.set(self._version)

    def finish_training(self, remainder: bool) -> None:
        """Train on every full batch that waits, and with `remainder` on the rest too."""
        while self.trainer and (self.trainer.pending if remainder else self.trainer.has_full_batch):
            self.train()

    @property
    def _version(self) -> int:
        return self._position + (self.trainer.position if self.trainer else 0)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        if not requests:
            return []
        keys, cut = self.keyer.of_requests([request.input for request in requests])
        replies = self._answerer.replies(requests, keys)
        for reply, truncated in zip(replies, cut, strict=True):
            if truncated:
                reply["truncated"] = True
            reply["model_version"] = self._version
            self.quality.answered(reply["abstain"])
        self.quality.mark_time()
        return replies

    def keep_house(self) -> None:
        """Start whatever time has made due. Call it about once a second, or more often."""
        self.scrubber.poll()
        if self.trainer:
            self.trainer.save_if_due()
        age = self._limits.age
        waited = time.monotonic() - self._expired_at > _EXPIRY_SECONDS
        if age is not None and waited and self.writable:
            self._expired_at = time.monotonic()
            if self.ledger.older_than(make_stamp(now() - int(age * 1e6)), limit=1):
                self.apply([])

    def catch_up(self, sweep: bool) -> None:
        """For a caller with no background: do the work that an answer should not go without."""
        self.finish_training(remainder=True)
        self.background.finish("index")
        sweeps = self.sweeps if sweep else None
        sweep = sweeps is not None and (sweeps.outdated or sweeps.owes_unlearning)
        if self.tuning.outdated:
            self.background.finish("tune")
        if sweep:
            self.background.finish("sweep")

    def settle(self) -> None:
        """Finish all background work now."""
        self.apply([])
        self.finish_training(remainder=True)
        self.background.finish()
        self.scrubber.finish()

    def status(self) -> Reply:
        counts = self.ledger.counts
        return {
            "examples": {"labeled": counts[Kind.LABELED], "unlabeled": counts[Kind.UNLABELED]},
            "held_labels": counts[Kind.HELD],
            "labels": len(self.label_counts),
            "memory_keys": len(self.memory.index),
            "model_version": self._version,
            "idle": not any(
                job and job.pending for job in (self.trainer, self.background, self.scrubber)
            ),
            "scrub_pending": self.scrubber.pending,
            "quality": self.quality.rates(),
            "encoder": dict(self.encoder.description),
            "precision": self.encoder.precision,
            "input": self.parser.inputs.field,
            "learner": self.settings.learner.kind,
            "device": str(self.device.torch),
            "version": _VERSION,
        }

    def example(self, example_id: str) -> Reply | None:
        if (record := self.ledger.by_id(example_id)) is None:
            return None
        found: Reply = {"id": record.id, "label": record.label, "subject": record.subject}
        payload = self.ledger.payloads([record.number]).get(record.number)
        stored = {} if payload is None else self.parser.inputs.fields_of(payload)
        if self.settings.task == "qa":
            del found["label"]
            found["answer"] = record.answer and Answer.of(record.answer)._asdict()
        return found | stored | {"held": payload is None}

    def review(self, limit: int, kind: str) -> Generator[None, None, Reply]:
        """In short steps, between which the core may be used."""
        if self.settings.task == "qa":
            raise RequestError("invalid_input", "Review is for classification only.")
        searches = {"unlabeled": self._reviewer.to_label, "suspect": self._reviewer.suspects}
        if not 1 <= limit <= _MAX_REVIEW or kind not in ("all", *searches):
            raise RequestError(
                "invalid_input",
                f"A review takes a limit from 1 to {_MAX_REVIEW}, and the kind all, unlabeled or"
                " suspect.",
            )
        found: Reply = {name: [] for name in searches}
        for name, search in searches.items():
            if kind in ("all", name):
                found[name] = yield from search(limit)
        return found

    def _test_then_train(self, changes: Changes) -> list[tuple[Stored, str]]:
        """Guess a sample of the new examples, unless they were learned or scored before."""
        seen = {each.priority for each in changes.removed} | {s.priority for s in changes.scored}
        sample = self.quality.sample([e for e in changes.added if e.priority not in seen])
        return list(zip(sample, self._answerer.guesses(sample), strict=False))

    def _count_labels(self, labels: Iterable[str]) -> None:
        self.quality.count_labels({label: self.memory.labels.count_of(label) for label in labels})
        self.parser.labels.follow(self.label_counts)

    def _publish(self) -> None:
        self._position = self.ledger.counter("position")
        self.metrics.model_version.set(self._version)
        self.metrics.labels.set(len(self.label_counts))
        self.metrics.memory_keys.set(len(self.memory.index))
        self.metrics.unlabeled_keys.set(len(self.memory.pool.index))
        for kind in Kind:
            self.metrics.examples.labels(kind.name.lower()).set(self.ledger.counts[kind])

    def _count(
        self, events: Sequence[Stamped], changes: Changes, sampled: list[tuple[Stored, str]]
    ) -> None:
        outcomes = Counter(zip((event.kind for _, event in events), changes.outcomes, strict=True))
        for labels, count in outcomes.items():
            self.metrics.events.labels(*labels).inc(count)
        for kind, count in Counter(changes.expired).items():
            self.metrics.expired.labels(kind.name.lower()).inc(count)
        for example, guess in sampled:
            self.quality.score("sampled", guess, example.label, example.answer)
        for scored in changes.scored:
            self.quality.score("served", scored.served, scored.label, scored.answer)
            self.metrics.label_delay.observe(scored.delay)
        self.quality.mark_time()
