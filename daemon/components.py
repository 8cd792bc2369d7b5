"""Builds the encoder and the learner that the settings name."""

from typing import Any

import torch

from ..memory.memory import Memory
from ..models.encoders.base import Encoder
from ..models.encoders.vector import VectorEncoder
from ..models.learners.base import Learner
from ..models.learners.knn import Knn
from ..models.learners.ridge import Ridge
from .settings import EncoderSettings, LearnerSettings

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def build_encoder(
    settings: EncoderSettings, device: torch.device, recorded: dict[str, Any] | None = None
) -> Encoder:
    """`recorded` is the state folder's encoder, whose revision holds unless one is set."""
    if settings.kind == "vector":
        assert settings.dimensions is not None
        return VectorEncoder(settings.dimensions)

    # transformers takes seconds to import, and vectors do without it.
    from ..models.encoders.text import TextEncoder
    from ..models.hub import fetch

    name, revision = settings.model or TEXT_MODEL, settings.revision
    if revision is None and recorded is not None and recorded.get("model") == name:
        revision = recorded.get("revision")
    return TextEncoder(fetch(name, revision), device, settings.pooling, settings.max_length)


def build_learner(settings: LearnerSettings, memory: Memory, device: torch.device) -> Learner:
    shared = (memory, device, settings.neighbors, settings.abstain_rate)
    match settings.kind:
        case "ridge":
            return Ridge(*shared, settings.random_features)
        case "knn":
            return Knn(*shared)
