"""The settings of what is kept, queued and measured."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from .section import Rate, Seconds, Section, Share


class MemorySettings(Section):
    capacity: PositiveInt = 1_000_000
    unlabeled_capacity: NonNegativeInt = 100_000
    exact_limit: PositiveInt = 20_000
    write_probability: Rate = 1


class LedgerSettings(Section):
    max_examples: PositiveInt | None = None
    max_age: Seconds | None = None
    max_unlabeled: PositiveInt = 1_000_000
    max_held: PositiveInt = 100_000
    scrub_deadline: Seconds = 300
    history: Seconds = 7 * 86400

    @property
    def reach(self) -> int:
        """Say how many microseconds back a revert may go."""
        return int(1e6 * min(self.history, self.max_age or self.history))


class QueueSettings(Section):
    capacity: PositiveInt = 50_000
    batch_tokens: PositiveInt = 1024


class MetricSettings(Section):
    sample_rate: Share = 0.1
    window: Annotated[int, Field(ge=20)] = 500
    max_labels: Annotated[int, Field(ge=0)] = 100
