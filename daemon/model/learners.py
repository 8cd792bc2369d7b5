"""Builds the learner that the settings name."""

from dataclasses import fields, replace
from typing import Any

import torch

from ...memory.index import Memory
from ...models.learners.base import Learner
from ...models.learners.consistency import recipe as consistency
from ...models.learners.consistency.inputs import OnImages, OnKeys
from ...models.learners.consistency.model import Method
from ...models.learners.consistency.networks import MIN_SIDE
from ...models.learners.ensemble import Ensemble
from ...models.learners.knn import Knn
from ...models.learners.linear import Softmax, Tanh
from ...models.learners.mbpa.recipe import PRESETS, MbpaRecipe
from ...models.learners.ridge.learner import SoftRidge
from ...models.learners.ridge.tags import TagRidge
from ..errors import SettingsError
from ..protocol.inputs.image import ImageInput, kept_side
from ..settings import Settings

_PAPER_SIDE = 32


def build_learner(
    all_settings: Settings, encoder: dict[str, Any], memory: Memory, device: torch.device
) -> Learner:
    """Build a learner. `encoder` is the description of the one in use."""
    settings = all_settings.learner

    def given(*names: str) -> dict[str, Any]:
        """Give those of these settings that are set. The rest keep the learner's default."""
        return settings.model_dump(include=set(names), exclude_none=True)

    shared = (memory, device, settings.neighbors, settings.abstain_rate)
    training = given("batch_size", "learning_rate", "seed")
    match settings.kind:
        case "ridge":
            is_text = encoder["kind"] == "text"
            if all_settings.task == "tag":
                return TagRidge(*shared, settings.random_features, reads_text=is_text)
            return SoftRidge(
                *shared, settings.random_features, settings.balance, reads_text=is_text
            )
        case "knn":
            return Knn(*shared)
        case "ensemble":
            return Ensemble(Knn(*shared), **training, **given("classifiers", "selected"))
        case "tanh":
            return Tanh(Knn(*shared), **training)
        case "softmax":
            return Softmax(Knn(*shared), **training)
        case "pi" | "temporal":
            return _consistency(all_settings, settings.kind, Knn(*shared))
        case "enc-dec" | "replay" | "mbpa" | "mbpa++":
            from ...models.hub import fetch  # transformers takes seconds to import
            from ...models.learners.mbpa.loading import load

            chosen = given(*(field.name for field in fields(MbpaRecipe)))
            recipe = replace(PRESETS[settings.preset, all_settings.task], **chosen)
            name = recipe.model or encoder["model"]
            shared_revision = encoder["revision"] if name == encoder["model"] else None
            snapshot = fetch(name, settings.revision or shared_revision)
            return load(settings.kind, all_settings.task, snapshot, Knn(*shared), recipe)


def _consistency(all_settings: Settings, method: Method, voter: Knn) -> Learner:
    settings, encoder = all_settings.learner, all_settings.encoder
    network = settings.network or ("conv" if encoder.kind in ImageInput.encoders else "head")
    chosen = settings.model_dump(
        include={field.name for field in fields(consistency.Recipe)}, exclude_none=True
    )
    recipe = replace(consistency.preset(settings.preset, method, network), **chosen)
    if consistency.labeled_slots(recipe.batch_size, recipe.labeled_share) < 2:
        raise SettingsError(
            f"The learner {method} needs two labelled rows or more in a batch. Raise"
            " EVERLEARN_LEARNER__BATCH_SIZE or EVERLEARN_LEARNER__LABELED_SHARE."
        )
    if network == "head":
        return OnKeys(voter, recipe)
    if encoder.kind not in ImageInput.encoders:
        raise SettingsError(
            f"The network conv reads images, but the encoder is {encoder.kind}. Leave"
            " EVERLEARN_LEARNER__NETWORK unset."
        )
    grey = encoder.kind != "image"
    side = max(kept_side(encoder), MIN_SIDE) if grey else _PAPER_SIDE
    return OnImages(voter, recipe, side, not grey if settings.color is None else settings.color)
