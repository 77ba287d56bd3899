"""Where an image lies in the world."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tileloom.wire.errors import InvalidInput

UNITS = ("", "mm", "um", "m")


@dataclass(frozen=True)
class Geometry:
    """The default is that of a photograph: two axes, and no physical size."""

    spacing: tuple[float, ...] = (1.0, 1.0)
    """The size of a pixel along each of the array's spatial axes, of which there are two or three."""
    unit: str = ""
    """Of the spacing: "mm" for medical images, "um" for microscopy, "m" for maps, or "" if it is not known."""
    affine: tuple[float, ...] = ()
    """For a volume whose orientation is known: the 4x4 matrix from indices to RAS millimetres, row by row."""

    def __post_init__(self) -> None:
        if len(self.spacing) not in (2, 3) or not all(0 < side < math.inf for side in self.spacing):
            raise InvalidInput(f"an image's spacing is two or three numbers above 0; got {self.spacing[:4]}")
        if self.unit not in UNITS:
            raise InvalidInput(f"the unit of an image's spacing is mm, um, m or none; got {self.unit[:20]!r}")
        if self.affine and (
            (len(self.affine), self.axes, self.unit) != (16, 3, "mm")
            or not np.allclose(_spacing_of(self.matrix), self.spacing, rtol=1e-4)
        ):
            raise InvalidInput("an affine is the 4x4 matrix of a volume, in mm, and agrees with its spacing")

    @classmethod
    def from_affine(cls, affine: ArrayLike) -> Self:
        """For a 4x4 matrix from voxel indices to RAS millimetres, such as nibabel's `image.affine`."""
        matrix = np.asarray(affine, np.float64)
        return cls(_spacing_of(matrix), "mm", tuple(matrix.ravel().tolist()))

    @property
    def axes(self) -> int:
        return len(self.spacing)

    @property
    def matrix(self) -> NDArray[np.float64]:
        return np.reshape(self.affine, (4, 4))

    def transposed(self, order: Sequence[int]) -> "Geometry":
        if self.affine:
            return Geometry.from_affine(self.matrix[:, [*order, 3]])
        return Geometry(tuple(self.spacing[axis] for axis in order), self.unit)

    def resampled(self, axis: int, first: float, step: float) -> "Geometry":
        """For a grid whose index `i` along this axis lies at the present index `first + i * step`."""
        if self.affine:
            change = np.eye(4)
            change[axis, axis], change[axis, 3] = step, first
            return Geometry.from_affine(self.matrix @ change)
        spacing = [side * abs(step) if index == axis else side for index, side in enumerate(self.spacing)]
        return Geometry(tuple(spacing), self.unit)


def _spacing_of(matrix: NDArray[np.float64]) -> tuple[float, ...]:
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
        raise InvalidInput("an affine must be a finite 4x4 matrix that can be inverted")
    return tuple(np.linalg.norm(matrix[:3, :3], axis=0).tolist())


@dataclass(frozen=True, eq=False)
class SpatialImage:
    """An array with its geometry."""

    values: NDArray[Any]
    """(height, width) or, for a volume, (x, y, z) as in NIfTI; then the channels, if there are several."""
    geometry: Geometry
    black_level: float | None = None
    """Set if low values are shown as white (DICOM's MONOCHROME1): a viewer shows `black_level - values`."""


ImageData = bytes | NDArray[Any] | SpatialImage | tuple["ImageData", ...]
"""An image as it is sent: a file's bytes, a raw array, an array with its geometry, or an image for each channel."""
