"""Builds the learner that the settings name."""

from dataclasses import fields, replace
from typing import Any

import torch

from ..memory.memory import Memory
from ..models.learners.base import Learner
from ..models.learners.ensemble import Ensemble
from ..models.learners.knn import Knn
from ..models.learners.linear import Softmax, Tanh
from ..models.learners.mbpa.recipe import PRESETS, Recipe
from ..models.learners.soft.learner import SoftRidge
from .settings import Settings


def build_learner(
    everything: Settings, encoder: dict[str, Any], memory: Memory, device: torch.device
) -> Learner:
    """`encoder` is the description of the one in use."""
    settings = everything.learner

    def given(*names: str) -> dict[str, Any]:
        """A setting that is not given leaves the learner's own default."""
        return settings.model_dump(include=set(names), exclude_none=True)

    shared = (memory, device, settings.neighbors, settings.abstain_rate)
    training = given("batch_size", "learning_rate", "seed")
    match settings.kind:
        case "ridge":
            return SoftRidge(*shared, settings.random_features)
        case "knn":
            return Knn(*shared)
        case "ensemble":
            return Ensemble(Knn(*shared), **training, **given("classifiers", "selected"))
        case "tanh":
            return Tanh(Knn(*shared), **training)
        case "softmax":
            return Softmax(Knn(*shared), **training)
        case "enc-dec" | "replay" | "mbpa" | "mbpa++":
            from ..models.hub import fetch  # transformers takes seconds to import
            from ..models.learners.mbpa.loading import load

            chosen = given(*(field.name for field in fields(Recipe)))
            recipe = replace(PRESETS[settings.preset, everything.task], **chosen)
            name = recipe.model or encoder["model"]
            shared_revision = encoder["revision"] if name == encoder["model"] else None
            snapshot = fetch(name, settings.revision or shared_revision)
            return load(settings.kind, everything.task, snapshot, Knn(*shared), recipe)
