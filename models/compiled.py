"""Numba compiles the few loops that array operations cannot express quickly."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Loop = TypeVar("_Loop", bound=Callable[..., Any])


def compiled(loop: _Loop) -> _Loop:
    """Compile a loop for vector instructions: sums may be reordered, and nothing is checked."""
    options: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
    return cast(_Loop, numba.njit(loop, nogil=True, **options))
