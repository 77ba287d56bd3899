"""Matching files to the rows of tables, whose paths may be bare names or come from another machine."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Self, TypeVar

from tileloom.client.datasets.files import ARRAYS, IMAGES, fold, split_name
from tileloom.client.datasets.tables import Row, Table
from tileloom.wire.errors import InvalidInput

V = TypeVar("V", bound=Hashable)
Parts = tuple[str, ...]

_DEPTH = 6


def path_parts(text: str) -> list[str]:
    return [part for part in text.replace("\\", "/").split("/") if part not in ("", ".")]


def _without_extension(name: str) -> str:
    stem, extension = split_name(name)
    return stem if extension in IMAGES or extension in ARRAYS else name


@dataclass(frozen=True, eq=False)
class Entry(Generic[V]):
    """What a table says about one file."""

    name: str
    value: V
    table: Path
    place: str
    """Where it says so, for errors."""

    @property
    def written(self) -> Parts:
        return tuple(path_parts(fold(self.name)))


class RowIndex(Generic[V]):
    """A file's row is the one whose path ends most like its own."""

    def __init__(self, entries: Iterable[Entry[V]], any_extension: bool = False) -> None:
        """With `any_extension`, the row of an image also serves its mask."""
        self._by_ending: dict[Parts, list[Entry[V]]] = defaultdict(list)
        self._entries: dict[Parts, Entry[V]] = {}
        self._folders: set[str] = set()
        homes: dict[Path, Parts] = {}
        for entry in entries:
            if written := entry.written:
                if entry.table not in homes:
                    homes[entry.table] = tuple(path_parts(fold(os.path.abspath(entry.table.parent))))  # noqa: PTH100
                name = _without_extension(written[-1]) if any_extension else written[-1]
                self._add((*homes[entry.table], *written[:-1], name), entry)
                self._folders.update(written[-2:-1])

    @classmethod
    def of_tables(cls, tables: Sequence[Table], read: Callable[[Table, Row], V], any_extension: bool = False) -> Self:
        rows = ((table, row) for table in tables for row in table.rows if row.file)
        return cls((Entry(r.file, read(t, r), t.path, f"{t.path}, line {r.line}") for t, r in rows), any_extension)

    def _add(self, full: Parts, entry: Entry[V]) -> None:
        earlier = self._entries.setdefault(full, entry)
        if earlier.value != entry.value:
            raise InvalidInput(f"{earlier.place} and {entry.place} contradict each other about {entry.name}")
        if earlier is entry:
            for depth in range(1, min(len(full), _DEPTH) + 1):
                self._by_ending[full[-depth:]].append(entry)

    def match(self, names: Sequence[str | Path]) -> tuple[list[V | InvalidInput], list[Entry[V]]]:
        """Each file's value or why it has none, and the rows that are about no file."""
        paths = [tuple(path_parts(fold(os.path.abspath(name)))) for name in names]  # noqa: PTH100
        folders = {path[-2] for path in paths if len(path) > 1}
        found = [self._closest(path, folders) for path in paths]
        claims: dict[Entry[V], Counter[int]] = defaultdict(Counter)
        for depth, entries in found:
            if len(entries) == 1:
                claims[entries[0]][depth] += 1
        values: list[V | InvalidInput] = []
        for depth, entries in found:
            if len(entries) > 1:
                values.append(InvalidInput(f"its row could be {entries[0].place} or {entries[1].place}"))
            elif not entries or depth < max(claims[entries[0]]):
                values.append(InvalidInput("the table has no row for it"))
            elif claims[entries[0]][depth] > 1:
                values.append(InvalidInput(f"{entries[0].place} could mean several files; add their folders"))
            else:
                values.append(entries[0].value)
        used = {entry for _, entries in found for entry in entries}
        return values, [entry for entry in self._entries.values() if entry not in used]

    def _closest(self, path: Parts, folders: set[str]) -> tuple[int, list[Entry[V]]]:
        for name in dict.fromkeys((path[-1], _without_extension(path[-1]))):
            for depth in range(min(len(path), _DEPTH), 0, -1):
                entries = self._by_ending.get((*path[-depth:-1], name), [])[:2]
                # "cats/1.jpg" is not the row of dogs/1.jpg, though a row from another machine may differ so.
                if entries and depth == 1 and len(written := entries[0].written) > 1:
                    elsewhere = written[-2] in folders or not self._folders.isdisjoint(path[-2:-1])
                    entries = [] if elsewhere else entries
                if entries:
                    return depth, entries
        return 0, []
