import pytest

from everlearn.daemon.files import FileError

LINES = "__label__refund My money, please\r\n\nno label\n__label__a __label__b both\n"


def test_each_line_is_a_text_with_its_labels(messages):
    assert messages(LINES, "train.txt") == [
        {"text": "My money, please", "label": "refund"},
        {"text": "no label"},
        {"text": "both", "label": ["a", "b"]},
    ]
    assert messages(LINES, "train.txt", ignore_label=True)[0] == {"text": "My money, please"}


def test_what_cannot_be_read_gets_a_remedy_that_fits(rows):
    with pytest.raises(FileError, match="Leave out --text-column"):
        rows(LINES, text="body")
    with pytest.raises(FileError, match=r"YAML is not read\. Export"):
        rows('version: "3.1"\nnlu:\n- intent: greet\n', "nlu.yml")
