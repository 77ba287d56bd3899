"""What a long run has done so far, so that running it again goes on from there."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tileloom.core.outputs.locks import locked
from tileloom.core.outputs.ownership import is_device
from tileloom.wire.errors import InvalidSettings, TileloomError

_COMMIT_SECONDS = 1


def file_key(paths: Iterable[object]) -> bytes:
    """Changes when any of the files does."""
    found = [(str(path.absolute()), path.stat()) for path in paths if isinstance(path, Path) and path.exists()]
    return ascii([(name, status.st_size, status.st_mtime_ns) for name, status in found]).encode()


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._committed = database, time.monotonic()
        self.resumed = 0
        """How many results an earlier run left."""

    @classmethod
    def in_memory(cls) -> "Journal":
        journal = cls(sqlite3.connect(":memory:"))
        journal.start(None)
        return journal

    def close(self) -> None:
        self._database.close()

    def get(self, key: bytes) -> bytes | None:
        row = self._database.execute("SELECT result FROM done WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: bytes, result: bytes) -> None:
        self._database.execute("INSERT OR REPLACE INTO done VALUES (?, ?)", (key, result))
        if time.monotonic() - self._committed > _COMMIT_SECONDS:
            self._database.commit()
            self._committed = time.monotonic()

    def count(self) -> int:
        return int(self._database.execute("SELECT count(*) - 1 FROM done").fetchone()[0])

    def start(self, settings: object) -> None:
        """Forget the results of any other settings."""
        self._database.execute("CREATE TABLE IF NOT EXISTS done (key BLOB PRIMARY KEY, result BLOB)")
        signature = ascii(settings).encode()
        if self.get(b"settings") == signature:
            self.resumed = self.count()
        else:
            self._database.execute("DELETE FROM done")
            self.put(b"settings", signature)


@contextmanager
def open_journal(output: Path, settings: object, what: Path | None = None) -> Iterator[Journal | None]:
    """A journal beside the output, which is removed once the block has finished.

    It also keeps a second command from writing the same output, which errors call `what`.
    """
    if is_device(output) and not output.is_dir():
        yield None
        return
    path = output.with_name(f".{output.name}.resume")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()  # Its errors name the path, and SQLite's do not.
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(path, wait=False))
        except BlockingIOError:
            raise InvalidSettings(
                f"another tileloom command is writing to {what or output}; wait for it, or choose another --out"
            ) from None
        resumable = False
        try:
            with closing(sqlite3.connect(path)) as database:
                journal = Journal(database)
                journal.start(settings)
                try:
                    yield journal
                except BaseException:
                    with suppress(sqlite3.Error):
                        database.commit()
                        resumable = journal.count() > 0
                    raise
        except sqlite3.Error as error:
            raise TileloomError(f"cannot keep the run's progress in {path}: {error}") from None
        finally:
            if not resumable:
                path.unlink(missing_ok=True)
