"""The index of format 2, whose editions and calls wait in tables of their own to be adopted."""

import sqlite3


def upgrade_tables(database: sqlite3.Connection) -> None:
    """In the transaction that makes today's tables. Format 1 had no index."""
    if database.execute("PRAGMA user_version").fetchone() == (2,):
        for table in "editions", "calls":
            database.execute(f"ALTER TABLE {table} RENAME TO {table}_2")
