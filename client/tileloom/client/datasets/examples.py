"""Data sets on disk, as the examples that `Client.evaluate` takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tileloom.client.datasets.files import ARRAYS, IMAGES, File, Specs, find_files, fold
from tileloom.client.datasets.pairing import pair
from tileloom.client.datasets.rows import path_parts
from tileloom.client.datasets.tables import Row, Table
from tileloom.client.datasets.truth import (
    Truth,
    groups_from_tables,
    match_labels,
    read_tables,
    truth_from_folders,
    truth_from_tables,
)
from tileloom.client.evaluation import Example
from tileloom.client.inputs import read_file
from tileloom.wire.errors import InvalidInput, InvalidSettings, attempt, listing
from tileloom.wire.settings import Task


@dataclass(frozen=True)
class DataSet:
    examples: list[Example]
    notes: list[str]
    labels: tuple[str, ...] = ()
    """Where the data set, and not a model, decides them."""
    task: Task | None = None


def with_masks(files: Sequence[File], role: str, truth: Specs | None, region: Specs | None) -> DataSet:
    """Examples whose image or prediction (the role) is each file, with the masks that share its name."""
    fields: list[dict[str, Any]] = [{role: file.path} for file in files]
    notes = []
    for name, what, specs in (("truth", "truth mask", truth), ("region", "region mask", region)):
        if specs is None:
            continue
        masks = find_files(specs)
        partners = pair(files, masks.files, what)
        for entry, partner in zip(fields, partners, strict=True):
            entry[name if isinstance(partner, Path) else "error"] = (
                partner if isinstance(partner, Path) else str(partner)
            )
        if role == "image" and any(isinstance(p, Path) and p == f.path for f, p in zip(files, partners, strict=True)):
            raise InvalidSettings(f"the images include their own {what}s; choose each with a quoted glob")
        spare = sorted(set(masks.paths).difference(partners))
        if spare and name == "truth":
            notes.append(f"{len(spare)} truth masks have no {role}: {listing((path.name for path in spare), 5)}.")
    return DataSet([Example(**entry) for entry in fields], notes)


def segmentation_set(
    images: Specs, truth: Specs | None, region: Specs | None = None, skip: Path | None = None
) -> DataSet:
    """Images with their truth and region masks. `skip` is a folder to leave out of the search."""
    found = find_files(images, skip=skip)
    paired = with_masks(found.files, "image", truth, region)
    return replace(paired, notes=found.notes + paired.notes)


def saved_masks(predictions: Specs, truth: Specs, region: Specs | None = None, skip: Path | None = None) -> DataSet:
    """Saved predictions with their truth. STEM.npy is preferred to STEM.png."""
    found = find_files(predictions, IMAGES | ARRAYS, skip)
    arrays = [path for path in found.paths if path.suffix.lower() in ARRAYS]
    covered = {path.with_suffix("") for path in arrays}
    files = [f for f in found.files if f.path.suffix.lower() in ARRAYS or f.path.with_suffix("") not in covered]
    paired = with_masks(files, "prediction", truth, region)
    readable = (array for path in arrays if isinstance(array := attempt(read_file, path), np.ndarray))
    shape = next((array.shape for array in readable), ())
    classes = shape[2] if len(shape) == 3 and shape[2] <= shape[0] * shape[1] else 2
    labels = ("background", "foreground") if classes <= 2 else _numbers(classes)
    return DataSet(paired.examples, found.notes + paired.notes, labels, "segment")


def _attach(examples: Sequence[Example], truth: Truth, renamed: dict[str, str]) -> list[Example]:
    return [
        replace(example, label=[renamed.get(name, name) for name in labels])
        if isinstance(labels, tuple)
        else replace(example, error=str(labels))
        for example, labels in zip(examples, truth.labels, strict=True)
    ]


def labelled_set(
    images: Specs,
    truth: Specs | None = None,
    labels: Sequence[str] = (),
    labelled: bool = True,
    ignore: str | None = None,
    skip: Path | None = None,
) -> DataSet:
    """Images with their labels, from tables or else from their folders.

    With a model's labels, the truth is matched to those. `labelled` is false if they are only numbers.
    """
    found = find_files(images, skip=skip)
    known = truth_from_tables(truth, found.paths, labels) if truth else truth_from_folders(found.files)
    renamed = match_labels(known, labels, labelled, ignore) if labels else {}
    examples = _attach([Example(path) for path in found.paths], known, renamed)
    names = tuple(labels) or tuple(name for name in known.names if name != ignore)
    return DataSet(examples, found.notes + known.notes, names, _task_of(known))


def with_groups(data: DataSet, groups: Specs) -> DataSet:
    found = groups_from_tables(groups, [str(example.image) for example in data.examples])
    examples = [
        replace(example, group=group)
        if isinstance(group, str)
        else replace(example, error=example.error or f"groups: {group}")
        for example, group in zip(data.examples, found, strict=True)
    ]
    return replace(data, examples=examples)


def _task_of(truth: Truth) -> Task:
    """0/1 columns with exactly one 1 in every row are one-hot classes."""
    counts = {len(labels) for labels in truth.labels if isinstance(labels, tuple)}
    return "multilabel" if truth.units and (counts != {1} or len(truth.units) == 1) else "classify"


def _score_columns(table: Table, labels: Sequence[str]) -> list[int]:
    """Each label's column: by name where the headings are those names, else by position."""
    headings = list(map(fold, table.columns))
    if table.columns != _numbers(len(headings)) and all(label and headings.count(fold(label)) == 1 for label in labels):
        return [headings.index(fold(label)) for label in labels]
    if len(labels) != len(headings) or "" in labels:
        raise InvalidSettings(f"{table.path} has {len(headings)} score columns; head each, or use --labels")
    return list(range(len(labels)))


def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _read_scores(table: Table, row: Row, columns: list[int]) -> Example:
    try:
        scores = np.array([table.number(row, column) for column in columns])
    except InvalidInput as error:
        return Example(name=row.file, error=str(error))
    return Example(name=row.file, prediction=scores)


def saved_scores(
    predictions: Specs, truth: Specs | None, labels: Sequence[str] = (), ignore: str | None = None
) -> DataSet:
    """A table of a file column and one score column for each label, with its truth.

    With no truth, the folder in each file's path is its class.
    """
    table, *others = read_tables(predictions)
    if others:
        raise InvalidSettings(f"give one table of predictions; found {len(others) + 1}")
    labels = tuple(labels) or table.columns
    columns = _score_columns(table, labels)
    rows: dict[str, Row] = {}
    for row in table.rows:
        if not row.file:
            raise InvalidInput(f"{table.path}, line {row.line}: the row has scores, but names no file")
        earlier = rows.setdefault("/".join(path_parts(row.file)), row)
        if earlier.cells != row.cells:
            raise InvalidInput(f"{table.path}: lines {earlier.line} and {row.line} give {row.file} different scores")
    if truth:
        known = truth_from_tables(truth, list(rows), labels)
    else:
        known = truth_from_folders([File(Path(name), tuple(name.split("/")[-2:-1])) for name in rows])
    numbered = labels == table.columns == _numbers(len(labels))
    renamed = match_labels(known, labels, not numbered, ignore)
    examples = _attach([_read_scores(table, row, columns) for row in rows.values()], known, renamed)
    return DataSet(examples, known.notes, labels, _task_of(known))
