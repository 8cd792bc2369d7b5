"""This fine-tunes a text model offline: all its layers but the token table, under a cosine head."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize
from transformers import AutoModel, get_linear_schedule_with_warmup

from ...daemon.model.encoders import TEXT_MODEL
from ...daemon.settings import Settings
from ...models.device import choose_device, set_threads
from ...models.encoders.backends.padded import PaddedBackend
from ...models.encoders.pooling import Pooling
from ...models.encoders.tokenizer import Tokenizer
from ...models.hub import fetch, load_network, loading
from ..datasets import Part
from .base import Options

_BATCH, _SORTED_TOGETHER = 32, 512
_TOKENS = 128
_SCALE, _SMOOTHING, _WARM_UP = 16, 0.05, 0.1
_MEAN_OF = 50  # examples of a label, whose mean its row of the head starts as


def fine_tune(
    options: Options, seed: int, settings: Settings, train: Part
) -> Callable[[Part], list[str]]:
    """Train with no dropout, and give the function that predicts."""
    set_threads(settings.threads)
    device = choose_device(settings.device).torch
    with loading(snapshot := fetch(options["model"] or TEXT_MODEL, options["revision"])):
        network = load_network(snapshot, AutoModel)[0].to(device)
        tokenizer = Tokenizer(snapshot, network, options["max_length"] or _TOKENS)
    network.get_input_embeddings().requires_grad_(False)
    backend = PaddedBackend(
        network, Pooling(snapshot.folder, "mean").to(device), tokenizer.filler, "fp32"
    )

    def embed(texts: Sequence[list[int]]) -> Tensor:
        order = np.argsort(list(map(len, texts)), kind="stable")
        return normalize(backend.embed([texts[row] for row in order]))[order.argsort()]

    tokens = tokenizer(train.inputs)
    labels, classes = np.unique(train.labels, return_inverse=True)
    with torch.no_grad():
        firsts = (np.flatnonzero(classes == each)[:_MEAN_OF] for each in range(len(labels)))
        head = torch.stack([embed([tokens[row] for row in rows]).mean(dim=0) for rows in firsts])
    optimizer = torch.optim.AdamW(
        [head.requires_grad_(), *network.parameters()], options["learning_rate"]
    )
    generator = np.random.default_rng(seed)
    batches = [rows for _ in range(options["epochs"]) for rows in _batches(tokens, generator)]
    schedule = get_linear_schedule_with_warmup(
        optimizer, int(_WARM_UP * len(batches)), len(batches)
    )
    for rows in batches:
        logits = _SCALE * embed([tokens[row] for row in rows]) @ normalize(head).T
        cross_entropy(
            logits, torch.from_numpy(classes[rows]), label_smoothing=_SMOOTHING
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    @torch.no_grad()
    def predict(part: Part) -> list[str]:
        best = (embed(tokenizer(part.inputs)) @ normalize(head).T).argmax(dim=1)
        return list(map(str, labels[best.numpy()]))

    return predict


def _batches(tokens: list[list[int]], generator: np.random.Generator) -> list[list[int]]:
    """Give an epoch's batches, each of texts of similar length, in a random order."""
    groups = chunked(generator.permutation(len(tokens)).tolist(), _SORTED_TOGETHER)
    alike = (sorted(group, key=lambda row: len(tokens[row])) for group in groups)
    batches = [batch for group in alike for batch in chunked(group, _BATCH)]
    return [batches[place] for place in generator.permutation(len(batches))]
