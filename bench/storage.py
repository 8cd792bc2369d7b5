"""Where the bench keeps what is costly to make again, and how it writes there."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from .errors import BenchError

Kept = TypeVar("Kept", bound=BaseModel)


def cache_folder(name: str) -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "everlearn" / name


def fingerprint(settings: object) -> str:
    """Give a file name that is equal for equal settings."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:24]


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file whole or not at all, so that an interrupted command leaves no half of one."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise BenchError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def keep(kind: type[Kept], path: Path, make: Callable[[], Kept], afresh: bool = False) -> Kept:
    """Read a result that is kept in a file, or make it and keep it there."""
    if not afresh:
        with suppress(OSError, ValidationError):
            return kind.model_validate_json(path.read_bytes())
    result = make()
    with replacing(path) as file:
        file.write(result.model_dump_json().encode())
    return result
