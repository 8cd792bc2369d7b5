"""The features of stored examples, which stay valid until the next training step."""

from collections import OrderedDict

from torch import Tensor

_MAX_BYTES = 512 * 2**20


class FeatureCache:
    """Drops the least recently used beyond a fixed size."""

    def __init__(self) -> None:
        self._features: OrderedDict[int, Tensor] = OrderedDict()
        self._bytes = 0

    def get(self, number: int) -> Tensor | None:
        if number in self._features:
            self._features.move_to_end(number)
        return self._features.get(number)

    def put(self, number: int, features: Tensor) -> None:
        self._features[number] = features
        self._bytes += features.nbytes
        while self._bytes > _MAX_BYTES:
            self.drop(next(iter(self._features)))

    def drop(self, number: int) -> None:
        if number in self._features:
            self._bytes -= self._features.pop(number).nbytes

    def clear(self) -> None:
        self._features.clear()
        self._bytes = 0
