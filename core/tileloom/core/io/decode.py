"""Opening images: the one place where a request's bytes meet a decoder."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from tileloom.core.io.channels import JoinedChannels
from tileloom.core.io.files import decoding, describe, upright
from tileloom.core.io.jpeg import decode_with_fast_dct, open_plain_jpeg
from tileloom.core.io.photographs import open_photograph
from tileloom.core.io.source import ArraySource, ImageSource, Shortcut
from tileloom.core.io.source import Pixels as Pixels
from tileloom.core.limits import Limits
from tileloom.core.types import Array, ImageData
from tileloom.wire.errors import InvalidInput

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_READ_BY_THE_CLIENT = "which the Python client and the command line read, and send as an array"
_OTHER_FORMATS = {
    (128, b"DICM"): f"a DICOM file, {_READ_BY_THE_CLIENT}",
    (0, b"NRRD"): f"an NRRD file, {_READ_BY_THE_CLIENT}",
    (0, b"ObjectType"): f"a MetaImage file, {_READ_BY_THE_CLIENT}",
    (0, b"\x93NUMPY"): f"a NumPy file, {_READ_BY_THE_CLIENT}",
    (4, b"ftyp"): "a HEIC, AVIF or video file",
    (4, b"jP  "): "a JPEG 2000 file",
    (0, b"%PDF"): "a PDF file",
    (0, b"version https://git-lfs"): "a Git LFS pointer, whose file was not fetched",
}


def open_image(data: ImageData, what: str, limits: Limits, axes: int = 2) -> ImageSource:
    """Read an image's header, and check it against the limits. `what` names the image in errors.

    `axes` is 3 if the caller expects a volume. It settles only what the data itself leaves open.
    """
    if isinstance(data, bytes):
        with decoding(what, limits):
            source = _open_file(data, what, limits, axes)
    elif isinstance(data, tuple):
        limits.check("items", len(data), f"the {what}")
        parts = [open_image(part, f"{what}'s channel {index}", limits, axes) for index, part in enumerate(data)]
        source = JoinedChannels(parts, what)
    else:
        source = ArraySource(data, what, axes)
    pixels = math.prod(source.size)
    if not pixels * source.channels:
        raise InvalidInput(f"the {what} is damaged: its header gives it no pixels")
    if pixels > limits.pixels or pixels * source.channels > limits.values:
        limits.check("pixels", pixels, f"the {what} ({describe(source.size)})")
        limits.check("values", pixels * source.channels, f"the {what}, with {source.channels} channels,")
    return source


def _open_file(data: bytes, what: str, limits: Limits, axes: int) -> ImageSource:
    if not data:
        raise InvalidInput(f"the {what} is empty")
    if data.startswith(_TIFF_SIGNATURES) and data[128:132] != b"DICM":
        from tileloom.core.io.tiff import Tiff

        return Tiff(data, what, limits, axes)
    if photograph := open_plain_jpeg(data, what) or open_photograph(data, what):
        return photograph
    from tileloom.core.io.nifti import open_nifti

    if volume := open_nifti(data, what, limits):
        return volume
    known = [f"{name}, and " for (start, magic), name in _OTHER_FORMATS.items() if data.startswith(magic, start)]
    raise InvalidInput(
        f"the {what} is {''.join(known)}not a PNG, JPEG, TIFF, BMP, GIF, WebP, PPM, PGM, PBM or NIfTI file"
    )


class LazyImage:
    """An image whose size is known and within the limits, but whose pixels are not decoded yet."""

    def __init__(self, data: ImageData, limits: Limits, axes: int = 2) -> None:
        self._limits, self._open = limits, partial(open_image, data, "image", limits, axes)
        self._data, source = data, self._open()
        self._unread: ImageSource | None = source
        self.size, self.channels, self.geometry = source.size, source.channels, source.geometry
        self.itemsize, self.is_photograph = source.itemsize, source.kind == "photograph"
        self.header = self.size, self.channels, self.geometry, self.itemsize, self.is_photograph

    def decode(
        self, channels: int | None = 3, shortcut: Shortcut | None = None, raw: bool = False, fast_dct: bool = False
    ) -> Pixels:
        """Transparency is laid over white, unless the caller takes as many `channels` as there are with it.

        `fast_dct` decodes a JPEG file as TensorFlow does, which moves pixels by a few levels.
        """
        # A source that has been read may hold a copy of the pixels, so it is not kept.
        source, self._unread = self._unread or self._open(), None
        jpeg = (
            self._data if fast_dct and isinstance(self._data, bytes) and self.is_photograph and source.lossy else None
        )
        if jpeg and (decoded := decode_with_fast_dct(jpeg, source.channels)) is not None:
            return Pixels(upright(decoded, source.orientation), geometry=source.geometry)
        with decoding("image", self._limits):
            pixels = source.read_pixels(raw, shortcut)
        values = pixels.values
        if values.dtype.kind == "f" and not max(-float(values.min()), float(values.max())) <= _LARGEST_FLOAT32:
            raise InvalidInput("the image holds NaN or infinite values")
        if (
            values.shape[-1] == channels
            or values.shape[-1] not in (2, 4)
            or values.dtype.name not in ("uint8", "uint16")
        ):
            return pixels
        full = pixels.full_scale or np.iinfo(values.dtype).max
        alpha, kind = values[..., -1:], source.kind
        if kind == "photograph" or (kind == "bands" and ((alpha == 0) | (alpha == full)).all()):
            return replace(pixels, values=_over_white(values[..., :-1], alpha, full), full_scale=full)
        return pixels


def _over_white(colour: Array, alpha: Array, full: float) -> Array:
    if alpha.min() == full:
        return colour
    blended: Array = full - (full - colour.astype(np.float32)) * alpha / full
    return blended
