"""Numba compiles the few loops that array operations cannot express quickly."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Loop = TypeVar("_Loop", bound=Callable[..., Any])


def compiled(loop: _Loop) -> _Loop:
    """Compile a loop for vector instructions: sums may be reordered, and nothing is checked."""
    options: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}
    # Numba would otherwise keep its work beside the source, which may be read-only.
    options["cache"] = bool(os.environ.get("NUMBA_CACHE_DIR"))
    return cast(_Loop, numba.njit(loop, nogil=True, **options))
