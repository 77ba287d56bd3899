"""Bringing one volume onto another's grid, where that takes no interpolation."""

import itertools

import numpy as np

from tileloom.core.io.files import describe
from tileloom.core.types import Array, Geometry, Shape
from tileloom.wire.errors import InvalidInput

_TOLERANCE = 0.1
"""How far, in voxels, rounding in two files' headers may have moved their corners apart."""


def align(values: Array, own: Geometry, size: Shape, geometry: Geometry | None, what: str) -> Array:
    """Channels-last values on the grid of an image with this size and geometry.

    They are transposed and flipped if both affines are known. Otherwise they are taken as stored.
    """
    if geometry and geometry.affine and own.affine:
        to_own = (np.linalg.inv(own.matrix) @ geometry.matrix)[:3]
        turn = np.rint(to_own[:, :3])
        order = np.abs(turn).argmax(axis=0)
        flipped = turn.sum(axis=1) < 0
        corners = np.array([(*corner, 1) for corner in itertools.product(*((0, max(1, side - 1)) for side in size))])
        exact = corners[:, :3] @ turn.T + flipped * (np.array(values.shape[:3]) - 1)
        error = np.abs(corners @ to_own.T - exact).max()
        same_voxels = np.array_equal(turn @ turn.T, np.eye(3)) and tuple(np.take(values.shape, order)) == size
        if not same_voxels or error > _TOLERANCE:
            raise InvalidInput(
                f"the {what} lies on another grid than its image: {_grid(values.shape[:3], own)}, "
                f"against {_grid(size, geometry)}; resample it to the image's grid"
            )
        return np.flip(values, tuple(np.flatnonzero(flipped).tolist())).transpose(*order, 3)
    if values.shape[:-1] != size:
        raise InvalidInput(f"the {what} is {describe(values.shape[:-1])}, but its image is {describe(size)}")
    return values


def _grid(size: Shape, geometry: Geometry) -> str:
    spacing = "x".join(f"{side:.4g}" for side in geometry.spacing)
    origin = ", ".join(f"{coordinate:.5g}" for coordinate in geometry.matrix[:3, 3])
    return f"{describe(size)} of {spacing} mm from ({origin})"
