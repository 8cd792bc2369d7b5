"""The history keeps, for a while, the values that lost to a later stamp or were reverted."""

import sqlite3
from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..keys import Key
from .events import Input
from .records import NEVER, Record
from .rules import Rules
from .stamps import Stamp, make_stamp

Part = Literal["input", "label", "subject"]

_VERSIONS = "SELECT part, stamp, value, answer, flag, digest FROM history"
_EARLIEST_WINS = bytes(range(255, -1, -1))  # a table that turns the order of stamps round


class Version(NamedTuple):
    """A version is one value that a part of an example was given."""

    part: Part
    stamp: Stamp
    value: str | None = None  # the label as it was sent, or the subject
    answer: str | None = None
    flag: bool = False  # a label was confirmed; an input or a subject came from a request
    digest: bytes | None = None

    @property
    def rank(self) -> tuple[bool, bytes]:
        """The latest wins. What a request brought loses to any example, and to an earlier one."""
        if self.flag and self.part != "label":
            return False, self.stamp.translate(_EARLIEST_WINS)
        return True, self.stamp


def current_versions(record: Record) -> dict[Part, Version]:
    r = record
    versions = (
        Version("input", r.input_stamp, flag=r.remembered, digest=r.digest),
        Version("label", r.label_stamp, r.sent_label, r.answer, r.confirmed),
        Version("subject", r.subject_stamp, r.subject),
    )
    return {each.part: each for each in versions if each.stamp != NEVER}


def winners(versions: Iterable[Version], rules: Rules) -> dict[Part, Version]:
    """Choose each part's version among those that no revert voids."""
    valid = (each for each in versions if not rules.voids(each.stamp))
    return {each.part: each for each in sorted(valid, key=lambda each: each.rank)}


class History:
    """This reads and writes the history's rows. `since` is the earliest time that it covers."""

    def __init__(self, db: sqlite3.Connection, since: int) -> None:
        self._db = db
        self.since = since
        self._has_rows = bool(db.execute("SELECT 1 FROM history LIMIT 1").fetchone())

    def keep(self, example_id: str, version: Version, at: int, given: Input | None = None) -> None:
        """Keep a version. An input's key is kept only if it has no payload to be made from."""
        content: tuple[object, ...] = (None,) * 4
        if given:
            key = given.key if given.key and not given.payload else (None, None)
            content = given.payload, given.features, key[0], key[1]
        self._has_rows = True
        self._db.execute(
            "INSERT OR IGNORE INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [example_id, *version, at, *content],
        )

    def of(self, example_id: str) -> list[Version]:
        query = f"{_VERSIONS} WHERE id = ?"
        rows = self._db.execute(query, [example_id]) if self._has_rows else ()
        return [Version(*row) for row in rows]

    def input_of(self, example_id: str, version: Version) -> Input:
        """Give a kept input. It has no value, which is made from its payload when it is encoded."""
        query = (
            "SELECT payload, features, unit, norm FROM history WHERE (id, stamp, part) = (?, ?, ?)"
        )
        row = self._db.execute(query, [example_id, version.stamp, "input"]).fetchone()
        payload, features, unit, norm = row
        key = None if unit is None else Key(unit, norm)
        return Input("", None, payload, version.digest or b"", 1, key=key, features=features)

    def remove(self, example_id: str, version: Version) -> None:
        query = "DELETE FROM history WHERE (id, stamp, part) = (?, ?, ?)"
        self._db.execute(query, [example_id, version.stamp, version.part])

    def erase(self, example_id: str, until: int) -> bool:
        """Delete an id's versions up to a time, and say whether it had any."""
        query = "DELETE FROM history WHERE id = ? AND stamp < ?"
        values = [example_id, make_stamp(until + 1)]
        return self._has_rows and bool(self._db.execute(query, values).rowcount)

    def ids_of_subject(self, subject: str, until: int, count: int) -> list[str]:
        query = "SELECT id FROM history WHERE part = 'subject' AND value = ? AND stamp < ? LIMIT ?"
        return [row[0] for row in self._db.execute(query, [subject, make_stamp(until + 1), count])]

    def last_of_subject(self, subject: str) -> Stamp:
        query = "SELECT max(stamp) FROM history WHERE part = 'subject' AND value = ?"
        return Stamp(self._db.execute(query, [subject]).fetchone()[0] or NEVER)

    def next_rows(self, after: int, count: int) -> list[tuple[int, str, Stamp]]:
        """Give the number, id and stamp of the rows after a number."""
        query = "SELECT number, id, stamp FROM history WHERE number > ? ORDER BY number LIMIT ?"
        return self._db.execute(query, [after, count]).fetchall()

    def next_ids(self, after: str, count: int) -> list[str]:
        query = "SELECT DISTINCT id FROM history WHERE id > ? ORDER BY id LIMIT ?"
        return [row[0] for row in self._db.execute(query, [after, count])]

    def has_expired(self, before: int) -> bool:
        query = "SELECT kept_at < ? FROM history ORDER BY number LIMIT 1"
        return self._has_rows and self._db.execute(query, [before]).fetchone() == (1,)

    def expire(self, before: int, count: int) -> int:
        """Drop some of the versions that were kept before a time, and count them."""
        if not self.has_expired(before):
            return 0
        self.since = max(self.since, before)
        self._db.execute("REPLACE INTO meta VALUES ('history_since', ?)", [self.since])
        oldest = "SELECT number FROM history ORDER BY number LIMIT ?"
        query = f"DELETE FROM history WHERE kept_at < ? AND number IN ({oldest})"
        return self._db.execute(query, [before, count]).rowcount
