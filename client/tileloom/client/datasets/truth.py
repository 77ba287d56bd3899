"""The true labels of images, from their folders or from tables, and how those meet a model's labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tileloom.client.datasets.files import TABLES, File, Specs, find_files, fold, natural_order
from tileloom.client.datasets.rows import RowIndex
from tileloom.client.datasets.tables import Row, Table, read_table
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing

LABEL_COLUMNS = ("label", "class", "classid", "classname", "category", "truth", "target")
_GROUP_COLUMNS = ("group", "person", "subject", "patient")

Labels = tuple[str, ...]


@dataclass(frozen=True)
class Truth:
    labels: list[Labels | InvalidInput]
    """For each file."""
    units: Labels = ()
    """The table's 0/1 columns, if it has those."""
    from_folders: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> Labels:
        found = {name for labels in self.labels if isinstance(labels, tuple) for name in labels}
        return self.units or tuple(sorted(found, key=natural_order))


def truth_from_folders(files: Sequence[File]) -> Truth:
    """The sub-folders of the data set name the classes."""
    if not any(file.folders for file in files):
        return Truth([(file.path.absolute().parent.name,) for file in files], from_folders=True)
    stray = InvalidInput("it lies beside the class folders, not in one")
    return Truth([file.folders[:1] or stray for file in files], from_folders=True)


def read_tables(specs: Specs) -> list[Table]:
    tables = [read_table(path) for path in find_files(specs, TABLES).paths]
    if not any(table.rows for table in tables):
        raise InvalidInput(f"{tables[0].path} has a header, but no rows")
    return tables


def _unit_columns(table: Table, wanted: Collection[str]) -> dict[str, int]:
    """The 0/1 columns by name: the wanted ones if the table has them all, else all that it has."""
    columns = {name: index for index, name in enumerate(table.columns)}
    if len(columns) < len(table.columns) or "" in columns:
        raise InvalidInput(f"{table.path} has several columns, so each needs a heading of its own")
    chosen = {name: index for name, index in columns.items() if fold(name) in set(map(fold, wanted))}
    return chosen if wanted and len(chosen) == len(wanted) else columns


def truth_from_tables(specs: Specs, names: Sequence[str | Path], wanted: Sequence[str] = ()) -> Truth:
    """From a label column, or from one 0/1 column for each label. `wanted` are the model's labels, if known."""
    tables = read_tables(specs)
    label_column = {table.path: table.find_column(LABEL_COLUMNS) for table in tables}
    # A multi-label model with one unit has one 0/1 column.
    units = {t.path: _unit_columns(t, wanted) for t in tables if label_column[t.path] is None or len(wanted) == 1}

    def read(table: Table, row: Row) -> Labels | None:
        column = label_column[table.path]
        if column is not None and table.path not in units:
            return (row.cells[column],) if row.cells[column] else None
        try:
            return tuple(name for name, index in units[table.path].items() if table.flag(row, index))
        except InvalidInput as error:
            raise InvalidInput(f'{error}; or, if one column holds the labels, head it "label"') from None

    values, unused = RowIndex(tables, read).match(names)
    if all(isinstance(value, InvalidInput) for value in values):
        raise InvalidInput(f"{tables[0].path} gives no file its label; for {names[0]}, {values[0]}")
    labels = [InvalidInput("its row has no label") if value is None else value for value in values]
    notes = [f"{unused} rows of the truth name files that are not in the data set."] if unused else []
    return Truth(labels, tuple(next(iter(units.values()), ())), notes=notes)


def _as_number(name: str) -> int | None:
    match = re.fullmatch(r"(\d{1,18})(?:[.,]0*)?", name)
    return int(match[1]) if match else None


def match_labels(truth: Truth, labels: Sequence[str], labelled: bool, ignore: str | None) -> dict[str, str]:
    """The model's label for each name in the truth. Whatever could be matched wrongly is an error."""
    alike: dict[str | int | None, list[str]] = defaultdict(list)
    for label in labels:
        alike[fold(label)].append(label)
        alike[_as_number(label)].append(label)
    alike[None] = []
    names, exact = [name for name in truth.names if name != ignore], set(labels)
    found = {name: [name] if name in exact else alike[fold(name)] or alike[_as_number(name)] for name in names}
    unmatched = [name for name in names if len(found[name]) != 1]
    cure = "give the model's classes, in its own order, with --labels"
    if unmatched:
        have = f"the labels are {listing(labels)}" if labelled else f"its {len(labels)} classes have no labels"
        raise InvalidSettings(f"the model has no class {listing(map(repr, unmatched))} ({have}); {cure}")
    widths = {len(name) for name in names}
    if truth.from_folders and not labelled and (len(widths) > 1 or min(widths, default=9) < len(labels[-1])):
        raise InvalidSettings(
            f"the folders {listing(names, 4)} sort differently as text (0, 1, 10, 2) and as numbers, so it is "
            f"not known which order the model was trained with; {cure}"
        )
    if truth.units and len(names) < len(labels):
        missing = set(labels) - {found[name][0] for name in names}
        raise InvalidInput(f"the truth has no column for {listing(sorted(missing))}")
    return {name: found[name][0] for name in names}


def groups_from_tables(specs: Specs, names: Sequence[str | Path]) -> list[str | InvalidInput]:
    tables = read_tables(specs)
    columns = {table.path: table.find_column(_GROUP_COLUMNS) for table in tables}

    def read(table: Table, row: Row) -> str:
        column = columns[table.path]
        if column is None:
            raise InvalidInput(f'{table.path} has several columns; head the one that names the groups "group"')
        return fold(row.cells[column])

    return [value or InvalidInput("its row has no group") for value in RowIndex(tables, read).match(names)[0]]
