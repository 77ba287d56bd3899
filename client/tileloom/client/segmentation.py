"""What a Segment call returns."""

import io
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import PngImagePlugin

from tileloom.client.inputs import Source, load
from tileloom.core.io import render, writers
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.geometry import Geometry, SpatialImage

_NOT_PNG = (".jpg", ".jpeg", ".webp", ".npz", ".dcm", *writers.VOLUME_SUFFIXES)


def _decode(png: bytes) -> NDArray[np.uint8]:
    # Image.open would take a large mask for a decompression bomb.
    return np.array(PngImagePlugin.PngImageFile(io.BytesIO(png)))


@dataclass(frozen=True, eq=False)
class Segmentation:
    model: str
    version: str
    labels: tuple[str, ...]
    tiles: int
    png: bytes = field(repr=False)
    """The mask as a palette PNG. Empty for a volume, and for a multi-label model."""
    probabilities: NDArray[np.float32] | None = field(repr=False)
    """The image's sides and then the classes, if they were asked for."""
    class_pngs: tuple[bytes, ...] = field(default=(), repr=False)
    """For a multi-label model, each class's mask as a PNG."""
    volume: SpatialImage | None = field(default=None, repr=False)

    @cached_property
    def mask(self) -> NDArray[np.uint8]:
        """Class ids, as (height, width) or (x, y, z). A multi-label model adds an axis of 0 or 1 for each class."""
        if self.volume:
            return self.volume.values.copy()
        return np.stack(list(map(_decode, self.class_pngs)), axis=-1) if self.class_pngs else _decode(self.png)

    @property
    def geometry(self) -> Geometry:
        """A volume's spacing and affine, which are its input's."""
        return self.volume.geometry if self.volume else Geometry()

    @property
    def suffix(self) -> str:
        """Of the saved file: .png, or .nii.gz for a medical volume, or .tif for a stack or for several masks."""
        return ".tif" if self.class_pngs else writers.mask_suffix(self.geometry)

    def encode(self) -> bytes:
        if self.volume:
            return writers.encode_volume(self.volume.values, self.geometry)
        return self._encode_channels() if self.class_pngs else self.png

    def _encode_channels(self) -> bytes:
        try:
            import tifffile
        except ModuleNotFoundError:
            raise InvalidSettings(
                'writing a TIFF needs tileloom\'s `volumes` extra: pip install ".[volumes]"'
            ) from None
        metadata = {"axes": "CYX", "min": 0, "max": 1, "Labels": list(self.labels)}
        buffer = io.BytesIO()
        tifffile.imwrite(buffer, np.moveaxis(self.mask, -1, 0), imagej=True, metadata=metadata, compression="zlib")
        return buffer.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a `suffix` file, or as .npy. A picture's mask may also be a .tif, .gif or .bmp."""
        name = Path(path).name.lower()
        if name.endswith(".npy"):
            with Path(path).open("wb") as file:
                np.save(file, self.mask)
        elif self.png and name.endswith((".tif", ".tiff", ".gif", ".bmp")):
            PngImagePlugin.PngImageFile(io.BytesIO(self.png)).save(path, optimize=False)
        elif name.endswith((self.suffix, f"{self.suffix}f")) or (self.png and not name.endswith(_NOT_PNG)):
            Path(path).write_bytes(self.encode())
        else:
            raise InvalidSettings(f"this mask is saved as {self.suffix} or .npy; got {path}")

    def _class_ids(self) -> NDArray[np.uint8]:
        """One id for each pixel. Of overlapping classes the last counts, from 1."""
        if self.mask.ndim == self.geometry.axes:
            return self.mask
        return np.asarray((self.mask * np.arange(1, len(self.labels) + 1)).max(axis=-1), np.uint8)

    def overlay(self, image: Source) -> bytes:
        """A PNG of the image with the classes drawn on it. Of a volume it shows three planes."""
        from tileloom.core.io.decode import LazyImage
        from tileloom.core.limits import Limits

        pixels = LazyImage(load(image), Limits.from_environment(), self.geometry.axes).decode(None).values
        return render.overlay(pixels, self._class_ids(), self.geometry)

    def _repr_png_(self) -> bytes:
        if self.png:
            return self.png
        ids = self._class_ids()
        return render.overlay(np.zeros((*ids.shape, 1), np.uint8), ids, self.geometry)
