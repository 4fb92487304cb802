"""Looking into a journal behind the product's back, in either store."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg


def sql(journal, statement):
    if isinstance(journal, Path):
        with closing(sqlite3.connect(journal)) as db, db:
            return db.execute(statement).fetchall()
    with psycopg.connect(journal, autocommit=True, options="-c search_path=checkrein") as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else []


def everything_in(journal):
    if isinstance(journal, Path):
        return journal.read_bytes()
    rows = [row for table in ("runs", "events", "blobs") for row in sql(journal, f"SELECT * FROM {table}")]
    return b"".join(value if isinstance(value, bytes) else str(value).encode() for row in rows for value in row)
