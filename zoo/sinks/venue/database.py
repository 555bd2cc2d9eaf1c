"""The history's SQLite file. Times are Unix seconds. A time that was not counted has no row."""

import sqlite3
from pathlib import Path

from crowdzoo.errors import CrowdzooError

SCHEMA_VERSION = 1
_APPLICATION = int.from_bytes(b"czoo")
_SCHEMA = f"""
BEGIN;
CREATE TABLE places (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, source TEXT NOT NULL, zone TEXT NOT NULL,
    UNIQUE (kind, source, zone)
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, began REAL NOT NULL, ended REAL NOT NULL, interval INTEGER NOT NULL
);
CREATE TABLE limits (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, place INTEGER NOT NULL,
    "limit" INTEGER, warning INTEGER, density_limit REAL, PRIMARY KEY (run, place)
) WITHOUT ROWID;
CREATE TABLE counts (
    place INTEGER, start INTEGER, seconds REAL NOT NULL, mean REAL NOT NULL, maximum REAL NOT NULL,
    seconds_over REAL NOT NULL, PRIMARY KEY (place, start)
) WITHOUT ROWID;
CREATE TABLE crossings (
    place INTEGER, start INTEGER, entered INTEGER NOT NULL, exited INTEGER NOT NULL,
    PRIMARY KEY (place, start)
) WITHOUT ROWID;
CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, time REAL NOT NULL, json TEXT);
CREATE TABLE incidents (
    id TEXT PRIMARY KEY, event TEXT NOT NULL, source TEXT NOT NULL, zone TEXT, text TEXT NOT NULL,
    began REAL NOT NULL, ended REAL, peak REAL, acknowledged REAL, acknowledged_by TEXT
);
CREATE TABLE pictures (incident TEXT PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, jpeg BLOB NOT NULL);
CREATE TABLE deliveries (receiver TEXT PRIMARY KEY, last_event INTEGER NOT NULL);
CREATE TABLE views (camera TEXT PRIMARY KEY, sketch BLOB, sharpness REAL, aspect REAL, people INTEGER);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


def open_database(file: Path | None, *, writing: bool) -> sqlite3.Connection:
    """With no file, it is kept in memory. A file that is not a history is left as it is."""
    address = f"{file.resolve().as_uri()}?mode={'rwc' if writing else 'ro'}" if file else ":memory:"
    database = None
    try:
        database = sqlite3.connect(address, timeout=1 if writing else 10, uri=True, check_same_thread=False)
        application, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != _APPLICATION and (tables or not writing):
            raise sqlite3.DatabaseError("it is not a crowdzoo history")
        if version > SCHEMA_VERSION:
            raise sqlite3.DatabaseError(
                f"its schema is newer than version {SCHEMA_VERSION}. Upgrade crowdzoo"
            )
        if writing:
            # WAL lets a report read meanwhile. What retention deletes is overwritten.
            database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = 1; PRAGMA secure_delete = 1"
            )
            if not tables:
                database.executescript(_SCHEMA)
    except sqlite3.Error as error:
        if database:
            database.close()
        raise CrowdzooError(f"Cannot use the history {file}: {error}") from error
    return database
