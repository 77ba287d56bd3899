"""What IMAGES and MASKS arguments stand for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tileloom.client.datasets.cases import is_bare_dicom, join_channels, join_series
from tileloom.client.datasets.files import (
    ARRAYS,
    IMAGES,
    TABLES,
    File,
    Found,
    Specs,
    as_list,
    is_hidden,
    require_files,
    search,
)
from tileloom.client.datasets.listings import listed_files
from tileloom.client.datasets.tables import Table, read_table
from tileloom.core.outputs import recorded_runs
from tileloom.core.outputs.ownership import LEDGER
from tileloom.core.outputs.signatures import is_mask

OVERLAY = ".overlay.png"


@dataclass(frozen=True)
class Inputs:
    files: list[File]
    notes: list[str]
    table: Table | None = None
    """The table that listed the files, if one did."""

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]


def is_table(spec: str | os.PathLike[str]) -> bool:
    return Path(spec).suffix.lower() in {*TABLES, ".txt", ".json"} and not Path(spec).is_dir()


def _from_table(specs: Specs) -> Inputs | None:
    first, *others = as_list(specs)
    if others or not is_table(first) or not Path(first).expanduser().is_file():
        return None
    table = read_table(Path(first).expanduser())
    return Inputs(listed_files(table), [], table)


def _own_outputs(files: Sequence[File]) -> set[Path]:
    """Only PNG files are known by content, so others are looked at only where their folder has a ledger."""
    ledgers = {folder for folder in {file.path.parent for file in files} if (folder / LEDGER).exists()}
    return set(recorded_runs(f.path for f in files if f.path.suffix == ".png" or f.path.parent in ledgers))


def _notes(found: Found, outputs: int) -> list[str]:
    others = sum(not is_hidden(file.path.name) for file in found.passed_over)
    notes = [f"Files passed over, as they are not images: {others:,}."] if others else []
    return notes + [f"Earlier outputs of tileloom passed over: {outputs:,}."] * bool(outputs)


def find_images(specs: Specs, channels: int | None = None) -> Inputs:
    """Masks and plots that tileloom wrote among the images are left out, unless there is nothing else.

    Given the `channels` of a segmentation model, a DICOM series is one image, and so are a case's channel files.
    """
    if listed := _from_table(specs):
        return listed
    found = search(specs, IMAGES)
    bare = {file.path for file in found.passed_over if not is_hidden(file.path.name) and is_bare_dicom(file.path)}
    others = [file for file in found.passed_over if file.path not in bare]
    named = [replace(file, case=file.path.name) for file in found.passed_over if file.path in bare]
    found = require_files(Found(found.files + named, others), specs, "images")
    own = _own_outputs(found.files)
    files = [file for file in found.files if file.path not in own] or found.files
    notes = _notes(found, len(found.files) - len(files))
    return Inputs(files if channels is None else join_channels(join_series(files, bare), channels), notes)


def find_masks(specs: Specs, outlines: bool = False) -> Inputs:
    """Masks, arrays and maybe GeoJSON. Plots, overlays and outlines that tileloom wrote among them are left out."""
    if listed := _from_table(specs):
        return listed
    found = search(specs, IMAGES | ARRAYS | ({".geojson"} if outlines else set()))
    reports = {folder for folder in {path.parent for path in found.paths} if (folder / "report.json").exists()}
    plots = (path for path in found.paths if path.parent in reports and path.suffix == ".png" and not is_mask(path))
    pictures = recorded_runs([*plots, *(path for path in found.paths if path.name.endswith((OVERLAY, ".geojson")))])
    kept = Found([file for file in found.files if file.path not in pictures] or found.files)
    return Inputs(require_files(kept, specs, "masks").files, _notes(found, 0))
