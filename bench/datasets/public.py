"""The public sets, in their publishers' formats."""

import gzip
import io
import json
import struct
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .base import Dataset, Part
from .download import Remote
from .folders import read_folder

_BANKING = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"
_CLINC = "https://raw.githubusercontent.com/clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de"
_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist"
_OMNIGLOT = "https://github.com/brendenlake/omniglot/raw/master/python"

_IDX_BYTES = b"\0\0\x08"
_CIFAR_RECORD = 1 + 3 * 32 * 32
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


def _cifar(folder: Path) -> Dataset:
    files = {}
    with tarfile.open(folder / "cifar-10-binary.tar.gz") as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                files[PurePosixPath(member.name).name] = file.read()
    classes = files["batches.meta.txt"].decode().split()

    def part(names: list[str]) -> Part:
        content = b"".join(files[name] for name in names)
        records = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_RECORD)
        images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return Part(list(images), [classes[number] for number in records[:, 0]])

    train = part([f"data_batch_{number}.bin" for number in range(1, 6)])
    return Dataset("cifar10", "image", train, part(["test_batch.bin"]))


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
        _cifar,
        [
            Remote(
                "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            )
        ],
    ),
}
