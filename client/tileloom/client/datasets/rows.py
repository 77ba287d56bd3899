"""Matching files to the rows of tables, whose paths may be bare names or come from another machine."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from tileloom.client.datasets.files import IMAGES, fold
from tileloom.client.datasets.tables import Row, Table
from tileloom.wire.errors import InvalidInput

V = TypeVar("V", bound=Hashable)
Parts = tuple[str, ...]

_DEPTH = 6


def path_parts(text: str) -> list[str]:
    return [part for part in text.replace("\\", "/").split("/") if part not in ("", ".")]


@dataclass(frozen=True, eq=False)
class _Entry(Generic[V]):
    written: Parts
    value: V
    place: str


class RowIndex(Generic[V]):
    """A file's row is the one whose path ends most like its own."""

    def __init__(self, tables: Sequence[Table], read: Callable[[Table, Row], V]) -> None:
        self._by_ending: dict[Parts, list[_Entry[V]]] = defaultdict(list)
        self._entries: dict[Parts, _Entry[V]] = {}
        for table in tables:
            home = tuple(path_parts(fold(os.path.abspath(table.path.parent))))  # noqa: PTH100
            for row in table.rows:
                written = tuple(path_parts(fold(row.file)))
                if written:
                    entry = _Entry(written, read(table, row), f"{table.path}, line {row.line}")
                    self._add(home + written, entry, row.file)
        self._folders = {entry.written[-2] for entry in self._entries.values() if len(entry.written) > 1}

    def _add(self, full: Parts, entry: _Entry[V], name: str) -> None:
        earlier = self._entries.setdefault(full, entry)
        if earlier.value != entry.value:
            raise InvalidInput(f"{earlier.place} and {entry.place} contradict each other about {name}")
        if earlier is entry:
            for depth in range(1, min(len(full), _DEPTH) + 1):
                self._by_ending[full[-depth:]].append(entry)

    def match(self, names: Sequence[str | Path]) -> tuple[list[V | InvalidInput], int]:
        """Each file's value or why it has none, and how many rows no file took."""
        paths = [tuple(path_parts(fold(os.path.abspath(name)))) for name in names]  # noqa: PTH100
        folders = {path[-2] for path in paths if len(path) > 1}
        found = [self._closest(path, folders) for path in paths]
        claims: dict[_Entry[V], Counter[int]] = defaultdict(Counter)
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
        return values, len(self._entries) - len(claims)

    def _closest(self, path: Parts, folders: set[str]) -> tuple[int, list[_Entry[V]]]:
        stem, dot, extension = path[-1].rpartition(".")
        for name in (path[-1], stem) if dot + extension in IMAGES else (path[-1],):
            for depth in range(min(len(path), _DEPTH), 0, -1):
                entries = self._by_ending.get((*path[-depth:-1], name), [])[:2]
                # "cats/1.jpg" is not the row of dogs/1.jpg, though a row from another machine may differ so.
                if entries and depth == 1 and len(entries[0].written) > 1:
                    elsewhere = entries[0].written[-2] in folders or not self._folders.isdisjoint(path[-2:-1])
                    entries = [] if elsewhere else entries
                if entries:
                    return depth, entries
        return 0, []
