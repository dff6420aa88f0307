"""The tables of a run, as the steps that build them."""

import sqlite3

# Append only: a released step is never edited, so that every older run still opens.
MIGRATIONS = (
    """
    CREATE TABLE meta (key TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE trials (id TEXT PRIMARY KEY, status TEXT NOT NULL, json TEXT NOT NULL);
    CREATE TABLE timelines (id TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE unfinished (id TEXT PRIMARY KEY, json TEXT NOT NULL);
    """,
    # Format 2 types a trial's suite, score, origin and suite facts. No row is rewritten, since `Trial` takes
    # them from the `details` of an older one. The number keeps out a release that would not see them.
    "",
    # Format 3 adds each cell's trace, a log's lost calls, which an older release would take for safe, and the
    # outcome `unknown`, which it would take for damage.
    "",
)
FORMAT_VERSION = len(MIGRATIONS)


def stored_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate(database: sqlite3.Connection) -> None:
    for version in range(stored_version(database), FORMAT_VERSION):
        database.executescript(f"BEGIN; {MIGRATIONS[version]} PRAGMA user_version = {version + 1}; COMMIT;")
