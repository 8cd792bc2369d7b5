"""Cuts messages into slices that are short enough not to hold a request up."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from ..memory.events import Event, Input
from ..memory.stamps import Stamp
from .messages import Request

Item = TypeVar("Item", Request, tuple[Stamp, Event])


def input_of(item: Item) -> Input | None:
    return item.input if isinstance(item, Request) else getattr(item[1], "input", None)


def cost_of(item: Item) -> int:
    value = input_of(item)
    return value.cost if value else 1


def slices(items: Sequence[Item], tokens: int) -> Iterator[list[Item]]:
    """Runs of at most `tokens`, in order. An item that costs more goes alone."""
    part: list[Item] = []
    spent = 0
    for item in items:
        cost = cost_of(item)
        if part and spent + cost > tokens:
            yield part
            part, spent = [], 0
        part.append(item)
        spent += cost
    if part:
        yield part
