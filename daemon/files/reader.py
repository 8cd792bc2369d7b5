"""Opens a file, tells its format from its content and hands it to that format's reader."""

import codecs
import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, cast

from .columns import Selection
from .decoding import detect_encoding
from .delimited import read_delimited
from .fasttext import is_fasttext, read_fasttext
from .folders import is_image, read_folder, read_image
from .objects import is_json, read_json
from .parquet import read_parquet
from .rows import Columns, FileError, Row
from .workbook import read_workbook

_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"
_PARQUET = b"PAR1"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_AVRO = b"Obj\x01"
_BY_NAME = Columns()


def read_rows(
    path: Path,
    columns: Columns = _BY_NAME,
    *,
    need_label: bool = False,
    ignore_label: bool = False,
    sample: int | None = None,
    encoding: str | None = None,
    whole_rows: bool = False,
    content: bytes | None = None,
) -> Iterator[Row]:
    """Yield the rows of a data file or a folder of images, or of standard input if `path` is "-".

    `need_label` refuses a file without a label column; `ignore_label` does not look for one.
    `sample` is the most files to read of a folder, which are then drawn at random.
    `encoding` is that of a text file, where it should not be detected.
    `whole_rows` also reads the columns that give no field. With `content`, `path` is only a name.
    The file is opened, and FileError raised, only once iteration starts.
    """
    name = "standard input" if str(path) == "-" else str(path)
    selection = Selection(columns, need_label, ignore_label, whole_rows)
    empty, has_groups = True, any(" " in field for field in columns.named)
    try:
        with ExitStack() as stack:
            is_folder = content is None and str(path) != "-" and path.is_dir()
            rows = (
                read_folder(path, selection, sample)
                if is_folder
                else _read(path, content, selection, encoding, stack)
            )
            for row in rows:
                empty = False
                if has_groups:
                    columns.gather(row.fields)
                yield row
        if empty:
            raise FileError("there are no rows to read. Add at least one example.")
    except FileError as error:
        raise FileError(f"{name}: {error}") from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FileError(
            f"{name}: the gzip data is damaged or cut short ({error}). Copy the file again."
        ) from error
    except UnicodeError as error:
        raise FileError(f"{name}: the text is damaged ({error}). Save it as UTF-8.") from error
    except OSError as error:
        raise FileError(
            f"{name}: {error.strerror or error}. Give the path of a file that you can read."
        ) from error


def _read(
    path: Path, content: bytes | None, selection: Selection, encoding: str | None, stack: ExitStack
) -> Iterator[Row]:
    stored = _open_seekable(path, stack) if content is None else io.BytesIO(content)
    size = stored.seek(0, io.SEEK_END)
    data = stored
    if _magic(stored).startswith(_GZIP):
        data = cast(BinaryIO, stack.enter_context(gzip.GzipFile(fileobj=stored, mode="rb")))

    def progress() -> float:
        return min(stored.tell() / size, 1.0)

    magic = _magic(data)
    if is_image(data):
        return read_image(data, None if str(path) == "-" else path.name, selection)
    if magic == _ZIP:
        return read_workbook(data, selection)
    if magic == _PARQUET:
        return read_parquet(data, selection)
    if magic == _OLD_OFFICE:
        raise FileError(
            "this is an old (.xls) or password-protected Office file. "
            "Save it as .xlsx without a password, or as CSV."
        )
    if magic == _AVRO:
        raise FileError("this is an Avro file. Export it as JSON Lines, CSV or Parquet.")
    try:
        encoding = codecs.lookup(encoding or detect_encoding(data)).name
        encoding += "-sig" * (encoding == "utf-8")
        # Bytes that do not decode stay as surrogates, so that they spoil only their own row.
        text = stack.enter_context(io.TextIOWrapper(data, encoding, "surrogateescape", newline=""))
    except LookupError:
        raise FileError(f"{encoding!r} is no text encoding. Give one such as cp1251.") from None
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if is_fasttext(text):
        return read_fasttext(text, selection, progress)
    if suffix in (".yml", ".yaml") and not is_json(text, suffix):
        raise FileError("YAML is not read. Export the examples as CSV with the header text,label.")
    if is_json(text, suffix):
        return read_json(text, selection, progress)
    return read_delimited(text, suffix, selection, progress)


def _open_seekable(path: Path, stack: ExitStack) -> BinaryIO:
    """Open the file; a pipe is copied first, since telling the format takes several passes."""
    source = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
    if str(path) != "-" and source.seekable():
        return source
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(source, copy)
    return copy


def _magic(data: BinaryIO) -> bytes:
    data.seek(0)
    magic = data.read(4)
    data.seek(0)
    return magic
