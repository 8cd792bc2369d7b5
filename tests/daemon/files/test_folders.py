import base64
import io
import os

import pytest
from PIL import Image

from everlearn.daemon.files import Columns, FileError, read_rows


def image(kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(file, kind)
    return file.getvalue()


@pytest.fixture
def folder(tmp_path):
    def make(*names, content=None):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(image() if content is None else content)
        return tmp_path

    return make


def named(rows):
    return [(row.fields.get("id"), row.fields.get("label")) for row in rows]


def test_the_first_subfolder_is_the_label_and_the_path_is_the_id(folder):
    rows = list(read_rows(folder("dog/2024/b.JPG", "dog/a", "cafe\u0301/c.png", "loose.png")))
    assert named(rows) == [
        ("café/c.png", "café"),
        ("dog/2024/b.JPG", "dog"),
        ("dog/a", "dog"),
        ("loose.png", None),
    ]
    assert base64.b64decode(rows[0].fields["image"]) == image()
    assert [row.progress for row in rows] == [0.25, 0.5, 0.75, 1]


def test_what_file_managers_leave_behind_is_skipped(folder):
    litter = ".DS_Store", "a/._x.png", "a/Thumbs.db", "a/Desktop.ini", "__MACOSX/a/x", ".git/y"
    assert named(read_rows(folder("a/x.png", *litter))) == [("a/x.png", "a")]


def test_a_file_that_is_no_image_spoils_only_its_row(folder):
    folder("a/moving.png", content=image("GIF"))
    root = folder("a/z.png")
    (root / "a" / "gone.png").symlink_to("nowhere")
    os.mkfifo(root / "a" / "pipe")
    assert [(row.place, row.error) for row in read_rows(root)] == [
        ("a/gone.png", "it cannot be read (No such file or directory)."),
        ("a/moving.png", "it is not a PNG, JPEG or WebP image."),
        ("a/pipe", "it cannot be read (it is not a regular file)."),
        ("a/z.png", None),
    ]


def test_links_are_followed_but_not_in_circles(folder):
    root = folder("set/a/x.png", "elsewhere/y.png") / "set"
    (root / "b").symlink_to("../elsewhere")
    (root / "a" / "up").symlink_to("..")
    assert named(read_rows(root)) == [("a/x.png", "a"), ("b/y.png", "b")]


def test_labels_and_ids_can_be_left_out(folder):
    root = folder("train/cat/x.png")
    assert named(read_rows(root, ignore_label=True)) == [("train/cat/x.png", None)]
    assert named(read_rows(root, Columns(label="", id=""))) == [(None, None)]


def test_a_sample_is_drawn_from_the_whole_folder(folder):
    root = folder(*(f"{label}/{number}.png" for label in "ab" for number in range(10)))
    found = named(read_rows(root, sample=8))
    assert (len(set(found)), {label for _, label in found}) == (8, {"a", "b"})


@pytest.mark.parametrize(
    ("names", "options", "cause"),
    [
        ([".DS_Store"], {}, "has no files"),
        (["x.png"], {"need_label": True}, "labels are needed"),
        (["train/cat/x.png", "Test/cat/y.png"], {}, "'Test', 'train', which look like"),
        (["a/x.png"], {"columns": Columns(label="kind")}, "--label-column"),
    ],
)
def test_an_unclear_folder_is_refused(folder, names, options, cause):
    with pytest.raises(FileError, match=cause):
        list(read_rows(folder(*names), **options))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_a_single_image_is_one_row(messages, kind):
    expected = {"id": "cat.bin", "image": base64.b64encode(image(kind)).decode()}
    assert messages(image(kind), "cat.bin") == [expected]
