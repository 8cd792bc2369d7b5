"""Cuts messages into slices that are short enough not to hold a request up."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from more_itertools import constrained_batches, sliced

from ...memory.ledger import Events, Input, Stamped
from .parser import Request

Sliced = TypeVar("Sliced", Request, Stamped)


def input_of(item: Sliced) -> Input | None:
    return item.input if isinstance(item, Request) else getattr(item[1], "input", None)


def cost_of(item: Sliced) -> int:
    value = input_of(item)
    return value.cost if value else 1


def inputs_in(items: Sequence[Sliced]) -> list[Input]:
    """Give the inputs, but for vectors in columns. Those have their keys, and cost one token."""
    return [] if _has_columns(items) else list(filter(None, map(input_of, items)))


def slices(items: Sequence[Sliced], tokens: int) -> Iterator[Sequence[Sliced]]:
    """Cut items into runs of at most `tokens`, in order. One that costs more goes alone."""
    if _has_columns(items):
        return sliced(items, max(tokens, 1))
    return constrained_batches(items, max(tokens, 1), get_len=cost_of, strict=False)


def _has_columns(items: Sequence[object]) -> bool:
    return isinstance(items, Events) and items.vectors is not None
