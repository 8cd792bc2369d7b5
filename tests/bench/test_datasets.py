import gzip
import io
import json
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from everlearn.bench.datasets import catalog, load
from everlearn.daemon import EverlearnError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr(catalog, "download", lambda remote, _: pytest.fail(f"wanted {remote}"))


@pytest.fixture
def put(data_dir):
    def write(name, content):
        (data_dir / name).parent.mkdir(exist_ok=True)
        (data_dir / name).write_bytes(content)

    return write


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes())


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def tar(folder, files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def planes(image):
    return b"".join(image[..., color].tobytes() for color in range(3))


def mat(images, digits, **options):
    arrays = {"X": np.stack(images, axis=-1), "y": np.array(digits)[:, None]}
    pytest.importorskip("scipy.io").savemat(file := io.BytesIO(), arrays, **options)
    return file.getvalue()


def rows(*labels):
    return [{"text": f"about {label}", "label": label} for label in labels]


def test_banking77_as_published(put):
    put("banking77/train.csv", b'text,category\r\n"\nLost, I think",lost\r\nA fee?,fee\r\n')
    put("banking77/test.csv", b"text,category\r\nWhy; why?,fee\r\n")
    data = load("banking77")
    assert [text.strip() for text in data.train.inputs] == ["Lost, I think", "A fee?"]
    assert (data.train.labels, data.test.inputs) == (["lost", "fee"], ["Why; why?"])


def test_clinc150_as_published_leaves_out_of_scope_queries_out(put):
    parts = {name: [[f"a {name} query", name[:3]]] for name in ("oos_test", "val", "train", "test")}
    put("clinc150/data_full.json", json.dumps(parts).encode())
    data = load("clinc150")
    assert (data.train.inputs, data.test.labels) == (["a train query"], ["tes"])


def test_mnist_as_published(put):
    images = PIXELS[:, :28, :28, 0]
    for name, part, digits in (("train", images[:4], [5, 0, 4, 1]), ("t10k", images[4:], [7, 2])):
        put(f"mnist/{name}-images-idx3-ubyte.gz", idx(part))
        put(f"mnist/{name}-labels-idx1-ubyte.gz", idx(np.array(digits)))
    data = load("mnist")
    assert (data.train.labels, data.test.labels) == (["5", "0", "4", "1"], ["7", "2"])
    assert np.array_equal([*data.train.inputs, *data.test.inputs], images)

    put("mnist/t10k-images-idx3-ubyte.gz", idx(images[4:])[:-20])
    with pytest.raises(EverlearnError, match="mnist: a file is damaged"):
        load("mnist")


def test_omniglot_as_published_becomes_small_white_ink(put):
    drawing = Image.new("1", (105, 105), 1)
    drawing.paste(0, (0, 0, 30, 105))
    drawing.save(png := io.BytesIO(), "PNG")
    for name, alphabet in (("background", "Greek"), ("evaluation", "Tibetan")):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.mkdir(f"images_{name}")
            archive.writestr(f"images_{name}/{alphabet}/character01/0394_01.png", png.getvalue())
        put(f"omniglot/images_{name}.zip", file.getvalue())
    data = load("omniglot")
    assert (data.train.labels, data.test.labels) == (["Greek/character01"], ["Tibetan/character01"])
    assert data.train.inputs[0].tolist() == [[255] * 8 + [0] * 20] * 28


def test_cifar10_as_published_has_its_colour_planes_interleaved(put):
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    files = {"batches.meta.txt": b"airplane\nautomobile\nbird\n\n"}
    for number, (name, image) in enumerate(zip(names, PIXELS, strict=True)):
        files[name] = bytes([number % 3]) + planes(image)
    put("cifar10/cifar-10-binary.tar.gz", tar("cifar-10-batches-bin", files))
    data = load("cifar10")
    assert np.array_equal([*data.train.inputs, *data.test.inputs], PIXELS)
    assert [*data.train.labels, *data.test.labels] == ["airplane", "automobile", "bird"] * 2


def test_cifar100_as_published_has_its_fine_labels(put):
    records = [bytes([0, number % 3]) + planes(image) for number, image in enumerate(PIXELS)]
    files = {"train.bin": b"".join(records[:4]), "test.bin": b"".join(records[4:])}
    files |= {"coarse_label_names.txt": b"all\n", "fine_label_names.txt": b"apple\nbee\ncan\n"}
    put("cifar100/cifar-100-binary.tar.gz", tar("cifar-100-binary", files))
    data = load("cifar100")
    assert np.array_equal([*data.train.inputs, *data.test.inputs], PIXELS)
    assert (data.train.labels, data.test.labels) == (
        ["apple", "bee", "can", "apple"],
        ["bee", "can"],
    )


def test_svhn_as_published_has_its_images_last_and_ten_for_zero(put):
    put("svhn/train_32x32.mat", mat(PIXELS[:4], [1, 10, 9, 2], do_compression=True))
    put("svhn/test_32x32.mat", mat(PIXELS[4:], [10.0, 5.0]))
    data = load("svhn")
    assert np.array_equal([*data.train.inputs, *data.test.inputs], PIXELS)
    assert (data.train.labels, data.test.labels) == (["1", "0", "9", "2"], ["0", "5"])


def test_a_cut_or_foreign_svhn_file_is_refused(put):
    sound = mat(PIXELS, range(6), do_compression=True)
    put("svhn/test_32x32.mat", sound)
    cut = [sound[:length] for length in (0, 60, 128, 140, 5000, len(sound) - 9)]
    others = [b"<html>Not found</html>" * 20, mat(PIXELS, [1]), mat(PIXELS, [11] * 6)]
    for content in [*cut, *others, mat(PIXELS / 255, range(6))]:
        put("svhn/train_32x32.mat", content)
        with pytest.raises(EverlearnError, match="damaged, or in another format"):
            load("svhn")


def test_each_file_of_arrays_names_its_own_classes(put):
    put("pets/train.npz", npz(images=PIXELS[:2], labels=[1, 0], classes=["cat", "dog"]))
    put("pets/test.npz", npz(images=PIXELS[2:3], labels=[0], classes=["dog"]))
    data = load("pets")
    assert (data.input, data.train.labels, data.test.labels) == ("image", ["dog", "cat"], ["dog"])
    assert np.array_equal(data.train.inputs, PIXELS[:2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": PIXELS[:2] / 255}, "must be uint8"),
        ({"labels": [0, 2]}, "position in classes"),
        ({"labels": [0]}, "position in classes"),
        ({"classes": np.array(["cat", "dog"], object)}, "allow_pickle"),
    ],
)
def test_unsound_arrays_are_refused(put, change, message):
    arrays = {"images": PIXELS[:2], "labels": [1, 0], "classes": ["cat", "dog"]}
    put("pets/train.npz", npz(**arrays | change))
    with pytest.raises(EverlearnError, match=message):
        load("pets")


def test_joined_sets_remember_where_each_example_came_from(write_set):
    write_set("one", rows("a", "b"), rows("a"))
    write_set("two", rows("b", "c", "c"), rows("c"))
    data = load("two+data/one")
    assert (data.name, data.test.labels) == ("two+one", ["c", "a"])
    assert (data.train.labels, data.train.origins) == (list("bccab"), [0, 0, 0, 1, 1])


def test_text_is_not_joined_with_vectors(write_set, blobs):
    write_set("one", rows("a", "b"), rows("a"))
    with pytest.raises(EverlearnError, match=r"one \(text\), blobs \(vector\)"):
        load("one+blobs")


def test_a_bad_row_is_an_error_that_names_its_line(write_set):
    write_set("one", [*rows("a"), {"text": "no label", "label": None}], rows("a"))
    with pytest.raises(EverlearnError, match=r"train\.jsonl, line 2: It is not a labelled"):
        load("one")


def test_an_unknown_name_lists_the_known_ones(blobs):
    with pytest.raises(EverlearnError, match="banking77, blobs, cifar10"):
        load("blob")


def test_an_unknown_column_gets_a_remedy_that_needs_no_flag(write_set):
    write_set("one", [{"text": "hi", "kind": "greeting"}], rows("a"))
    with pytest.raises(EverlearnError, match="rename the column"):
        load("one")
