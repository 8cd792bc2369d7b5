import io

import pyarrow
import pyarrow.parquet


def parquet(**columns):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), data, row_group_size=1000)
    return data.getvalue()


def test_numbers_become_text_and_gaps_absent_fields(messages):
    content = parquet(id=[1, 2, 3], Text=["a", "b", "c"], label=[1.0, float("nan"), None])
    assert messages(content) == [
        {"id": "1", "text": "a", "label": "1"},
        {"id": "2", "text": "b"},
        {"id": "3", "text": "c"},
    ]


def test_vectors_stay_lists_and_images_become_base64(messages):
    assert messages(parquet(e=[[0.5, 1.0]]), vector="e") == [{"vector": [0.5, 1.0]}]
    assert messages(parquet(image=[{"bytes": b"abc", "path": "a.png"}])) == [{"image": "YWJj"}]


def test_rows_are_counted_across_batches(rows):
    found = rows(parquet(text=[str(n) for n in range(1, 2501)]))
    assert [row.line for row in found] == [int(row.fields["text"]) for row in found]
    assert (found[1249].progress, found[-1].progress) == (0.5, 1.0)


def test_a_hugging_face_label_column_gives_its_names(messages):
    about = '{"info": {"features": {"label": {"names": ["bad", "good"], "_type": "ClassLabel"}}}}'
    table = pyarrow.table(
        {"text": list("abc"), "label": [1, 0, -1]}, metadata={"huggingface": about}
    )
    pyarrow.parquet.write_table(table, data := io.BytesIO())
    assert [each.get("label") for each in messages(data.getvalue())] == ["good", "bad", None]
