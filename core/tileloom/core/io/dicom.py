"""DICOM images and series. The client reads them and sends only voxels and geometry, so no other tag leaves it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tileloom.core.io.itk import LPS_TO_RAS, lps_affine, read_values, reading
from tileloom.core.types import Array, Geometry, SpatialImage
from tileloom.wire.errors import InvalidInput

_SERIES, _POSITION, _ORIENTATION, _PHOTOMETRIC = "0020|000e", "0020|0032", "0020|0037", "0028|0004"
_BITS_STORED, _SIGNED, _INTERCEPT, _SLOPE = "0028|0101", "0028|0103", "0028|1052", "0028|1053"
_PIXEL_SPACINGS = ("0028|0030", "0018|1164")
_TOLERANCE = 0.1
"""How far a slice may lie from its place on a regular grid, as a share of a voxel."""


@dataclass(frozen=True)
class Series:
    """The files of one volume in any order, or the one file of an image."""

    paths: tuple[Path, ...]


def is_dicom(path: Path) -> bool:
    """By its suffix or, since scanners often write none, its signature."""
    if path.suffix.lower() in (".dcm", ".dicom"):
        return True
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" and path.name != "DICOMDIR"


def _tag(reader: Any, key: str) -> str:
    return str(reader.GetMetaData(key)).strip(" \0") if reader.HasMetaDataKey(key) else ""


def find_series(paths: Iterable[Path]) -> list[Series]:
    """Group DICOM files by their headers. One with no place in space, such as a radiograph, stands alone.

    So does one that cannot be read, so that it fails by name when it is used.
    """
    groups: dict[str | Path, list[Path]] = defaultdict(list)
    for path in paths:
        try:
            with reading(path, "GDCMImageIO") as reader:
                # Anonymisers may blank the series' id, which leaves the folder to say what belongs together.
                key = _tag(reader, _POSITION) and (_tag(reader, _SERIES) or f"no id, in {path.parent}")
        except InvalidInput:
            key = ""
        groups[key or path].append(path)
    return [Series(tuple(group)) for group in groups.values()]


def read_dicom_folder(folder: Path) -> SpatialImage:
    paths = [path for path in sorted(folder.iterdir()) if path.is_file() and path.name[0] != "." and is_dicom(path)]
    if not paths:
        raise InvalidInput(f"{folder} is a folder, and holds no DICOM series")
    return read_series(Series(tuple(paths)))


@dataclass(frozen=True)
class _File:
    values: Array
    """(frames, rows, columns), and then any colours. The rescale slope and intercept are applied."""
    affine: Array
    tags: dict[str, str]
    black_level: float | None


def _read_file(path: Path) -> _File:
    with reading(path, "GDCMImageIO") as reader:
        values = read_values(reader)
    tags = {key: _tag(reader, key) for key in (_SERIES, _POSITION, _ORIENTATION, *_PIXEL_SPACINGS)}
    black_level = None
    if _tag(reader, _PHOTOMETRIC) == "MONOCHROME1":
        # ITK has mirrored the values within their range. Mirror them back, since `raw` means the stored ones.
        stored_sum = -1 if _tag(reader, _SIGNED) == "1" else 2 ** int(_tag(reader, _BITS_STORED)) - 1
        black_level = stored_sum * float(_tag(reader, _SLOPE) or 1) + 2 * float(_tag(reader, _INTERCEPT) or 0)
        values = (black_level - values).astype(values.dtype)
    return _File(
        values.astype(np.float32) if values.dtype == np.float64 else values, lps_affine(reader), tags, black_level
    )


def read_series(series: Series) -> SpatialImage:
    """One file of one frame gives a picture. Anything else gives a volume, or an error that says why it is none."""
    files = [_read_file(path) for path in series.paths]
    first, name = files[0], series.paths[0] if len(files) == 1 else series.paths[0].parent
    if len(files) > 1:
        values, affine = _stack(files, name)
    elif len(first.values) > 1:
        raise InvalidInput(
            f"{name} is a multi-frame DICOM file, which is not read; convert it to NIfTI, with dcm2niix say"
        )
    else:
        known = any(first.tags[key] for key in _PIXEL_SPACINGS)
        across, down = np.linalg.norm(first.affine[:3, :2], axis=0).tolist()
        return SpatialImage(first.values[0], Geometry((down, across), "mm") if known else Geometry(), first.black_level)
    return SpatialImage(values.swapaxes(0, 2), Geometry.from_affine(LPS_TO_RAS @ affine), first.black_level)


def _stack(files: Sequence[_File], name: Path) -> tuple[Array, Array]:
    """The slices in order, and their affine."""
    first = files[0]
    if (count := len({file.tags[_SERIES] for file in files})) > 1:
        raise InvalidInput(f"{name} holds {count} DICOM series; give each a folder of its own")
    if not all(file.tags[_POSITION] and file.tags[_ORIENTATION] and len(file.values) == 1 for file in files):
        raise InvalidInput(f"the files in {name} are not all single slices with a position, so they make no volume")
    if not all(
        file.values.shape == first.values.shape and np.allclose(file.affine[:3, :2], first.affine[:3, :2], atol=1e-3)
        for file in files
    ):
        raise InvalidInput(f"the slices in {name} differ in size, pixel spacing or orientation; is one a localizer?")
    normal = np.cross(first.affine[:3, 0], first.affine[:3, 1])
    normal /= np.linalg.norm(normal)
    files = sorted(files, key=lambda file: float(file.affine[:3, 3] @ normal))
    origins = np.array([file.affine[:3, 3] for file in files])
    gaps, step = np.diff(origins @ normal), (origins[-1] - origins[0]) / (len(files) - 1)
    if gaps.min() < 1e-3:
        raise InvalidInput(f"{name} has several slices at one position, as with echoes or time points; separate them")
    offsets = origins - origins[0] - np.arange(len(files))[:, None] * step
    if np.abs(offsets @ normal).max() > _TOLERANCE * gaps.min():
        raise InvalidInput(
            f"the slices in {name} are from {gaps.min():.3g} to {gaps.max():.3g} mm apart, "
            "so a slice is missing or the spacing changes"
        )
    shifts = (origins - origins[0]) @ np.linalg.pinv(first.affine[:3, :2]).T
    if np.abs(shifts).max() > 5 * _TOLERANCE:
        tilt = np.degrees(np.arccos(min(1, step @ normal / np.linalg.norm(step))))
        raise InvalidInput(
            f"the slices in {name} are shifted against each other, as by a gantry tilt of {tilt:.1f} degrees; "
            "resample the series to a regular grid, with dcm2niix say"
        )
    affine = files[0].affine.copy()
    affine[:3, 2] = normal * (step @ normal)
    return np.concatenate([file.values for file in files]), affine
