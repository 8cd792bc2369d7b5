"""everlearn for library users: `Engine` runs in this process, `Client` talks to a daemon.

These names are the whole public interface of the package.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import EverlearnError, RequestError

if TYPE_CHECKING:
    from .client import Client
    from .engine import Engine

__all__ = ["Client", "Engine", "EverlearnError", "RequestError"]


def __getattr__(name: str) -> Any:
    # The engine brings PyTorch with it, which a client should not wait for.
    if name in ("Client", "Engine"):
        return getattr(import_module(f".{name.lower()}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
