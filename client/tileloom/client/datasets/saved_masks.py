"""Saved masks and probability arrays, as examples to score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tileloom.client.datasets.files import ARRAYS, File, Specs, split_name
from tileloom.client.datasets.inputs import Inputs, find_masks
from tileloom.client.datasets.labels import Labels, numbers
from tileloom.client.inputs import read_file
from tileloom.core.io.decode import open_image
from tileloom.core.io.source import ImageSource
from tileloom.core.limits import Limits
from tileloom.core.outputs import is_own, recorded_runs
from tileloom.core.outputs.signatures import is_mask
from tileloom.wire.errors import InvalidSettings, attempt
from tileloom.wire.geometry import SpatialImage

_DEFAULT_THRESHOLD = 0.5


def _is_array(file: File) -> bool:
    return file.path.suffix.lower() in ARRAYS


def _mask_beside(array: Path) -> Path | None:
    """The one that `segment` wrote with the array."""
    masks = [array.with_suffix(suffix) for suffix in (".png", ".nii.gz", ".tif")]
    return next((mask for mask in masks if mask.is_file() and (is_mask(mask) or is_own(mask))), None)


def _open_mask(path: Path) -> ImageSource:
    return open_image(read_file(path), f"mask {path}", Limits.from_environment())


@dataclass(frozen=True)
class _PlacedArray:
    """A volume's probabilities, with the geometry that only its mask can hold."""

    array: Path
    mask: Path

    def load(self) -> SpatialImage:
        return SpatialImage(np.asarray(read_file(self.array)), _open_mask(self.mask).geometry)


def _placed(file: File) -> File:
    mask = _mask_beside(file.path)
    return replace(file, parts=_PlacedArray(file.path, mask)) if mask and mask.suffix != ".png" else file


def find_predictions(specs: Specs) -> Inputs:
    """STEM.npy is preferred to a mask of that stem."""
    found = find_masks(specs)
    if found.table:
        return found
    runs = {run: path for path, run in recorded_runs(found.paths).items() if run}
    if len(runs) > 1:
        first, second, *_ = runs.values()
        raise InvalidSettings(f"{first} and {second} are from different models or settings; score each set on its own")
    covered = {(file.path.parent, file.stem) for file in found.files if _is_array(file)}
    files = [file for file in found.files if _is_array(file) or (file.path.parent, file.stem) not in covered]
    return Inputs([_placed(file) if _is_array(file) else file for file in files], found.notes)


def default_labels(files: Sequence[File], overlapping: bool) -> Labels:
    """Two classes, unless an array of probabilities has more. Overlapping classes have a channel each."""
    if overlapping:
        return numbers(_open_mask(files[0].path).channels)
    arrays = (array for f in files if _is_array(f) and isinstance(array := attempt(read_file, f.path), np.ndarray))
    first = next((array for array in arrays if array.dtype.kind == "f"), np.zeros(()))
    shape = first.shape
    if len(shape) >= 3 and shape[0] < shape[-1] and not np.allclose(first[0].sum(axis=-1), 1, atol=0.02):
        raise InvalidSettings(
            f"the probabilities are {shape}, and their last axis does not hold the classes; save them as "
            "np.moveaxis(array, 0, -1) gives them, or name the classes with --labels"
        )
    classes = shape[-1] if len(shape) >= 3 and shape[-1] <= math.prod(shape[:-1]) else 2
    return ("background", "foreground") if classes <= 2 else numbers(classes)


def _cut_between(path: Path) -> tuple[float, float]:
    """The thresholds that turn this array into tileloom's mask beside it: above the first, and up to the second."""
    mask, scores = _mask_beside(path), attempt(read_file, path)
    if not mask or not isinstance(scores, np.ndarray):
        return -1, 1
    channels = _open_mask(mask).read()
    if channels.shape == scores.shape:  # Overlapping classes, which have one threshold.
        return float(scores.max(where=channels == 0, initial=-1)), float(scores.min(where=channels > 0, initial=1))
    ids = channels[..., 0]
    if scores.shape[:-1] != ids.shape:
        return 1, -1
    if scores.shape[-1] != 2:
        chosen = np.take_along_axis(scores, ids[..., None].clip(max=scores.shape[-1] - 1), -1)[..., 0]
        return (-1, 1) if (chosen >= scores.max(-1) - 1e-6).all() else (1, -1)
    second = scores[..., 1]
    return float(second.max(where=ids == 0, initial=-1)), float(second.min(where=ids == 1, initial=1))


def stored_threshold(files: Sequence[File]) -> float | None:
    """The shortest threshold under which the arrays give the masks that `segment` wrote beside them, if not 0.5."""
    low, high = -1.0, 1.0
    for file in filter(_is_array, files):
        above, up_to = _cut_between(file.path)
        low, high = max(low, above), min(high, up_to)
        if low >= high:
            mask = _mask_beside(file.path) or file.path
            masks = mask.with_name(f"*{split_name(mask.name)[1]}")
            raise InvalidSettings(
                f"the probabilities in {file.path} do not give the mask beside them; score the masks with "
                f"'{masks}', or the probabilities with --threshold"
            )
    if low < _DEFAULT_THRESHOLD <= high:
        return None
    rounded = (round((max(low, 0) + high) / 2, digits) for digits in range(1, 10))
    return next((value for value in rounded if low < np.float32(value) <= high), high)
