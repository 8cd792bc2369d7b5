"""What a run measured. Errors run from 0 to 1."""

from pydantic import BaseModel

from .protocol import Protocol


class Point(BaseModel):
    steps: int
    validation_error: float


class Result(BaseModel):
    learner: str
    seed: int
    protocol: Protocol
    curve: list[Point]
    test_error: float | None  # None when the test set is left alone
    step_seconds: float  # this process's CPU time for a step; on a GPU, time on the clock
