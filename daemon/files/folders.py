"""Reads a folder of images, with one subfolder for each label."""

import base64
import logging
import random
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .columns import Selection, flag_of, listing
from .decoding import has_bad_bytes
from .rows import FileError, Row

log = logging.getLogger(__name__)

_IMAGE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|RIFF....WEBP", re.DOTALL)
_SIGNATURE_BYTES = 12
# What file managers, archivers and network drives leave among pictures.
_LITTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "picasa.ini"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def is_image(data: BinaryIO) -> bool:
    found = _IMAGE.match(data.read(_SIGNATURE_BYTES))
    data.seek(0)
    return found is not None


def read_image(data: BinaryIO, name: str | None, selection: Selection) -> Iterator[Row]:
    """Read one image, which has no label."""
    _refuse_columns(selection)
    if selection.need_label:
        raise FileError("one image has no label. Give a folder with a subfolder for each label.")
    if name is None:
        yield Row(1, {"image": _base64(data)}, None, 1.0)
    else:
        yield _row(data, Path(name), 1, 1.0, selection)


def read_folder(root: Path, selection: Selection, sample: int | None) -> Iterator[Row]:
    _refuse_columns(selection)
    paths = [path.relative_to(root) for path in _walk(root, ())]
    if not paths:
        raise FileError("the folder has no files. Put images in a subfolder for each label.")
    if selection.chosen.get("label") != "":
        _check_labels(paths, selection.need_label)
    if sample is not None and len(paths) > sample:
        log.warning("Using a sample of %d of the %d files.", sample, len(paths))
        paths = [paths[i] for i in sorted(random.Random(0).sample(range(len(paths)), sample))]
    for number, path in enumerate(paths, 1):
        progress = number / len(paths)
        try:
            with _open(root / path) as data:
                row = _row(data, path, number, progress, selection)
        except OSError as error:
            problem = f"it cannot be read ({error.strerror or error})."
            row = Row(number, {}, problem, progress, _name(path))
        yield row


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """List files in order of name. Links are followed, unless they lead back to a folder above."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir(), key=_name):
        if path.name.startswith(".") or path.name.lower() in _LITTER:
            continue
        try:
            found = list(_walk(path, (*above, real))) if path.is_dir() else [path]
        except OSError:
            found = [path]  # reading it then gives the reason, as a row error
        yield from found


def _open(path: Path) -> BinaryIO:
    if path.is_dir():
        raise OSError("the folder cannot be listed")
    if path.exists() and not path.is_file():  # opening a pipe would wait for ever
        raise OSError("it is not a regular file")
    return path.open("rb")


def _row(data: BinaryIO, path: Path, number: int, progress: float, selection: Selection) -> Row:
    name = _name(path)
    if has_bad_bytes(str(path)):
        return Row(number, {}, "its name is not UTF-8. Rename it.", progress, name)
    if not is_image(data):
        return Row(number, {}, "it is not a PNG, JPEG or WebP image.", progress, name)
    named = {"id": name, "label": name.partition("/")[0] if len(path.parts) > 1 else None}
    fields = {f: value for f, value in named.items() if value and f not in selection.chosen}
    return Row(number, fields | {"image": _base64(data)}, None, progress, name)


def _name(path: Path) -> str:
    """Spell a path with composed accents, since an id must be the same on every system."""
    text = path.as_posix().encode(errors="surrogateescape").decode(errors="replace")
    return unicodedata.normalize("NFC", text)


def _base64(data: BinaryIO) -> str:
    return base64.b64encode(data.read()).decode()


def _refuse_columns(selection: Selection) -> None:
    for field, name in selection.chosen.items():
        if name:
            raise FileError(f"images have no columns. Leave out {flag_of(field)}.")


def _check_labels(paths: list[Path], needed: bool) -> None:
    labels = sorted({path.parts[0] for path in paths if len(path.parts) > 1})
    if needed and not labels:
        raise FileError("labels are needed. Put the images in a subfolder for each label.")
    nested = any(len(path.parts) > 2 for path in paths)
    if nested and {label.lower() for label in labels} <= _SPLITS:
        raise FileError(
            f"the labels would be {listing(labels)}, which look like the parts of a data set."
            " Give the folder whose subfolders are the labels."
        )
