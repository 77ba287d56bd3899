"""Steps that move voxels: `orient`, `axes`, `spacing` and `trim`.

Each takes the inverse so far and channels-last values, and returns both. With no values, it needs only the header.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tileloom.core.transforms import resampling
from tileloom.core.transforms.inverse import Inverse
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

Moved = tuple[Inverse, Array | None]

_NNUNET_ANISOTROPY = 3
"""Past this ratio of spacings, nnU-Net takes the nearest slice along the coarse axis."""


def transpose(grid: Inverse, values: Array | None, order: Sequence[int]) -> Moved:
    """A picture is left as it is, so that one model takes both volumes and their slices."""
    if len(grid.size) == 2:
        return grid, values
    return grid.transposed(order), None if values is None else values.transpose(*order, 3)


def _slice(grid: Inverse, values: Array | None, axis: int, part: slice) -> Moved:
    return grid.sliced(axis, part), None if values is None else values[(*[slice(None)] * axis, part)]


def orient(grid: Inverse, values: Array | None, codes: str) -> Moved:
    """Transpose and flip, so that the axes point most nearly in these directions. Nothing is interpolated."""
    if len(grid.size) == 2 or codes == "STORED":
        return grid, values
    if not grid.geometry.affine:
        raise InvalidInput(
            f"the model has `orient={codes}`, but the volume does not state its orientation; "
            "send it with its affine, or use `orient=stored` if it is stored as in training"
        )
    from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform

    change = ornt_transform(io_orientation(grid.geometry.matrix), axcodes2ornt(tuple(codes)))
    for axis in np.flatnonzero(change[:, 1] < 0).tolist():
        grid, values = _slice(grid, values, axis, slice(None, None, -1))
    return transpose(grid, values, np.argsort(change[:, 0]).tolist())


def trim(grid: Inverse, values: Array | None) -> Moved:
    """Cut to the box around the pixels that are not 0 in every channel."""
    filled = None if values is None else np.asarray(values.any(axis=-1))
    if filled is not None and filled.any():
        for axis in range(filled.ndim):
            found = np.flatnonzero(filled.any(axis=tuple(other for other in range(filled.ndim) if other != axis)))
            grid, values = _slice(grid, values, axis, slice(int(found[0]), int(found[-1]) + 1))
    return grid, values


def _target_spacing(grid: Inverse, wanted: Sequence[float]) -> tuple[float, ...]:
    """Two values are for the last two axes."""
    if len(wanted) > len(grid.size):
        raise InvalidInput("the model's `spacing` is for a volume, but the image is 2-D")
    return (*grid.geometry.spacing[: len(grid.size) - len(wanted)], *wanted)


def spacing(grid: Inverse, values: Array | None, wanted: Sequence[float]) -> Moved:
    """MONAI's Spacing: linear interpolation on a grid that shares the first voxel's centre."""
    if not grid.geometry.unit:
        raise InvalidInput("the model has a `spacing` step, but the image does not state the size of its pixels")
    for axis, target in enumerate(_target_spacing(grid, wanted)):
        step, old = target / grid.geometry.spacing[axis], grid.size[axis]
        new = round((old - 1) / step + 1)
        if new == old and abs(step - 1) * old < 1e-3:
            continue
        if values is not None:
            values = resampling.resample(values, resampling.linear(np.arange(new) * step, old), axis)
        grid = grid.resampled(axis, new, 0, step, partial(_undo_spacing, old, new, step))
    return grid, values


def _undo_spacing(old: int, new: int, step: float) -> resampling.Weights:
    return resampling.linear(np.arange(old) / step, new)


def nnunet_spacing(grid: Inverse, values: Array | None, wanted: Sequence[float]) -> Moved:
    """nnU-Net's resampling: a cubic spline over the same extent on the way in, and linear on the way back.

    An image that states no pixel size has the spacing 1, as it has in nnU-Net.
    """
    size, current, target = grid.size, grid.geometry.spacing, _target_spacing(grid, wanted)
    shape = [max(1, round(have / want * side)) for have, want, side in zip(current, target, size, strict=True)]
    changed = [axis for axis in range(len(size)) if shape[axis] != size[axis]]
    coarse, coarse_back = _coarse_axis(current, target), _coarse_axis(target, current)
    if values is not None and changed:
        # The spline overshoots. It is clipped to the range of each slice or volume that nnU-Net resizes on its own.
        together = tuple(axis for axis in range(len(size)) if axis != coarse)
        low, high = values.min(axis=together, keepdims=True), values.max(axis=together, keepdims=True)
        for axis in sorted(set(changed) - {coarse}, key=lambda axis: shape[axis] / size[axis]):
            weights = resampling.cubic_spline(resampling.centres(size[axis], shape[axis]), size[axis])
            values = resampling.resample(values, weights, axis)
        values = np.clip(values, low, high)
        if coarse is not None and coarse in changed:
            weights = resampling.nearest(resampling.centres(size[coarse], shape[coarse]), size[coarse])
            values = np.take(values, weights.indices, coarse)
    for axis in changed:
        step = size[axis] / shape[axis]
        back = partial(_undo_nnunet_spacing, size[axis], shape[axis], axis == coarse_back)
        grid = grid.resampled(axis, shape[axis], (step - 1) / 2, step, back)
    return grid, values


def _undo_nnunet_spacing(old: int, new: int, coarse: bool) -> resampling.Weights:
    return (resampling.nearest if coarse else resampling.linear)(resampling.centres(new, old), new)


def _coarse_axis(current: Sequence[float], target: Sequence[float]) -> int | None:
    for sides in (current, target):
        if len(sides) == 3 and max(sides) / min(sides) > _NNUNET_ANISOTROPY:
            return sides.index(max(sides)) if sides.count(max(sides)) == 1 else None
    return None
