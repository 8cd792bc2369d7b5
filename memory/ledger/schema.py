"""The ledger's tables and indexes."""

from .records import Kind

TABLES = """
CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS offsets (
    topic TEXT, part INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, part)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS rules (
    stamp BLOB PRIMARY KEY, label TEXT NOT NULL, new_label TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS markers (hash BLOB PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, priority INTEGER NOT NULL,
    position INTEGER NOT NULL, digest BLOB, input_stamp BLOB NOT NULL, remembered INTEGER NOT NULL,
    sent_label TEXT, label_stamp BLOB NOT NULL, label TEXT, confirmed INTEGER NOT NULL,
    answer TEXT, subject TEXT, subject_stamp BLOB NOT NULL,
    served TEXT, served_stamp BLOB NOT NULL, kind INTEGER NOT NULL, stamp BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS inputs (
    number INTEGER PRIMARY KEY, unit BLOB NOT NULL, norm REAL NOT NULL, payload BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS bulk_changes (
    field TEXT, value TEXT, stamp BLOB NOT NULL, reached INTEGER NOT NULL, UNIQUE (field, value));
CREATE TABLE IF NOT EXISTS reverts (stamp BLOB, start BLOB, end BLOB, UNIQUE (stamp, start, end));
CREATE TABLE IF NOT EXISTS history (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, part TEXT NOT NULL,
    stamp BLOB NOT NULL, value TEXT, answer TEXT, flag INTEGER NOT NULL, digest BLOB,
    kept_at INTEGER NOT NULL, payload BLOB, features BLOB, unit BLOB, norm REAL,
    UNIQUE (id, stamp, part));
CREATE INDEX IF NOT EXISTS history_by_subject ON history (value) WHERE part = 'subject';
CREATE INDEX IF NOT EXISTS by_subject ON examples (subject) WHERE subject IS NOT NULL;
"""

KEY_STORE = """
CREATE TABLE IF NOT EXISTS {} (
    number INTEGER PRIMARY KEY, unit BLOB NOT NULL, norm REAL NOT NULL, views BLOB NOT NULL)
"""

# The columns that format 2 adds to `inputs`. SQLite adds a column without touching a row.
ADDED_COLUMNS = ("views", "features")

# Each of these slows every write, so it is made when a query first needs it.
INDEXES = {
    "by_stamp": "(kind, stamp)",
    "by_position": "(kind, position)",
    "labeled_by_priority": f"(kind, label, priority) WHERE kind = {Kind.LABELED}",
    "unlabeled_by_priority": f"(kind, label, priority) WHERE kind = {Kind.UNLABELED}",
}
