"""Run-length tables, as Kaggle's competitions have them, as true masks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tileloom.client.datasets.labels import as_id
from tileloom.client.datasets.mask_classes import MaskClasses
from tileloom.client.datasets.rows import Entry, RowIndex
from tileloom.client.datasets.tables import Row, Table, plain_name
from tileloom.client.datasets.truth import LABEL_COLUMNS
from tileloom.client.inputs import read_file
from tileloom.core.io.decode import open_image
from tileloom.core.limits import Limits
from tileloom.wire.errors import InvalidInput

Order = Literal["columns", "rows"]
Runs = frozenset[tuple[int, str, str]]
"""Each shape's class, its starts and lengths, and its place in the table."""

_RUN_COLUMNS = ("encodedpixels", "rle", "rlemask", "maskrle", "encoding", "segmentation", "annotation", "runlength")
_NO_SHAPE = ("", "-1", "nan")


def decode_runs(text: str, size: tuple[int, int], order: Order) -> NDArray[np.bool_]:
    """From pairs of a start, counted from 1, and a length."""
    numbers, pixels = np.array(text.split(), np.int64), size[0] * size[1]
    starts, lengths = numbers[::2] - 1, numbers[1::2]
    if len(starts) != len(lengths) or starts.min() < 0 or lengths.min() < 0:
        raise ValueError("expected pairs of a start, counted from 1, and a length")
    if (starts + lengths).max() > pixels:
        raise ValueError(f"a run ends past the image, which is {size[1]} wide and {size[0]} high")
    if len(starts) > 1 and (np.diff(starts) < lengths[:-1]).any():
        raise ValueError("its runs overlap or are out of order, so they are not pairs of a start and a length")
    bounds = np.concatenate([[0], np.column_stack([starts, starts + lengths]).ravel(), [pixels]])
    flat = np.repeat(np.arange(len(bounds) - 1) % 2 == 1, np.diff(bounds))
    return flat.reshape(size, order="F" if order == "columns" else "C")


def _outline(mask: NDArray[np.bool_]) -> int:
    return int(np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(mask[:, 1:] != mask[:, :-1]))


@dataclass(frozen=True, eq=False)
class RunLengthMask:
    runs: Runs
    image: Path
    """It gives the size, which the table does not."""
    classes: MaskClasses
    order: Order | None

    def _decode(self, text: str, place: str, size: tuple[int, int]) -> NDArray[np.bool_]:
        try:
            mask = decode_runs(text, size, self.order or "columns")
        except (ValueError, OverflowError) as error:
            raise InvalidInput(f"{place}: {error}") from None
        # In the wrong order, a shape in an oblong image falls apart into streaks.
        if not self.order and _outline(mask) > 1.5 * _outline(decode_runs(text, size, "rows")) + 20:
            raise InvalidInput(f"{place}: the runs seem to go along rows; say which with --rle-order rows or columns")
        return mask

    def load(self) -> NDArray[Any]:
        height, width, *_ = open_image(read_file(self.image), "image", Limits.from_environment()).size
        shapes = ((value, self._decode(text, place, (height, width))) for value, text, place in sorted(self.runs))
        return self.classes.paint((height, width), shapes)


def _name_and_class(table: Table, row: Row, class_column: int | None) -> tuple[str, str]:
    if plain_name(table.file_heading) in ("imageidclassid", "imagelabel"):
        name, _, label = row.file.rpartition("_")
        return name, label
    return row.file, "foreground" if class_column is None else row.cells[class_column]


def read_run_lengths(tables: Sequence[Table], classes: MaskClasses) -> RowIndex[Runs]:
    shapes: dict[tuple[Path, str], list[tuple[str, str, str]]] = defaultdict(list)
    for table in tables:
        column, class_column = table.find_column(_RUN_COLUMNS), next(iter(table.named(LABEL_COLUMNS)), None)
        if column is None or column == class_column:
            raise InvalidInput(
                f'{table.path} has no column of run lengths, headed "EncodedPixels" or "rle"; '
                "a table of image and mask files goes in the place of IMAGES"
            )
        for row in table.rows:
            name, label = _name_and_class(table, row, class_column)
            found = shapes[table.path, name]
            if row.cells[column].lower() not in _NO_SHAPE:
                found.append((label, row.cells[column], f"{table.path}, line {row.line}"))
    names = {label: label for found in shapes.values() for label, _, _ in found}
    ids = {label: number for label in names if (number := as_id(label)) is not None}
    # Ids from 1 follow the background, which has no rows.
    are_values = (
        len(ids) == len(names) and not classes.overlapping and all(0 < n < len(classes.labels) for n in ids.values())
    )
    values = ids if are_values or (classes.mapped and ids) else classes.ids_of(names, tables[0].path)
    entries = (
        Entry(name, frozenset((values[label], text, place) for label, text, place in found), path, str(path))
        for (path, name), found in shapes.items()
    )
    return RowIndex(entries, any_extension=True)
