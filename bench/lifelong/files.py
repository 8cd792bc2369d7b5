"""Opens the text files of a data set, whatever their encoding."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from ...daemon.files import FileError
from ...daemon.files.decoding import detect_encoding
from ..errors import DataError


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a text file. If it cannot be read or decoded, at any point, that is a `DataError`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as opened:
            data = cast(BinaryIO, opened)
            encoding = detect_encoding(data)
            data.seek(0)
            with io.TextIOWrapper(data, encoding) as text:
                yield text
    except (OSError, EOFError, UnicodeError, zlib.error, FileError) as error:
        raise DataError(f"{path} cannot be read: {error}") from error
