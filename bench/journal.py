"""Weighs and checks the database of a journalled workload, outside the timed part."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from .script import Script, result


def size_once_checkpointed(path: str) -> int:
    """Counts pages and changes nothing: a real checkpoint would do some of the next run's work for it."""
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


def checked_size(path: str, query: str, script: Script) -> int:
    """The closed file's size, if it holds both runs. `query` gives rows of a run's id and something saved for it."""
    assert not Path(f"{path}-wal").exists(), "the database was left open, so its file is not all of it"
    runs: defaultdict[str, list[bytes]] = defaultdict(list)
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",), "the database is not in WAL mode"
        for run, saved in db.execute(query):
            runs[run].append(saved)
    assert len(runs) == 2, f"expected the warm-up and the timed run; the database holds {len(runs)} runs"
    texts = [script.prompt, *map(result, range(script.turns)), "".join(script.answer())]
    for rows in runs.values():
        assert len(rows) > 2 * script.turns, f"{len(rows)} rows are fewer than one for each reply and result"
        for text in texts:
            assert any(text.encode() in row for row in rows), f"not saved: {text!r:.60}"
    return Path(path).stat().st_size
