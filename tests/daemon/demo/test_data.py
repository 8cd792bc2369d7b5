from everlearn.daemon.demo import data
from everlearn.daemon.files import Columns


def test_a_file_as_a_spreadsheet_saves_it_is_split_and_its_bad_rows_are_named(tmp_path, caplog):
    lines = ["Tickets für März", "", " Text ;LABEL"]
    lines += [f"Café {n};{label}" for n, label in enumerate(["NA", "007", "1.0"] * 5)]
    (tmp_path / "a.csv").write_bytes("\r\n".join([*lines, "a;b;c", lines[3]]).encode("cp1252"))
    split = data.load(tmp_path / "a.csv", Columns(), 100, None)
    assert [label for _, label in split.test] == ["NA", "007", "1.0"]
    assert sorted(v.value for v, _ in split.train + split.test) == sorted(
        f"Café {n}" for n in range(15)
    )
    assert caplog.messages[-1].startswith("Line 19 is skipped: the row has 3 cells")


def test_a_file_far_past_the_limit_is_sampled_evenly_without_being_held(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "_HELD_EXAMPLES", 300)
    rows = [f"text {n},{'first' if n < 1500 else 'last'}" for n in range(3000)]
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *rows]))
    _, held, _ = data._read(data.read_rows(tmp_path / "a.csv"), data.Settings(), 100)
    assert 150 <= len(held) <= 300
    assert 0.4 < sum(label == "first" for _, label in held) / len(held) < 0.6
