"""The values that shape training and adaptation, and their presets."""

import math
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class MbpaRecipe:
    """A recipe shapes training. The defaults suit classifying thousands of examples on a CPU."""

    model: str | None = None  # None is the encoder's
    seed: int = 0
    pooling: Literal["cls", "mean"] = "mean"
    max_length: int = 128
    trained_layers: int | Literal["all"] = 2
    batch_size: int = 32
    learning_rate: float = 1e-4
    head_learning_rate: float = 3e-3
    replay_every: int = 128  # examples
    replay_size: int = 32
    adapt: Literal["head", "top", "all"] = "head"
    adapt_layers: int = 1  # for `top`
    adapt_steps: int = 30
    adapt_rate: float = 0.05
    adapt_strength: float = 0.001
    adapt_budget: float = 10  # seconds


_PAPER = MbpaRecipe(
    model="google-bert/bert-base-uncased",
    pooling="cls",
    trained_layers="all",
    learning_rate=3e-5,
    head_learning_rate=3e-5,
    replay_every=10_000,
    replay_size=100,
    adapt="all",
    adapt_rate=5e-3,
    adapt_budget=math.inf,
)

# By preset and task.
PRESETS = {
    ("default", "classify"): MbpaRecipe(),
    ("default", "qa"): MbpaRecipe(
        model="distilbert/distilbert-base-cased-distilled-squad",
        max_length=384,
        batch_size=8,
        learning_rate=5e-5,
        head_learning_rate=5e-5,
        replay_every=32,
        replay_size=8,
        adapt_rate=1e-3,
    ),
    ("paper", "classify"): _PAPER,
    ("paper", "qa"): replace(_PAPER, max_length=384, adapt_rate=1e-3),
}
