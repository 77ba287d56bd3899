"""The true labels in tables: a column of labels, a column of tags, or one 0/1 column for each label."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from tileloom.client.datasets.files import fold
from tileloom.client.datasets.labels import LabelIndex, Labels, Truth
from tileloom.client.datasets.rows import RowIndex
from tileloom.client.datasets.tables import Row, Table, as_flag, plain_name
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import Task

TRUTH_COLUMNS = ("truth", "target", "ytrue", "true", "truelabel", "trueclass", "groundtruth", "actual")
LABEL_COLUMNS = (*TRUTH_COLUMNS, "label", "labels", "class", "classes", "classid", "classname", "category", "tags")

Reader = Callable[[Row], Labels | None]

_SEPARATOR = re.compile(r"[;|,]")


def tag_splitter(cells: Collection[str], index: LabelIndex) -> Callable[[str], Labels]:
    """Tags are parted by semicolons, bars or commas if any cell has those, and else by spaces."""
    unknown = [cell for cell in cells if index.find(cell) is None]
    separator = next((mark for mark in ";|," if any(mark in cell for cell in unknown)), None)

    def split(cell: str) -> Labels:
        if cell and index.find(cell) is not None:
            return (cell,)
        parts = cell.strip("[]").split(separator)
        return tuple(sorted({tag for part in parts if (tag := part.strip(" '\""))}))

    return split


def holds_tags(table: Table, column: int, task: Task | None, index: LabelIndex) -> bool:
    if task or plain_name(table.columns[column]) == "tags":
        return task in ("multilabel", None)
    cells = {row.cells[column] for row in table.rows} - {""}
    tags = {cell: set(split(cell)) for split in [tag_splitter(cells, index)] for cell in cells}
    several = {cell: words for cell, words in tags.items() if len(words) > 1}
    if cells and all(cell.endswith((";", "]")) for cell in cells):  # Lists, from JSON or Python.
        return True
    if index.labels:
        return any(all(index.find(word) is not None for word in words) for words in several.values())
    # Names such as "golden retriever" bring words of their own. Tags are reused, alone or in other combinations.
    words, alone = set().union(*several.values()), {word for cell in cells - set(several) for word in tags[cell]}
    shared = len(words) < sum(map(len, several.values()))
    if words & alone or 0 < len(words) <= len(several) or (shared and any(map(_SEPARATOR.search, several))):
        raise InvalidSettings(
            f"{table.path} has labels such as {min(several)!r}, which may be one class or several tags; "
            "say which with --task classify or --task multilabel"
        )
    return False


def _unit_columns(table: Table, index: LabelIndex) -> dict[str, int]:
    """The 0/1 columns by name: those of the labels if the table has them all, else all that it has."""
    columns = {name: place for place, name in enumerate(table.columns)}
    if len(columns) < len(table.columns) or "" in columns:
        raise InvalidInput(f"{table.path} has several columns, so each needs a heading of its own")
    chosen = {name: place for name, place in columns.items() if index.find(name) is not None}
    return chosen if index.labels and len(chosen) == len(index.labels) else columns


def _unit_reader(table: Table, units: dict[str, int]) -> Reader:
    def read(row: Row) -> Labels:
        try:
            return tuple(name for name, place in units.items() if row.cells[place] != "0" and table.flag(row, place))
        except InvalidInput as error:
            raise InvalidInput(f'{error}; or, if one column holds the labels, head it "label"') from None

    return read


def label_reader(table: Table, column: int, task: Task | None, index: LabelIndex) -> tuple[Reader, bool]:
    """How to read a row's labels from one column, and whether those are tags."""
    cells = {row.cells[column] for row in table.rows}
    named = index.find(re.sub(r"^(is|has)[ _]", "", fold(table.columns[column])))
    if named is not None and len(index.labels) == 2 and all(as_flag(cell) is not None for cell in cells):
        (other,) = set(index.labels) - {named}  # A 0/1 column headed "cat" says whether it is a cat.
        return lambda row: (named if table.flag(row, column) else other,), False
    if holds_tags(table, column, task, index):
        split = tag_splitter(cells, index)
        return lambda row: split(row.cells[column]), True
    return lambda row: (cell.removesuffix(";"),) if (cell := row.cells[column]) else None, False


def _label_column(table: Table, index: LabelIndex) -> int | None:
    """None if the table has 0/1 columns instead, as it has one for a multi-label model of one unit."""
    named = table.named(TRUTH_COLUMNS) or table.named(LABEL_COLUMNS)
    if len(named) > 1:
        headings = listing(table.columns[column] for column in named)
        raise InvalidInput(f'{table.path}: the labels could be in any of {headings}; head only the true ones "truth"')
    column = named[0] if named else 0 if len(table.columns) == 1 else None
    if column is not None and len(index.labels) == 1 and all(as_flag(r.cells[column]) is not None for r in table.rows):
        return None
    return column


def truth_from_tables(
    tables: Sequence[Table], names: Sequence[str | Path], labels: Sequence[str] = (), task: Task | None = None
) -> Truth:
    """Each file's labels. `labels` and `task` are the model's, if they are known."""
    index, readers, tagged = LabelIndex(labels), {}, False
    units: dict[str, int] = {}
    for table in tables:
        if (column := _label_column(table, index)) is None:
            units = _unit_columns(table, index)
            readers[table] = _unit_reader(table, units)
        else:
            readers[table], tags = label_reader(table, column, task, index)
            tagged |= tags
    values, unused = RowIndex.of_tables(tables, lambda table, row: readers[table](row)).match(names)
    if all(isinstance(value, InvalidInput) for value in values):
        raise InvalidInput(f"{tables[0].path} gives no file its label; for {names[0]}, {values[0]}")
    found = [InvalidInput("its row has no label") if value is None else value for value in values]
    missing = [(entry.name, entry.value) for entry in unused if entry.value is not None]
    others = tuple({name for _, classes in missing for name in classes})
    return Truth(found, tuple(units), tagged, missing=missing, other_names=others)


def task_of(truth: Truth) -> Task:
    """0/1 columns with exactly one 1 in every row are one-hot classes."""
    counts = {len(labels) for labels in truth.labels if isinstance(labels, tuple)}
    return "multilabel" if truth.tagged or (truth.units and (counts != {1} or len(truth.units) == 1)) else "classify"
