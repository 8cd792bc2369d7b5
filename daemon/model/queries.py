"""The questions that a model answers about itself, under the names of their routes.

Each takes the model and the route's parameters, and runs in steps. HTTP and `Engine` share them.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...memory.job import Steps
from ..calls import Reply
from ..protocol.filters import Filter
from ..values import spell

if TYPE_CHECKING:
    from .model import Model


def _history(model: "Model", id: Any, since: Any, until: Any) -> Steps[Reply]:
    if id is None:
        return (yield from model.history.timeline(since, until))
    return model.history.story(str(spell(id)))


def _search(model: "Model", limit: int, after: str | None, **wanted: Any) -> Steps[Reply]:
    return model.examples.search(Filter.of(**wanted), limit, after)


QUERIES: dict[str, Callable[..., Steps[Reply]]] = {
    "review": lambda model, limit, kind: model.review(limit, kind),
    "evaluation": lambda model, precision: model.evaluation.of_stored(precision),
    "discover": lambda model, limit: model.discover(limit),
    "revert": lambda model, since, until: model.history.preview(since, until),
    "history": _history,
    "search": _search,
}
