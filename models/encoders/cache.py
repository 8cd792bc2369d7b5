"""Remembers the latest encodings, since an input is often predicted and then learned."""

import hashlib
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np
import torch

Value = TypeVar("Value")


class KeyCache(Generic[Value]):
    """This caches encodings under a salted hash of each value's content, and keeps no value.

    It also lets one thread at a time into the encoder.
    """

    def __init__(self, size: int, content: Callable[[Value], bytes]) -> None:
        self._size = size
        self._content = content
        self._salt = secrets.token_bytes(16)
        self._rows: OrderedDict[bytes, bytes] = OrderedDict()
        self._turn = threading.Lock()

    def fill(
        self, values: Sequence[Value], encode: Callable[[Sequence[Value]], torch.Tensor]
    ) -> torch.Tensor:
        """Give a row for each value. Those not yet known are encoded, once each."""
        with self._turn:
            return self._fill(values, encode) if self._size else encode(values)

    def _fill(
        self, values: Sequence[Value], encode: Callable[[Sequence[Value]], torch.Tensor]
    ) -> torch.Tensor:
        rows = self._rows
        hashes = [self._hash(value) for value in values]
        new = {each: value for each, value in zip(hashes, values, strict=True) if each not in rows}
        if new:
            rows.update(zip(new, map(bytes, encode(list(new.values())).numpy()), strict=True))
        found = bytearray().join(rows[each] for each in hashes)
        for each in hashes:
            rows.move_to_end(each)
        while len(rows) > self._size:
            rows.popitem(last=False)
        return torch.from_numpy(np.frombuffer(found, np.float32).reshape(len(values), -1))

    def clear(self) -> None:
        with self._turn:
            self._rows.clear()

    def _hash(self, value: Value) -> bytes:
        return hashlib.sha256(self._salt + self._content(value)).digest()
