import pytest

from everlearn.daemon.files import Columns, read_rows


@pytest.fixture
def rows(tmp_path):
    """Write a file and read its rows; other keywords choose columns."""

    def read(
        content, name="data.csv", *, need_label=False, ignore_label=False, encoding=None, **columns
    ):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"need_label": need_label, "ignore_label": ignore_label, "encoding": encoding}
        return list(read_rows(path, Columns(**columns), **options))

    return read


@pytest.fixture
def messages(rows):
    """Like `rows`, for a file that must have no row errors."""

    def read(*args, **kwargs):
        found = rows(*args, **kwargs)
        assert [row.error for row in found if row.error] == []
        return [row.fields for row in found]

    return read
