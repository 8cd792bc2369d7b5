"""Fine-tunes an encoder's network on labelled examples, through a head that is then thrown away."""

import math
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from more_itertools import chunked, sliced
from torch import Tensor, nn
from torch.nn import functional

from ..errors import ModelError
from .backends.choice import cpu_precisions
from .base import Trainable

_BATCH = 32
_SORTED_BATCHES = 16  # are drawn together and sorted by length, so that little goes into padding
_SCALE, _SMOOTHING = 16, 0.05
_WARM_UP = 0.1
_HEAD_RATE = 1e-3
_PER_MEAN, _MEANS_SHARE = 32, 0.2  # examples of a label in its first weights; of the budget
_DIVERGED = "The loss diverged: {}. Lower finetune.learning_rate."
_OLD_WEIGHTS = ("*.safetensors", "*.bin", "*.index.json", "*.h5", "*.msgpack", "*.ot")


class TuningRecipe(NamedTuple):
    epochs: int
    learning_rate: float
    budget: float  # seconds
    is_tagging: bool  # whether an example has any number of labels


class _Head(nn.Module):
    """This scores labels by the cosine to a vector each, which starts as the label's mean."""

    def __init__(self, vectors: Tensor, targets: Tensor, prior: Tensor, is_tagging: bool) -> None:
        super().__init__()
        units = functional.normalize(vectors, dim=1)
        self.weight = nn.Parameter(functional.normalize(targets.T @ units, dim=1))
        usual = _SCALE * (units @ self.weight.detach().T).mean(dim=0)
        self.bias = nn.Parameter(prior.logit(1e-4) - usual if is_tagging else 0 * prior)
        self._is_tagging = is_tagging

    def forward(self, vectors: Tensor, targets: Tensor) -> Tensor:
        """Give the loss."""
        units, weight = (functional.normalize(each, dim=1) for each in (vectors, self.weight))
        logits = _SCALE * units @ weight.T + self.bias
        if self._is_tagging:
            loss = functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
            return loss / len(targets)
        return functional.cross_entropy(logits, targets, label_smoothing=_SMOOTHING)


def finetune(
    network: Trainable,
    inputs: Sequence[Any],
    labels: Sequence[Sequence[str]],
    recipe: TuningRecipe,
    report: Callable[[float], None],
) -> None:
    """Train the network in place. If time is short, the whole schedule is fitted into it."""
    started, generator = time.monotonic(), np.random.default_rng(0)
    counts = Counter(label for each in labels for label in each)
    columns = {label: column for column, label in enumerate(sorted(counts))}
    precision = _precision(network.device)

    def embed(rows: Sequence[int]) -> Tensor:
        return network.embed([inputs[row] for row in rows], precision)

    def targets_of(rows: Sequence[int]) -> Tensor:
        targets = torch.zeros(len(rows), len(columns))
        for place, row in enumerate(rows):
            targets[place, [columns[label] for label in labels[row]]] = 1
        return targets

    def spent() -> float:
        return (time.monotonic() - started) / recipe.budget

    with torch.no_grad():
        sample, parts = [], []
        for rows in chunked(_evenly(labels), _BATCH):
            sample += rows
            parts.append(embed(rows))
            if spent() > _MEANS_SHARE:
                break
        prior = torch.tensor([counts[label] / len(labels) for label in columns])
        head = _Head(torch.cat(parts), targets_of(sample), prior, recipe.is_tagging)
        first_loss = float(head(torch.cat(parts), targets_of(sample)))

    weights = [each.requires_grad_() for each in network.weights]
    rates = recipe.learning_rate, _HEAD_RATE
    groups = [{"params": each} for each in (weights, list[Tensor](head.parameters()))]
    optimizer = torch.optim.AdamW(groups, fused=True)
    sizes, steps = list(map(network.size_of, inputs)), math.ceil(len(inputs) / _BATCH)
    losses: list[float] = []
    before = spent()
    for rows in _batches(sizes, recipe.epochs, generator):
        done = (len(losses) + 0.5) / (recipe.epochs * steps)
        done = max(done, (spent() - before) / max(1 - before, 1e-9))
        if done >= 1:
            break
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        loss = head(embed(rows), targets_of(rows))
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise ModelError(_DIVERGED.format(f"it is not finite after {len(losses)} steps"))
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        report(done)
    with torch.no_grad():
        _check(losses, first_loss, _spread(embed(sample[:_BATCH])) / max(_spread(parts[0]), 1e-9))


def _check(losses: list[float], first_loss: float, spread: float) -> None:
    """Raise unless training did good. `spread` is how far keys are apart, beside what they were."""
    if not losses:
        raise ModelError("The budget ended before the first step. Raise finetune.budget.")
    if not spread > 0.01:
        raise ModelError(_DIVERGED.format("all inputs now get the same key"))
    # The first loss flatters, as its examples made the head.
    if (last_loss := fmean(losses[-max(10, len(losses) // 10) :])) > 2 * first_loss + 0.5:
        raise ModelError(_DIVERGED.format(f"it rose from {first_loss:.2f} to {last_loss:.2f}"))


def _spread(vectors: Tensor) -> float:
    return float(functional.normalize(vectors, dim=1).var(dim=0, correction=0).sum())


def _evenly(labels: Sequence[Sequence[str]]) -> list[int]:
    """Choose a few rows of each label: every label's first, then every label's second, and on."""
    seen: Counter[str] = Counter()
    turns = []
    for own in labels:
        seen.update(own or [""])
        turns.append(min(seen[label] for label in own or [""]))
    return sorted((r for r, turn in enumerate(turns) if turn <= _PER_MEAN), key=turns.__getitem__)


def _batches(sizes: list[int], epochs: int, generator: np.random.Generator) -> Iterator[list[int]]:
    for _ in range(epochs):
        runs = sliced(generator.permutation(len(sizes)).tolist(), _SORTED_BATCHES * _BATCH)
        batches = [b for run in runs for b in chunked(sorted(run, key=sizes.__getitem__), _BATCH)]
        yield from (batches[each] for each in generator.permutation(len(batches)))


def _precision(device: torch.device) -> str:
    """Choose bf16 where it is fast. fp16 would need its loss scaled."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if "bf16" in cpu_precisions() else "fp32"


def save(network: Trainable, folder: Path) -> None:
    """Write the original's files with the new weights, so that any library loads the result."""
    source = network.snapshot.folder

    def left_out(at: str, names: list[str]) -> set[str]:
        patterns = (".*", "onnx", "openvino", "coreml", *_OLD_WEIGHTS * (Path(at) == source))
        return shutil.ignore_patterns(*patterns)(at, names)

    shutil.copytree(source, folder, ignore=left_out, copy_function=shutil.copyfile)
    # A pooler that the original lacks has random weights, and must stay out.
    loaded = set(map(id, network.loaded))
    random = {name for name, each in network.whole.named_parameters() if id(each) not in loaded}
    state = {name: each for name, each in network.whole.state_dict().items() if name not in random}
    network.whole.save_pretrained(folder, state_dict=state)
