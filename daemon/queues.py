"""The bounded queue through which transports reach the worker."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic

from ..memory.ledger import Offsets
from .batches import Item, cost_of, input_of
from .errors import RequestError

_MAX_BYTES = 512 * 2**20


@dataclass(eq=False)
class Job(Generic[Item]):
    """One slice. It is applied or answered whole, possibly together with its neighbours."""

    items: list[Item]
    offsets: Offsets = field(default_factory=dict)
    future: Future[Any] = field(default_factory=Future)
    queued_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.cost: int = sum(map(cost_of, self.items))
        inputs = filter(None, map(input_of, self.items))
        self.size: int = sum(len(each.payload) + each.decoded_bytes for each in inputs)


class JobQueue(Generic[Item]):
    """Not thread-safe: the worker guards it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._jobs: deque[Job[Item]] = deque()
        self._size = 0
        self.depth = 0

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def put(self, jobs: Sequence[Job[Item]], force: bool = False) -> None:
        """All or none. An empty queue takes anything, so that a retry can always succeed."""
        depth = self.depth + sum(len(job.items) for job in jobs)
        size = self._size + sum(job.size for job in jobs)
        if self._jobs and not force and (depth > self._capacity or size > _MAX_BYTES):
            raise RequestError("overloaded", "The queue is full. Try again shortly.")
        self._jobs.extend(jobs)
        self.depth, self._size = depth, size

    def take(self, tokens: float) -> list[Job[Item]]:
        """Whatever waits, up to a budget, less the jobs whose callers have gone."""
        batch: list[Job[Item]] = []
        while self._jobs and (not batch or self._jobs[0].cost <= tokens):
            job = self._jobs.popleft()
            self.depth -= len(job.items)
            self._size -= job.size
            if job.future.set_running_or_notify_cancel():
                batch.append(job)
                tokens -= job.cost
        return batch
