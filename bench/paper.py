"""The MNIST experiment of Shanahan, Kaplanis and Mitrović (2021), arXiv:2105.13327."""

from .contenders import find
from .experiment import Plan
from .schedules import Schedule

LEARNERS = ("ensemble", "tanh", "softmax", "ridge")
SCHEDULES = ("1-way", "2-way", "5-way", "10-way", "gaussian")
BATCHES = 1000

# For each point of a curve, ridge would tune itself afresh on a memory of up to 60,000 keys.
_POINTS_OF = {"ridge": 1}


def plan(seeds: int, points: int, curve_examples: int) -> Plan:
    return Plan(
        [find(name) for name in LEARNERS],
        [Schedule(name, BATCHES) for name in SCHEDULES],
        seeds,
        points,
        curve_examples,
        _POINTS_OF,
    )
