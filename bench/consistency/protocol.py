"""The values that shape a run, and their presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from ...daemon.settings.section import Rate, Section, Share

Size = Literal["small", "paper"]


class Protocol(Section):
    """A protocol is the values that shape a run. The defaults are the `small` preset."""

    labels: PositiveInt = 100
    unlabeled: NonNegativeInt | None = 4000  # None is all that are left
    validation: PositiveInt = 1000
    random_labels: Share = 0
    resolution: Annotated[int, Field(ge=12, le=90)] | None = None  # None is the images' own
    width: Annotated[float, Field(gt=0, le=4)] = 0.125
    epochs: PositiveInt = 42
    ramp_up: Share = 80 / 300  # of the epochs
    ramp_down: Share = 50 / 300
    batch_size: Annotated[int, Field(ge=2, le=1024)] = 64
    labeled_share: Annotated[float, Field(gt=0, lt=1)] | None = 0.25  # None is a uniform draw
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    learning_rate: Rate = 0.003
    beta2: Annotated[float, Field(gt=0, lt=1)] = 0.999
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = None  # None calibrates each epoch
    shift: Annotated[int, Field(ge=0, le=8)] = 2
    flip: bool = False
    zca: bool = False
    labels_first: bool = False  # in a stream; else they are scattered among the rest

    @classmethod
    def preset(cls, size: Size, data: str, learner: str, changes: dict[str, Any]) -> Self:
        values: dict[str, Any] = {"weight": 100 if learner == "pi" else 30}
        if data in ("cifar10", "cifar100"):
            values |= {"flip": True, "zca": True}
        if data == "cifar100":
            values |= {"labels": 1000, "weight": 300 if learner == "pi" else 30}
        if (size, data) == ("small", "mnist"):
            values |= {"resolution": 16, "shift": 1}
        if size == "paper":
            values |= _PAPER | _PAPER_BY_SET.get(data, {})
            if (data, learner) == ("svhn", "temporal"):
                values["learning_rate"] = 0.001
        values |= changes
        if learner == "supervised":
            values["weight"] = 0
        return cls(**values)


_PAPER = {
    "unlabeled": None,
    "validation": 200,
    "width": 1,
    "epochs": 300,
    "batch_size": 100,
    "labeled_share": None,
    "momentum": 0.999,
}
_PAPER_BY_SET: dict[str, dict[str, Any]] = {
    "svhn": {"labels": 1000, "beta2": 0.99},
    "cifar10": {"labels": 4000},
    "cifar100": {"labels": 10_000},
}
