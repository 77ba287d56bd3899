"""Volumes of class ids or scores as files that lie on the grid of their input."""

import io

from tileloom.core.types import Array, Geometry
from tileloom.wire.errors import InvalidSettings

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
"""Of the files that are read as volumes. A TIFF may be one too, and so may a folder of DICOM files."""


def mask_suffix(geometry: Geometry) -> str:
    """NIfTI for a medical volume, and TIFF for a stack."""
    return ".png" if geometry.axes == 2 else ".nii.gz" if geometry.unit == "mm" else ".tif"


def encode_volume(values: Array, geometry: Geometry) -> bytes:
    """The file that `mask_suffix` names, for (x, y, z) or (x, y, z, channels) values of uint8 or float32."""
    try:
        if mask_suffix(geometry) == ".tif":
            return _encode_stack(values, geometry)
        from tileloom.core.io.nifti import encode_nifti
    except ModuleNotFoundError:
        raise InvalidSettings('writing a volume needs tileloom\'s `volumes` extra: pip install ".[volumes]"') from None
    return encode_nifti(values, geometry)


def _encode_stack(values: Array, geometry: Geometry) -> bytes:
    """As ImageJ writes a hyperstack."""
    import tifffile

    across, down, deep = geometry.spacing
    metadata = {"axes": "ZCYX"} | ({"spacing": deep, "unit": geometry.unit} if geometry.unit else {})
    planes = values.reshape(*values.shape[:3], -1).transpose(2, 3, 1, 0)
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer, planes, imagej=True, resolution=(1 / across, 1 / down), metadata=metadata, compression="zlib"
    )
    return buffer.getvalue()
