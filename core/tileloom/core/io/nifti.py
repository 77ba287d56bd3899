"""NIfTI-1 and NIfTI-2, plain or gzipped, read and written with nibabel."""

import gzip
import io
import logging
import math

import nibabel
import numpy as np

from tileloom.core.io.source import ImageSource
from tileloom.core.limits import Limits
from tileloom.core.types import Array, Geometry
from tileloom.wire.errors import InvalidInput

_MILLIMETRES = {1: 1000.0, 3: 0.001}
"""For the unit codes of metres and micrometres. A file that states no unit is in millimetres, by custom."""


def open_nifti(data: bytes, what: str, limits: Limits) -> "Nifti | None":
    """None if the file is of another format."""
    stream = gzip.GzipFile(fileobj=io.BytesIO(data)) if data.startswith(b"\x1f\x8b") else io.BytesIO(data)
    block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind, magic in ((nibabel.Nifti1Header, block[344:348]), (nibabel.Nifti2Header, block[4:8])):
        if magic == kind.single_magic + b"\0":
            header = kind(block[: kind.sizeof_hdr], check=False)
            header.check_fix(logger=logging.getLogger(__name__))
            limits.check("bytes", header.get_data_offset(), f"the header of the {what}")
            return Nifti(header, stream, what)
    return None


class Nifti(ImageSource):
    """A fourth axis, or a fifth, holds the channels."""

    kind = "channels"

    def __init__(self, header: nibabel.Nifti1Header, stream: io.BufferedIOBase, what: str) -> None:
        self._header, self._stream = header, stream
        shape = (*header.get_data_shape(), 1, 1)
        if header.get_data_dtype().kind not in "uif":
            raise InvalidInput(
                f"the {what} is a NIfTI file of {header.get_value_label('datatype')} voxels, not numbers"
            )
        if min(shape) < 1 or sum(side > 1 for side in shape[3:]) > 1:
            raise InvalidInput(f"the {what} has the shape {shape[:-2]}, which is not a volume with channels")
        self.size, self.channels = shape[:3], math.prod(shape[3:])
        self.itemsize = max(4, header.get_data_dtype().itemsize)  # A slope makes floats of any type.
        to_mm = _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
        if header["sform_code"] or header["qform_code"]:
            self.geometry = Geometry.from_affine(np.diag([to_mm, to_mm, to_mm, 1]) @ header.get_best_affine())
        else:
            self.geometry = Geometry(tuple(float(side) * to_mm for side in header["pixdim"][1:4]), "mm")

    def read(self) -> Array:
        """With the header's slope and intercept applied, which give the units that the file means."""
        stored = np.empty(math.prod(self.size) * self.channels, self._header.get_data_dtype())
        self._stream.seek(self._header.get_data_offset())
        if self._stream.readinto(stored.data.cast("B")) < stored.nbytes:
            raise EOFError("it is shorter than its header says")
        self._stream.read(1)  # Reaching the end has gzip verify its checksum.
        values = stored.astype(stored.dtype.newbyteorder("="), copy=False).reshape(*self.size, self.channels, order="F")
        slope, intercept = self._header.get_slope_inter()
        if slope is None or (slope, intercept) == (1, 0):
            return values
        scaled: Array = values.astype(np.float32) * np.float32(slope) + np.float32(intercept or 0)
        # Class ids that nibabel is given as floats are stored with a slope, and come back as 0.996 for 1.
        if stored.dtype.kind in "ui" and abs(slope) < 0.25 and _are_whole(scaled, tolerance=0.51 * abs(slope) + 1e-5):
            return np.rint(scaled).astype(np.int32)
        return scaled


def _are_whole(values: Array, tolerance: float) -> bool:
    return all(np.abs(part - np.rint(part)).max() <= tolerance for part in np.moveaxis(values, 2, 0))


def encode_nifti(values: Array, geometry: Geometry) -> bytes:
    """A .nii.gz file of (x, y, z) or (x, y, z, channels) values."""
    image = nibabel.Nifti1Image(values, geometry.matrix if geometry.affine else None)
    if geometry.affine:
        image.set_qform(geometry.matrix, "aligned")
    else:
        image.header.set_zooms((*geometry.spacing, 1)[: values.ndim])
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
