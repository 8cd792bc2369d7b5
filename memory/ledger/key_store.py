"""A key store holds one encoder's keys for the ledger's examples."""

import sqlite3
from collections.abc import Iterable, Mapping

import orjson

from ..keys import Key
from .schema import KEY_STORE

_AMONG = "number IN (SELECT value FROM json_each(?))"


class KeyStore:
    """Store 0 is three columns of the table `inputs`. Each later one is a table of its own.

    A store may lack keys, but never has a wrong one: a change of input removes it from all stores.
    """

    def __init__(self, db: sqlite3.Connection, number: int) -> None:
        self._db = db
        self.number = number
        self.table = f"keys_{number}" if number else "inputs"

    @classmethod
    def tables_in(cls, db: sqlite3.Connection) -> dict[int, "KeyStore"]:
        """Find the stores that are tables of their own."""
        rows = db.execute("SELECT substr(name, 6) FROM sqlite_master WHERE name GLOB 'keys_*'")
        return {int(number): cls(db, int(number)) for (number,) in rows}

    def create(self) -> None:
        self._db.execute(KEY_STORE.format(self.table))

    def get(self, numbers: Iterable[int]) -> dict[int, Key]:
        query = f"SELECT number, unit, norm, views FROM {self.table} WHERE {_AMONG} AND unit != x''"
        return {row[0]: Key(*row[1:]) for row in self._db.execute(query, [_listed(numbers)])}

    def put(self, keys: Mapping[int, Key]) -> None:
        query = "UPDATE inputs SET (unit, norm, views) = (?2, ?3, ?4) WHERE number = ?1"
        if self.number:
            query = f"REPLACE INTO {self.table} VALUES (?, ?, ?, ?)"
        self._db.executemany(query, [(number, *key) for number, key in keys.items()])

    def delete(self, numbers: Iterable[int]) -> None:
        self._db.execute(f"DELETE FROM {self.table} WHERE {_AMONG}", [_listed(numbers)])

    def lacking(self, after: int, count: int) -> tuple[list[int], list[int]]:
        """Give the numbers of the next inputs, and those of them that have no key here."""
        has_key = f"EXISTS (SELECT 1 FROM {self.table} WHERE number = own.number AND unit != x'')"
        query = f"SELECT number, {has_key} FROM inputs AS own WHERE number > ? ORDER BY 1 LIMIT ?"
        rows = self._db.execute(query, [after, count]).fetchall()
        return [number for number, _ in rows], [number for number, found in rows if not found]


def _listed(numbers: Iterable[int]) -> str:
    return orjson.dumps(list(numbers)).decode()
