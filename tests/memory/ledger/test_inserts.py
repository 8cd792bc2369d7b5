import sqlite3
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from everlearn.memory.ledger.inserts import replace_rows
from everlearn.memory.ledger.records import Kind

VALUES = [
    [b"", b"\0a", b"\xff" * 9],
    ["", "x'); --", "é\0"],
    [True, False],
    list(Kind),
    [0.5, -1e300],
]


@given(
    size=st.sampled_from([0, 1, 2, 7, 300]),
    chance=st.randoms(use_true_random=False),
    limit=st.sampled_from([8, 999]),
)
def test_columns_are_written_as_their_rows_would_be(size, chance, limit):
    columns = {"number": range(1, size + 1)}
    for name in "abcd":
        values = chance.sample([*chance.choice(VALUES), None], chance.randint(1, 3))
        turn = chance.randint(1, 5)
        own = [values[row // turn % len(values)] for row in range(size)]
        columns[name] = chance.choice([own, tuple(own), *columns.values()])
    with closing(sqlite3.connect(":memory:")) as db:
        db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, limit)
        db.execute("CREATE TABLE rows (number INTEGER PRIMARY KEY, a, b, c, d)")
        db.executemany("INSERT INTO rows (number, a) VALUES (?, 'old')", zip(range(1, size, 2)))
        replace_rows(db, "rows", columns)
        assert list(db.execute("SELECT * FROM rows")) == list(zip(*columns.values(), strict=True))
