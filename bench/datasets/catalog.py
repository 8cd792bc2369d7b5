"""Turns the name of a data set into the set."""

import os
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from ..errors import DataError
from ..storage import cache_folder
from .base import Dataset, join
from .download import download
from .folders import has_parts, read_folder
from .public import PUBLIC

_DAMAGE = (
    *(OSError, EOFError, LookupError, TypeError, ValueError),
    *(struct.error, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


def load(name: str) -> Dataset:
    """A public set, a set under EVERLEARN_DATA_DIR, a folder, or several of them joined by +."""
    if "+" in name and not Path(name).exists():
        return join([load(each) for each in name.split("+")])
    read, folder = find(name)
    try:
        return read(folder)
    except _DAMAGE as error:
        raise DataError(f"{folder}: a file is damaged, or in another format ({error}).") from error


def find(name: str) -> tuple[Callable[[Path], Dataset], Path]:
    root = os.environ.get("EVERLEARN_DATA_DIR")
    if root and not Path(root).is_dir():
        raise DataError(f"EVERLEARN_DATA_DIR is {root}, which is not a folder.")
    public = PUBLIC.get(name)
    for folder in [*([Path(root) / name] if root else []), Path(name)]:
        if has_parts(folder):
            return read_folder, folder
        if public and all((folder / remote.name).is_file() for remote in public.files):
            return public.read, folder
    if public:
        folder = cache_folder("data") / name
        for remote in public.files:
            download(remote, folder)
        return public.read, folder
    if Path(name).exists():
        raise DataError(
            f"{name} is not a folder with a train and a test file. For one file, or a folder of"
            " images, use `everlearn-bench compare`."
        )
    local = [path.name for path in Path(root).iterdir() if has_parts(path)] if root else []
    names = ", ".join(sorted({*PUBLIC, *local}))
    raise DataError(f"There is no data set {name!r}. Give a folder, or one of {names}.")
