"""Cuts messages into slices that are short enough not to hold a request up."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from more_itertools import constrained_batches

from ...memory.ledger import Input, Stamped
from .parser import Request

Sliced = TypeVar("Sliced", Request, Stamped)


def input_of(item: Sliced) -> Input | None:
    return item.input if isinstance(item, Request) else getattr(item[1], "input", None)


def cost_of(item: Sliced) -> int:
    value = input_of(item)
    return value.cost if value else 1


def slices(items: Sequence[Sliced], tokens: int) -> Iterator[list[Sliced]]:
    """Cut items into runs of at most `tokens`, in order. One that costs more goes alone."""
    return map(list, constrained_batches(items, max(tokens, 1), get_len=cost_of, strict=False))
