"""What a long run has done so far, so that running it again goes on from there."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tileloom.client.cli.terminal import say

_COMMIT_SECONDS = 1


def file_key(*paths: object) -> bytes:
    """Changes when any of the files does."""
    found = [(str(path.absolute()), path.stat()) for path in paths if isinstance(path, Path) and path.exists()]
    return ascii([(name, status.st_size, status.st_mtime_ns) for name, status in found]).encode()


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._committed = database, time.monotonic()

    def get(self, key: bytes) -> bytes | None:
        row = self._database.execute("SELECT result FROM done WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: bytes, result: bytes) -> None:
        self._database.execute("INSERT OR REPLACE INTO done VALUES (?, ?)", (key, result))
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self._database.commit()
            self._committed = time.monotonic()


@contextmanager
def open_journal(output: Path | None, settings: object) -> Iterator[Journal | None]:
    """A journal beside the output, which is removed once the block has finished. Other settings start afresh."""
    if output is None or (output.exists() and not output.is_file()):
        yield None
        return
    path = output.with_name(f".{output.name}.resume")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()  # Its errors name the path, and SQLite's do not.
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS done (key BLOB PRIMARY KEY, result BLOB)")
        journal, signature = Journal(database), ascii(settings).encode()
        if journal.get(b"settings") == signature:
            say(f"Resuming after {database.execute('SELECT count(*) - 1 FROM done').fetchone()[0]:,} images")
        else:
            database.execute("DELETE FROM done")
            journal.put(b"settings", signature)
        try:
            yield journal
        except BaseException:
            database.commit()
            if not database.execute("SELECT count(*) > 1 FROM done").fetchone()[0]:
                path.unlink()
            raise
    path.unlink()
