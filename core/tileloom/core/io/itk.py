"""NRRD and MetaImage files, read with SimpleITK. The client reads these, and sends an array."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tileloom.core.types import Array, Geometry, SpatialImage
from tileloom.wire.errors import InvalidInput, InvalidSettings

READERS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@contextmanager
def reading(path: Path, image_io: str) -> Iterator[Any]:
    """SimpleITK's reader for a file, with its header read."""
    try:
        import SimpleITK
    except ModuleNotFoundError:
        raise InvalidSettings(
            f'reading {path.name} needs tileloom\'s `volumes` extra: pip install ".[volumes]"'
        ) from None
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        yield reader
    except RuntimeError as error:
        # ITK's message starts with the place in its own source, and ends with the cause.
        cause = re.sub(r"^.*\(0x\w+\): ", "", str(error).strip().splitlines()[-1])
        raise InvalidInput(f"{path} cannot be read as {image_io.removesuffix('ImageIO')}: {cause}") from None


def read_values(reader: Any) -> Array:
    """In NumPy's usual order, (z, y, x), and then any channels."""
    import SimpleITK

    return np.asarray(SimpleITK.GetArrayFromImage(reader.Execute()))


def lps_affine(reader: Any) -> Array:
    affine, axes = np.eye(4), reader.GetDimension()
    affine[:3, :3] = np.reshape(reader.GetDirection(), (axes, axes))[:3, :3] * reader.GetSpacing()[:3]
    affine[:3, 3] = reader.GetOrigin()[:3]
    return affine


def read_itk(path: Path) -> SpatialImage:
    with reading(path, READERS[path.suffix.lower()]) as reader:
        values, axes = read_values(reader), reader.GetDimension()
    if axes == 2:
        return SpatialImage(values, Geometry(reader.GetSpacing()[::-1], "mm"))
    if values.ndim > 4:
        raise InvalidInput(f"{path} has the shape {values.shape[::-1]}, which is not a volume with channels")
    values = values.transpose(2, 1, 0, 3) if values.ndim > axes else values.T
    if path.suffix.lower() in (".nrrd", ".nhdr") and not reader.HasMetaDataKey("NRRD_space"):
        return SpatialImage(values, Geometry(reader.GetSpacing()[:3], "mm"))
    return SpatialImage(values, Geometry.from_affine(LPS_TO_RAS @ lps_affine(reader)))
