"""What a learner scored on a stream, and what that cost. Marks run from 0 to 1."""

from math import sqrt
from statistics import fmean, variance
from typing import Any

from pydantic import BaseModel, computed_field


class Cost(BaseModel):
    """A cost is in seconds. `cpu` is this process's, summed over its threads."""

    cpu: float
    wall: float


class Marks(BaseModel):
    """One domain's test."""

    marks: dict[str, list[float]]  # for each figure, the mark of each test example
    each: Cost  # of one prediction, as its share of the whole test


class Figure(BaseModel):
    by_domain: dict[str, float]
    mean: float  # every domain counts the same
    standard_error: float  # from the draw of test examples alone

    @classmethod
    def of(cls, marks: dict[str, list[float]]) -> "Figure":
        means = {name: fmean(each) for name, each in marks.items()}
        spread = sum(variance(each) / len(each) for each in marks.values() if len(each) > 1)
        error = sqrt(spread) / len(marks)
        return cls(by_domain=means, mean=fmean(means.values()), standard_error=error)


class Result(BaseModel):
    order: str | None  # None for a learner that is run once for all orders
    learner: str
    options: dict[str, Any]
    training: Cost
    cold: Cost  # of a single request that finds nothing cached
    tests: dict[str, Marks]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def figures(self) -> dict[str, Figure]:
        return {
            figure: Figure.of({name: test.marks[figure] for name, test in self.tests.items()})
            for figure in next(iter(self.tests.values())).marks
        }
