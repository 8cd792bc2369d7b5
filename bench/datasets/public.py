"""The public sets, in their publishers' formats."""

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

_BANKING = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"
_CLINC = "https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de"
_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist"
_CIFAR = "https://www.cs.toronto.edu/~kriz"
_SVHN = "http://ufldl.stanford.edu/housenumbers"
_OMNIGLOT = "https://github.com/brendenlake/omniglot/raw/master/python"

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
    """At MNIST's size, and in its white ink on black."""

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
    """Each record has its labels, the finest last, and then three planes of colour."""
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


PUBLIC = {
    "banking77": PublicSet(
        read_folder,
        [
            Remote(
                f"{_BANKING}/train.csv",
                "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
            ),
            Remote(
                f"{_BANKING}/test.csv",
                "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
            ),
        ],
    ),
    "clinc150": PublicSet(
        _clinc,
        [
            Remote(
                f"{_CLINC}/data/data_full.json",
                "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
            )
        ],
    ),
    "mnist": PublicSet(
        _mnist,
        [
            Remote(
                f"{_MNIST}/train-images-idx3-ubyte.gz",
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            ),
            Remote(
                f"{_MNIST}/train-labels-idx1-ubyte.gz",
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            ),
            Remote(
                f"{_MNIST}/t10k-images-idx3-ubyte.gz",
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            ),
            Remote(
                f"{_MNIST}/t10k-labels-idx1-ubyte.gz",
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
            ),
        ],
    ),
    "omniglot": PublicSet(
        _omniglot,
        [
            Remote(
                f"{_OMNIGLOT}/images_background.zip",
                "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
            ),
            Remote(
                f"{_OMNIGLOT}/images_evaluation.zip",
                "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
            ),
        ],
    ),
    "cifar10": PublicSet(
        _cifar10,
        [
            Remote(
                f"{_CIFAR}/cifar-10-binary.tar.gz",
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            )
        ],
    ),
    "cifar100": PublicSet(
        _cifar100,
        [
            Remote(
                f"{_CIFAR}/cifar-100-binary.tar.gz",
                "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
            )
        ],
    ),
    "svhn": PublicSet(
        _svhn,
        [
            Remote(
                f"{_SVHN}/train_32x32.mat",
                "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            ),
            Remote(
                f"{_SVHN}/test_32x32.mat",
                "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
            ),
        ],
    ),
}
