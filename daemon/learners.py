"""Builds the learner that the settings name."""

from typing import Any

import torch

from ..memory.memory import Memory
from ..models.learners.base import Learner
from ..models.learners.ensemble import Ensemble
from ..models.learners.knn import Knn
from ..models.learners.linear import Softmax, Tanh
from ..models.learners.ridge import Ridge
from .settings import LearnerSettings


def build_learner(settings: LearnerSettings, memory: Memory, device: torch.device) -> Learner:
    def given(*names: str) -> dict[str, Any]:
        """A setting that is not given leaves the learner's own default."""
        return settings.model_dump(include=set(names), exclude_none=True)

    shared = (memory, device, settings.neighbors, settings.abstain_rate)
    training = given("batch_size", "learning_rate", "seed")
    match settings.kind:
        case "ridge":
            return Ridge(*shared, settings.random_features)
        case "knn":
            return Knn(*shared)
        case "ensemble":
            return Ensemble(Knn(*shared), **training, **given("classifiers", "selected"))
        case "tanh":
            return Tanh(Knn(*shared), **training)
        case "softmax":
            return Softmax(Knn(*shared), **training)
