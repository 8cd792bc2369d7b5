import contextlib
import csv
import gzip
import io
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from everlearn.daemon import demo
from everlearn.daemon.files import FileError, read_rows

CSV = b"text,label\nhi,x\n"
quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.mark.parametrize("content", [CSV, b'{"text": "hi", "label": "x"}'])
def test_gzip_is_recognized_by_content(messages, content):
    assert messages(gzip.compress(content)) == [{"text": "hi", "label": "x"}]


def test_csv_is_recognized_under_another_extension(messages):
    assert messages(CSV, "data.xlsx") == messages(CSV, "data.json") == messages(CSV)


def test_a_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV)))
    assert [row.fields for row in read_rows(Path("-"))] == [{"text": "hi", "label": "x"}]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileError, match=rf"{tmp_path.name}.*Give the path"):
        next(read_rows(tmp_path / "missing.csv"))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "no rows"),
        (b"text,label\n\n", "no rows"),
        (gzip.compress(CSV, mtime=0)[:-9], "cut short"),
        (CSV.decode().encode("utf-16")[:-1], "text is damaged"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", r"\.xls"),
        (b"PK\x03\x04junk", "not a readable xlsx"),
        (b"PAR1junk", "not a readable Parquet"),
        (b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0", "not a text file"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(rows, content, complaint):
    with pytest.raises(FileError, match=rf"data\.csv: .*{complaint}"):
        rows(content)


@pytest.mark.parametrize(("head", "line"), [("text\n", "{}\n"), ("", '{{"text": "{}"}}\n')])
def test_progress_follows_a_streamed_file(rows, head, line):
    progress = [row.progress for row in rows(head + line.format("a" * 500) * 1000)]
    assert progress == sorted(progress)
    assert progress[0] < 0.1
    assert progress[-1] == 1.0


def test_importing_loads_no_heavy_library():
    heavy = "{'torch', 'openpyxl', 'pyarrow'}"
    code = f"import sys, everlearn.daemon.files; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_demo_tickets_have_eight_labels_of_forty():
    found = read_rows(Path(demo.__file__).with_name("tickets.csv"), need_label=True)
    assert list(Counter(row.fields["label"] for row in found).values()) == [40] * 8


texts = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from('",; \r\n'))
examples = st.fixed_dictionaries(
    {"text": texts.filter(str.strip), "label": st.sampled_from(["NA", "007", "1.0", "a, b"])}
)


@quick
@given(
    st.lists(examples, min_size=1, max_size=5),
    st.sampled_from([",", ";", "\t", "json", "jsonl"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_is_written_is_read_back(messages, written, form, encoding):
    text = io.StringIO()
    if form == "json":
        json.dump(written, text, ensure_ascii=False, indent=1)
    elif form == "jsonl":
        text.writelines(json.dumps(message, ensure_ascii=False) + "\n" for message in written)
    else:
        writer = csv.DictWriter(text, ["text", "label"], delimiter=form)
        writer.writeheader()
        writer.writerows(written)
    assert messages(text.getvalue().encode(encoding)) == written


PIECES = [CSV, b"PAR1", b"PK\x03\x04", b"\x1f\x8b", b"\xff\xfe", b"sep=", b"vector", b'{"text":']
pieces = st.sampled_from(PIECES + [bytes([byte]) for byte in b'",;\t\r\n []{}1\0\xe9'])


@quick
@given(st.lists(pieces | st.binary(max_size=8), max_size=20), st.sampled_from(["a.csv", "a.json"]))
def test_any_bytes_give_rows_or_a_file_error(rows, parts, name):
    with contextlib.suppress(FileError):
        for row in rows(b"".join(parts), name):
            assert 0 <= row.progress <= 1
            assert not (row.error and row.fields)
