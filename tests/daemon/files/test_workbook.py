import datetime
import io

import openpyxl
import pytest

from everlearn.daemon.files import FileError

HEADER = ["text", "label"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


def test_cells_are_read_as_the_sheet_shows_them(messages):
    labels = [1, 2.0, 1.5, "007", 7, True, datetime.date(2024, 3, 1)]
    book = workbook(Data=[HEADER, *(["a_x000D_\nb", label] for label in labels)])
    book["Data"]["B6"].number_format = "000"
    found = messages(saved(book))
    assert [m["label"] for m in found] == ["1", "2", "1.5", "007", "007", "TRUE", "2024-03-01"]
    assert found[0]["text"] == "a\r\nb"


def test_the_table_is_found_among_titles_and_notes(rows):
    data = [["Tickets"], [], [None, *HEADER], [], [None, "hi", "x"]]
    (row,) = rows(saved(workbook(Notes=[["Read me"]], Data=data)), "data.xlsx")
    assert (row.line, row.fields, row.progress) == (5, {"text": "hi", "label": "x"}, 1.0)


def test_two_tables_are_refused_unless_one_is_hidden(messages):
    book = workbook(Train=[HEADER, ["a", "x"]], Test=[HEADER, ["b", "y"]])
    with pytest.raises(FileError, match="'Train', 'Test'"):
        messages(saved(book))
    book["Train"].sheet_state = "hidden"
    assert messages(saved(book)) == [{"text": "b", "label": "y"}]


def test_a_merged_label_belongs_to_each_of_its_rows(messages):
    book = workbook(Data=[HEADER, ["a", "x"], ["b"], ["c"]])
    book["Data"].merge_cells("B2:B3")
    assert [message.get("label") for message in messages(saved(book))] == ["x", "x", None]


def test_cells_without_a_usable_value_are_row_errors(rows):
    data = [[*HEADER, "n"], ["a", "#N/A"], ["b", "=A1"], ["c", "x", 1, 2], ["d", "x", "#REF!"]]
    error, formula, wide, good = rows(saved(workbook(Data=data)))
    assert "B2 holds the error #N/A" in error.error
    assert "B3 has no saved result" in formula.error
    assert "past the header" in wide.error
    assert good.fields == {"text": "d", "label": "x"}
