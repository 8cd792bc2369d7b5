"""The public sets, in their publishers' formats."""

import csv
import gzip
import io
import json
import math
import struct
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import DataError
from .base import Dataset, Part
from .download import Remote
from .folders import read_folder

_IDX_BYTES = b"\0\0\x08"
_CIFAR_SHAPE = (3, 32, 32)
_OMNIGLOT_SIZE = (28, 28)


class PublicSet(NamedTuple):
    read: Callable[[Path], Dataset]
    files: Sequence[Remote]


def _clinc(folder: Path) -> Dataset:
    """The in-scope queries. The validation and out-of-scope ones are left out."""
    parts = json.loads((folder / "data_full.json").read_bytes())
    train, test = (
        Part([text for text, _ in parts[name]], [label for _, label in parts[name]])
        for name in ("train", "test")
    )
    return Dataset("clinc150", "text", train, test)


def _idx(path: Path) -> NDArray[np.uint8]:
    content = gzip.decompress(path.read_bytes())
    if not content.startswith(_IDX_BYTES):
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _mnist(folder: Path) -> Dataset:
    def part(name: str) -> Part:
        images = _idx(folder / f"{name}-images-idx3-ubyte.gz")
        digits = _idx(folder / f"{name}-labels-idx1-ubyte.gz")
        if len(images) != len(digits):
            raise ValueError(f"{name} has {len(images)} images but {len(digits)} labels")
        return Part(list(images), [str(digit) for digit in digits])

    return Dataset("mnist", "image", part("train"), part("t10k"))


def _omniglot(folder: Path) -> Dataset:
    """Read Omniglot at MNIST's size, and in its white ink on black."""

    def part(name: str) -> Part:
        images, labels = [], []
        with zipfile.ZipFile(folder / f"images_{name}.zip") as archive:
            for member in sorted(each for each in archive.namelist() if each.endswith(".png")):
                drawing = Image.open(io.BytesIO(archive.read(member))).convert("L")
                images.append(~np.asarray(drawing.resize(_OMNIGLOT_SIZE, Image.Resampling.BOX)))
                labels.append("/".join(PurePosixPath(member).parts[-3:-1]))
        return Part(images, labels)

    return Dataset("omniglot", "image", part("background"), part("evaluation"))


def _members(path: Path) -> dict[str, bytes]:
    files = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                files[PurePosixPath(member.name).name] = file.read()
    return files


def _cifar_part(content: bytes, names: bytes, label_bytes: int) -> Part:
    """Read CIFAR's records. Each has its labels, the finest last, then three planes of colour."""
    records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + math.prod(_CIFAR_SHAPE))
    images = records[:, label_bytes:].reshape(-1, *_CIFAR_SHAPE).transpose(0, 2, 3, 1)
    classes = names.decode().split()
    return Part(list(images), [classes[number] for number in records[:, label_bytes - 1]])


def _cifar10(folder: Path) -> Dataset:
    files = _members(folder / "cifar-10-binary.tar.gz")
    batches = b"".join(files[f"data_batch_{number}.bin"] for number in range(1, 6))
    train, test = (
        _cifar_part(content, files["batches.meta.txt"], label_bytes=1)
        for content in (batches, files["test_batch.bin"])
    )
    return Dataset("cifar10", "image", train, test)


def _cifar100(folder: Path) -> Dataset:
    files = _members(folder / "cifar-100-binary.tar.gz")
    train, test = (
        _cifar_part(files[name], files["fine_label_names.txt"], label_bytes=2)
        for name in ("train.bin", "test.bin")
    )
    return Dataset("cifar100", "image", train, test)


def _svhn(folder: Path) -> Dataset:
    """The cropped digits, without the extra set."""
    try:
        from scipy.io import loadmat
        from scipy.io.matlab import MatReadError
    except ImportError:
        raise DataError("SVHN's files need SciPy: pip install scipy") from None

    def part(name: str) -> Part:
        try:
            arrays = loadmat(folder / name, variable_names=("X", "y"))
        except (MatReadError, NotImplementedError) as error:  # the second is MATLAB 7.3's format
            raise ValueError(f"{name}: {error}") from error
        images, digits = np.moveaxis(arrays["X"], -1, 0), arrays["y"].ravel()
        if images.dtype != np.uint8 or images.shape != (len(digits), 32, 32, 3):
            raise ValueError(f"{name} needs X as 32 x 32 x 3 x N bytes, and y as N digits")
        if not np.isin(digits, range(11)).all():
            raise ValueError(f"{name} has a y that is not a digit")
        # The digit 0 is stored as 10.
        return Part(list(images), [str(int(digit) % 10) for digit in digits])

    return Dataset("svhn", "image", part("train_32x32.mat"), part("test_32x32.mat"))


_READERS = {
    "banking77": read_folder,
    "clinc150": _clinc,
    "mnist": _mnist,
    "omniglot": _omniglot,
    "cifar10": _cifar10,
    "cifar100": _cifar100,
    "svhn": _svhn,
}
_SOURCES = list(csv.reader(Path(__file__).with_name("sources.csv").read_text().splitlines()))
PUBLIC = {
    name: PublicSet(read, [Remote(url, sha256) for of, url, sha256 in _SOURCES if of == name])
    for name, read in _READERS.items()
}
