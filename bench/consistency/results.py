"""What a run measured. Errors run from 0 to 1."""

from pydantic import BaseModel

from .protocol import Protocol


class Point(BaseModel):
    at: int  # epochs done, or examples of the stream
    validation_error: float


class Result(BaseModel):
    learner: str
    seed: int
    protocol: Protocol
    curve: list[Point]
    test_error: float | None  # None when the test set was left alone
    seconds: float  # of training: this process's CPU time, but for epochs on a GPU the clock's
    steps: int | None = None  # a stream's are not counted

    @property
    def error(self) -> float:
        return self.curve[-1].validation_error if self.test_error is None else self.test_error
