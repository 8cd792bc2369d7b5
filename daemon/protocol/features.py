"""Features are the strings, numbers and booleans that a message has beside its input."""

import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import orjson

from ...memory.ledger import Input
from ..values import is_gap
from .inputs.base import digest_of

_MOST, _LONGEST = 64, 256


def add_features(given: Input, features: Any) -> None:
    """Give an input its features. What does not fit is left out, with a warning on the input."""
    if not isinstance(features, Mapping):
        given.warning = '"features" is ignored: it must be an object, such as {"plan": "pro"}.'
        return
    kept = {}
    for name, value in features.items():
        value = value.value if isinstance(value, Enum) else value
        value = value.item() if isinstance(value, np.generic) else value
        if is_gap(value) or (isinstance(value, str) and not value.strip()):
            continue
        if isinstance(name, str) and _fits(name) and _fits(value):
            kept[name] = value
        else:
            given.warning = (
                f"The feature {str(name)[:40]!r} is ignored: a feature is a number, a boolean or a"
                f" string of up to {_LONGEST} characters."
            )
    if len(kept) > _MOST:
        given.warning = f'"features" is ignored: it has more than {_MOST} of them.'
    elif kept:
        given.features = orjson.dumps(kept, option=orjson.OPT_SORT_KEYS)
        given.digest = digest_of(given.digest + given.features)


def _fits(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST and value.encode(errors="replace").decode() == value
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and -(2**63) <= value < 2**64
