"""Exact nearest-neighbour search in FAISS.

One code path serves CPU and GPU, so it keeps to the GPU's rules: the index is only appended to,
removed keys are filtered out after a search, and a search fetches at most 2,048 keys.
"""

from collections.abc import Iterable
from typing import NamedTuple

import faiss
import numpy as np
import torch
from numpy.typing import NDArray

from .keys import Ints, Keys, Units

MAX_FETCH = 2048
_TIE = 1e-5  # closer than this, FAISS's float32 cannot be trusted to order two similarities
_ADD_CHUNK = 65536

# FAISS 1.15 multiplies matrices only from 128,000 numbers of queries up, and is ten times slower
# on a batch below that. Earlier versions count queries, with a far lower threshold.
faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 2000)


class Examples(NamedTuple):
    """Examples, one a row."""

    numbers: Ints
    classes: Ints
    priorities: Ints
    keys: Keys

    @classmethod
    def join(cls, *parts: "Examples") -> "Examples":
        *columns, keys = zip(*parts, strict=True)
        numbers, classes, priorities = map(np.concatenate, columns)
        return cls(
            numbers, classes, priorities, Keys(*map(np.concatenate, zip(*keys, strict=True)))
        )

    def take(self, rows: Ints | NDArray[np.bool_] | slice) -> "Examples":
        return Examples(
            self.numbers[rows], self.classes[rows], self.priorities[rows], self.keys.take(rows)
        )


class Neighbors(NamedTuple):
    """For each query its k nearest examples, the nearest first."""

    numbers: torch.Tensor  # queries by k
    classes: torch.Tensor
    similarities: torch.Tensor  # float64
    units: torch.Tensor  # queries by k by dimensions, float64

    def to(self, device: torch.device) -> "Neighbors":
        return Neighbors(*(part.to(device) for part in self))


def gpu_count() -> int:
    return int(faiss.get_num_gpus())


class KeyIndex:
    def __init__(self, dimensions: int, gpu: int | None = None) -> None:
        self._faiss: faiss.Index = faiss.IndexFlatIP(dimensions)
        if gpu is not None:
            self._resources = faiss.StandardGpuResources()  # must outlive the index
            self._faiss = faiss.index_cpu_to_gpu(self._resources, gpu, self._faiss)
        # A slot is a row of the FAISS index and of these two arrays.
        self._units: Units = np.zeros((0, dimensions), np.float16)
        fields = [("number", "i8"), ("class", "i8"), ("priority", "i8"), ("norm", "f8")]
        self._rows: NDArray[np.void] = np.zeros(0, [*fields, ("alive", "?")])
        self._slots: dict[int, int] = {}
        self._used = 0

    def __len__(self) -> int:
        return len(self._slots)

    def add(self, examples: Examples) -> None:
        start, end = self._used, self._used + len(examples.numbers)
        if end > len(self._rows):
            spare = max(end, len(self._rows) * 3 // 2) - len(self._rows)
            self._rows = np.concatenate([self._rows, np.zeros(spare, self._rows.dtype)])
            self._units = np.pad(self._units, ((0, spare), (0, 0)))
        rows = self._rows[start:end]
        rows["number"], rows["class"] = examples.numbers, examples.classes
        rows["priority"], rows["norm"], rows["alive"] = examples.priorities, examples.keys.norms, 1
        self._units[start:end] = examples.keys.units
        self._slots.update(zip(examples.numbers.tolist(), range(start, end), strict=True))
        self._used = end
        for first in range(start, end, _ADD_CHUNK):
            units = torch.from_numpy(self._units[first : min(first + _ADD_CHUNK, end)])
            self._faiss.add(units.float().numpy())

    def remove(self, numbers: Iterable[int]) -> Ints:
        """Remove those that are here, and return their classes."""
        slots = [self._slots.pop(number) for number in numbers if number in self._slots]
        self._rows["alive"][slots] = False
        classes = self._rows["class"][slots]
        if self._used - len(self) > max(64, len(self) // 4):
            self._rebuild()
        return classes

    def lowest(self, count: int) -> Ints:
        """Numbers of the examples of lowest priority: a sample fixed by what is held."""
        slots = self._alive()
        if len(slots) > count:
            slots = slots[np.argpartition(self._rows["priority"][slots], count)[:count]]
        return self._rows["number"][slots[np.argsort(self._rows["priority"][slots])]]

    def numbers(self) -> Ints:
        return self._rows["number"][self._alive()]

    def get(self, numbers: Ints) -> Examples:
        """Those of the examples that are here."""
        slots = [self._slots[number] for number in numbers.tolist() if number in self._slots]
        return self._examples(np.array(slots, np.int64))

    def search(self, queries: Units, k: int) -> Neighbors:
        """The k nearest, or all if there are fewer. Equal keys are taken in order of priority."""
        k = min(k, len(self))
        # OpenMP keeps its thread count for each calling thread, and FAISS brings its own OpenMP.
        faiss.omp_set_num_threads(torch.get_num_threads())
        slots = self._nearest(queries, k, fetch=k + k // 2 + 8)
        units = torch.from_numpy(self._units[slots]).double()
        similarities = (units @ torch.from_numpy(queries).double()[:, :, None])[:, :, 0]
        order = np.lexsort((self._rows["priority"][slots], -similarities.numpy()))
        rows = self._rows[np.take_along_axis(slots, order, axis=1)]
        each = np.arange(len(queries))[:, None]
        return Neighbors(
            torch.from_numpy(rows["number"].copy()),
            torch.from_numpy(rows["class"].copy()),
            similarities[each, order],
            units[each, order],
        )

    def _nearest(self, queries: Units, k: int, fetch: int) -> Ints:
        if k == len(self):
            return np.tile(self._alive(), (len(queries), 1))
        fetch = min(fetch, self._used, MAX_FETCH)
        found, slots = self._faiss.search(queries.astype(np.float32), fetch)
        farthest = found[:, -1].copy()
        found[~self._rows["alive"][slots]] = -np.inf
        order = np.argsort(-found, axis=1, kind="stable")
        found, slots = np.take_along_axis(found, order, 1), np.take_along_axis(slots, order, 1)

        bar = found[:, k - 1] - _TIE
        widest = fetch == min(self._used, MAX_FETCH)
        if widest and np.isinf(bar).any():  # removed keys crowd the living ones out
            self._rebuild()
            return self._nearest(queries, k, fetch)
        enough = (farthest < bar) | widest
        nearest: Ints = slots[:, :k].copy()
        for row in np.flatnonzero(enough & (found[:, k] >= bar)):
            nearest[row] = self._break_tie(queries[row], slots[row, found[row] >= bar[row]], k)
        if not enough.all():
            used = self._used
            nearest[~enough] = self._nearest(queries[~enough], k, fetch * 8)
            if self._used != used:  # rebuilt meanwhile, which renumbers the slots
                return self._nearest(queries, k, fetch)
        return nearest

    def _break_tie(self, query: Units, slots: Ints, k: int) -> Ints:
        # Products of fp16 numbers add up without rounding in float64.
        exact = torch.from_numpy(self._units[slots]).double() @ torch.from_numpy(query).double()
        return slots[np.lexsort((self._rows["priority"][slots], -exact.numpy()))[:k]]

    def _alive(self) -> Ints:
        return np.flatnonzero(self._rows["alive"][: self._used])

    def _examples(self, slots: Ints) -> Examples:
        rows = self._rows[slots]
        keys = Keys(self._units[slots], rows["norm"].copy())
        return Examples(rows["number"].copy(), rows["class"].copy(), rows["priority"].copy(), keys)

    def _rebuild(self) -> None:
        examples = self._examples(self._alive())
        self._faiss.reset()
        self._units, self._rows = self._units[:0].copy(), self._rows[:0].copy()
        self._slots, self._used = {}, 0
        self.add(examples)
