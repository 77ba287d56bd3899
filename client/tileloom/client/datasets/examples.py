"""Data sets on disk, as the examples that `Client.evaluate` takes."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tileloom.client.datasets.files import File, Specs, as_list, as_text, fold
from tileloom.client.datasets.folders import truth_from_folders
from tileloom.client.datasets.inputs import Inputs, find_images, is_table
from tileloom.client.datasets.labels import Truth, as_id, describe_matches, match_labels
from tileloom.client.datasets.mask_sets import Annotations, find_partners
from tileloom.client.datasets.rows import RowIndex
from tileloom.client.datasets.tables import Row, Table, read_tables
from tileloom.client.datasets.truth import LABEL_COLUMNS, TRUTH_COLUMNS, task_of, truth_from_tables
from tileloom.client.evaluation import Example
from tileloom.core.io.rasters.opening import SLIDE_SUFFIXES, TIFF_SUFFIXES
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing
from tileloom.wire.settings import Task

_GROUP_COLUMNS = ("group", "person", "subject", "patient", "patientid", "subjectid")


@dataclass(frozen=True)
class DataSet:
    examples: list[Example]
    notes: list[str]
    labels: tuple[str, ...] = ()
    """Where the data set, and not a model, decides them."""
    task: Task | None = None
    missing: list[str] = field(default_factory=list)
    """What the truth names, and no example is about."""

    def with_missing(self, allowed: bool, lacking: str = "image") -> "DataSet":
        """Truth with nothing to score is a failed item, so that no gate passes on a part of the data."""
        if not self.missing:
            return self
        if allowed:
            note = f"Left out the truth that has no {lacking}: {listing(self.missing, 5)}."
            return replace(self, notes=[*self.notes, note], missing=[])
        error = f"it is in the truth, but has no {lacking}; to score the rest without it, add --allow-missing"
        failures = [Example(name=as_text(name), error=error) for name in self.missing]
        return replace(self, examples=self.examples + failures, missing=[])


def _group_name(cell: str) -> str:
    """Empty for the ways in which programs write a missing value. 12.0 is pandas' way to write 12."""
    return (
        "" if re.fullmatch(r"nan|<?n/?a>?|null|none|#.*[!?a]", fold(cell)) else re.sub(r"^(\d+)\.0$", r"\1", fold(cell))
    )


def _example(file: File, role: str) -> Example:
    """With what its row says, if a table listed it."""
    fields: dict[str, Any] = {role: file.source, "name": str(file.path) if file.parts else None}
    if file.listed:
        fields |= {"truth": file.listed.mask, "region": file.listed.region, "error": file.listed.error}
        fields["columns"] = file.listed.columns
        fields["group"] = None if file.listed.group is None else _group_name(file.listed.group)
        if fields["group"] == "" and not file.listed.error:
            fields["error"] = "its row has no group"
    return Example(**fields)


def with_masks(
    found: Inputs, role: str, truth: Specs | None, region: Specs | None, reading: Annotations | None = None
) -> DataSet:
    """Examples whose image or prediction (the role) is each file, with the masks that share its name."""
    examples = [_example(file, role) for file in found.files]
    missing: list[str] = []
    for name, specs in (("truth", truth), ("region", region)):
        if specs is None:
            continue
        if any(getattr(example, name) for example in examples):
            raise InvalidSettings(f"the table already gives each {name} mask, so --{name} is not needed")
        chosen = reading if reading and name == "truth" else Annotations()
        partners, spare = find_partners(found, specs, f"{name} mask", chosen)
        if role == "image" and any(partner == file.path for file, partner in zip(found.files, partners, strict=True)):
            raise InvalidSettings(f"the images include their own {name} masks; choose each with a quoted glob")
        for file, partner in zip(found.files, partners, strict=True):
            is_outline = isinstance(partner, Path) and partner.suffix.lower() == ".geojson"
            if is_outline and (role != "image" or file.path.suffix.lower() not in TIFF_SUFFIXES | SLIDE_SUFFIXES):
                raise InvalidSettings(
                    f"{partner} is GeoJSON, which only `segment` and `evaluate` take, and only for a slide or a map"
                )
        changes: list[Any] = [{"error": str(p)} if isinstance(p, InvalidInput) else {name: p} for p in partners]
        examples = [replace(example, **change) for example, change in zip(examples, changes, strict=True)]
        missing += spare if name == "truth" else []
    return chosen_from(found, DataSet(examples, found.notes, missing=missing))


def chosen_from(found: Inputs, data: DataSet) -> DataSet:
    """A table of images is there to choose some, so the rest of the truth is not missing."""
    return data.with_missing(allowed=True, lacking=f"row in {found.table.path}") if found.table else data


def check_masks(data: DataSet) -> DataSet:
    if not any(example.truth is not None or example.error for example in data.examples):
        raise InvalidSettings("scoring a segmentation needs the true masks; give them with --truth")
    return data


def segmentation_set(
    images: Specs,
    truth: Specs | None,
    region: Specs | None = None,
    *,
    channels: int = 1,
    reading: Annotations | None = None,
) -> DataSet:
    """Images with their truth and region masks, for a model that takes so many channels."""
    return check_masks(with_masks(find_images(images, channels), "image", truth, region, reading))


def with_labels(
    data: DataSet, truth: Truth, labels: Sequence[str], labelled: bool, ignore: Collection[str], task: Task | None
) -> DataSet:
    """Give each example its truth, under the names in `labels` if there are any."""
    renamed = match_labels(truth, labels, labelled, ignore) if labels else {}
    examples = [
        replace(example, label=[renamed.get(name, name) for name in names])
        if isinstance(names, tuple)
        else replace(example, error=str(names))
        for example, names in zip(data.examples, truth.labels, strict=True)
    ]
    ids = ((name, label) for name, label in renamed.items() if as_id(name) is not None)
    return DataSet(
        examples,
        data.notes + describe_matches(ids, "The truth's class ids were read as"),
        tuple(labels) or tuple(name for name in truth.names if name not in ignore),
        task or task_of(truth),
        [name for name, classes in truth.missing if not (classes and set(classes) <= set(ignore))],
    )


def labelled_set(
    images: Specs,
    truth: Specs | None = None,
    labels: Sequence[str] = (),
    labelled: bool = True,
    ignore: Collection[str] = (),
    task: Task | None = None,
) -> DataSet:
    """Images with their labels, from tables or else from their folders.

    With a model's labels, the truth is matched to those. `labelled` is false if they are only numbers.
    """
    found = find_images(images)
    if truth:
        known = truth_from_tables(read_tables(truth), found.paths, labels, task)
    elif found.table and (found.table.named(LABEL_COLUMNS) or found.table.named(list(map(fold, labels)))):
        known = truth_from_tables(
            [found.table], [file.listed.name for file in found.files if file.listed], labels, task
        )
    elif found.table and not any(file.folders for file in found.files):
        raise InvalidSettings(f'{found.table.path} has no column headed "label"; add one, or give --truth')
    else:
        known = truth_from_folders(found.files, labels if labelled else (), ignore)
    examples = [replace(_example(file, "image"), truth=None, region=None) for file in found.files]
    return chosen_from(found, with_labels(DataSet(examples, found.notes), known, labels, labelled, ignore, task))


def _look_up(index: RowIndex[Any], examples: Sequence[Example]) -> list[Any]:
    """A table may name each example by its image or prediction, or by its true mask."""
    by_name = index.match([example.describe(position) for position, example in enumerate(examples)])[0]
    if not any(isinstance(example.truth, Path) for example in examples):
        return by_name
    by_truth = index.match([str(example.truth) for example in examples])[0]
    return min(by_name, by_truth, key=lambda values: sum(isinstance(value, InvalidInput) for value in values))


def with_groups(data: DataSet, groups: Specs | None) -> DataSet:
    """Each example's person, patient or scene, from tables."""
    if not groups:
        return data
    tables = read_tables(groups, TRUTH_COLUMNS)
    columns = {table: next(iter(table.named(("group",))), table.find_column(_GROUP_COLUMNS)) for table in tables}

    def read(table: Table, row: Row) -> str:
        column = columns[table]
        if column is None:
            raise InvalidInput(f'{table.path} has several columns; head the one that names the groups "group"')
        return _group_name(row.cells[column])

    found = _look_up(RowIndex.of_tables(tables, read, any_extension=True), data.examples)
    examples = [
        replace(example, group=group)
        if group and isinstance(group, str)
        else replace(example, error=example.error or f"groups: {group or 'its row has no group'}")
        for example, group in zip(data.examples, found, strict=True)
    ]
    return replace(data, examples=examples)


def with_columns(data: DataSet, tables: Iterable[Specs | None]) -> DataSet:
    """Add what these tables say about each example, for reporting by a column. Other kinds of file are passed over."""
    for specs in tables:
        if not specs or not is_table(name := as_list(specs)[0]) or Path(name).suffix.lower() == ".json":
            continue
        read = read_tables(specs, TRUTH_COLUMNS)
        if any(len({row.file for row in table.rows}) < len({(r.file, r.cells) for r in table.rows}) for table in read):
            continue  # Several rows for an image, as run lengths have.
        index = RowIndex.of_tables(
            read, lambda t, row: tuple(zip(t.columns, row.cells, strict=True)), any_extension=True
        )
        examples = [
            example if isinstance(cells, InvalidInput) else replace(example, columns={**dict(cells), **example.columns})
            for example, cells in zip(data.examples, _look_up(index, data.examples), strict=True)
        ]
        data = replace(data, examples=examples)
    return data
