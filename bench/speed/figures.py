"""What a part reports: measurements, and ratios beside their goals."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal, NamedTuple


class Missing(NamedTuple):
    """This stands in for a measurement that could not be taken."""

    reason: str


Value = float | Missing


class Goal(NamedTuple):
    relation: Literal["at least", "at most"]
    bound: float


@dataclass(frozen=True)
class Figure:
    name: str
    value: Value
    unit: str = ""
    goal: Goal | None = None
    note: str = ""

    @property
    def met(self) -> bool | None:
        if self.goal is None or isinstance(self.value, Missing):
            return None
        relation, bound = self.goal
        return self.value >= bound if relation == "at least" else self.value <= bound


def ratio(name: str, top: Value, bottom: Value, goal: Goal | None = None, note: str = "") -> Figure:
    if isinstance(top, Missing) or isinstance(bottom, Missing):
        return Figure(name, top if isinstance(top, Missing) else bottom, "times", goal)
    return Figure(name, top / bottom, "times", goal, note)


def absent(module: str) -> Missing | None:
    if find_spec(module) is not None:
        return None
    return Missing(f"not installed: pip install {module.replace('_', '-')}")
