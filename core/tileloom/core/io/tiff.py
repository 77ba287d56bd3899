"""TIFF, read with tifffile: pictures of any sample type and number of bands, and ImageJ and OME stacks."""

import io
import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from tileloom.core.io.files import upright
from tileloom.core.io.source import ImageSource, Pixels, Shortcut
from tileloom.core.limits import Limits
from tileloom.core.types import Array, Geometry
from tileloom.wire.errors import InvalidInput

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_COLOUR_SPACES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_EXTRA_PICTURES = ("thumbnail", "label", "macro", "overview")
_MICROMETRES = {"nm": 1e-3, "um": 1, "µm": 1, "μm": 1, "\\u00b5m": 1, "micron": 1, "microns": 1, "mm": 1e3, "cm": 1e4}
_GEOTIFF_PROJECTED, _GEOTIFF_METRE = 1, 9001


class Tiff(ImageSource):
    def __init__(self, data: bytes | Path, what: str, limits: Limits, axes: int) -> None:
        """Pages that the file does not explain are a volume's slices if `axes` is 3, and else refused."""
        stream = io.BytesIO(data) if isinstance(data, bytes) else data
        # Some kinds of TIFF name other files, which a server must not open.
        self.file = file = tifffile.TiffFile(stream, _multifile=False, is_mmstack=False, is_ndtiff=False)
        self._what, self.series = what, _main_series(file, what)
        self._page = page = self.series.keyframe
        self._axes = _name_axes(self.series, what, axes)
        sides = dict(zip(self._axes, self.series.shape, strict=True))
        if page.dtype is None or page.dtype.kind not in "buif":
            raise InvalidInput(f"the {what} is a TIFF of {page.dtype or 'unusual'} samples, which cannot be read")
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            name = getattr(page.compression, "name", page.compression)
            raise InvalidInput(f"the {what} is a TIFF with the compression {name}, which cannot be read")
        limits.check("pixels", math.prod(page.tile or ()), f"one tile of the {what}")
        self.channels = sides.get("C", 1) * sides.get("S", 1)
        self.kind = "channels" if sides.get("C", 1) > 1 else "bands"
        self.itemsize = page.dtype.itemsize
        self.lossy = page.compression in _JPEG
        spacing, unit = _pixel_size(file, page)
        self.orientation = page.tags.valueof("Orientation", 1)
        order = "XYZ" if sides.get("Z", 1) > 1 else "XY" if self.orientation in (5, 6, 7, 8) else "YX"
        self.size = tuple(sides[axis] for axis in order)
        known = unit and all(spacing.get(axis, 0) > 0 for axis in order)
        self.geometry = Geometry(tuple(spacing[a] for a in order), unit) if known else Geometry((1.0,) * len(order))

    @property
    def _has_display_table(self) -> bool:
        """Microscopy software keeps its lookup tables where other programs keep a palette."""
        return bool(self.file.is_imagej or self.file.is_ome or self.file.is_lsm)

    def palette(self) -> Array | None:
        page = self._page
        if self._has_display_table or self.channels > 1:
            return None
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            return np.asarray(page.colormap.reshape(3, -1).T >> (8 if page.colormap.max() > 255 else 0), np.uint8)
        # tifffile tags every bool array as white-is-zero, so in its files that tag says nothing about the values.
        if page.photometric == PHOTOMETRIC.MINISWHITE and page.bitspersample <= 8 and not self.file.is_shaped:
            return np.linspace([255] * 3, 0, 2**page.bitspersample).round().astype(np.uint8)
        return None

    def read(self) -> Array:
        self._check_whole()
        values = self.series.asarray(squeeze=False).reshape(self.series.shape)
        order = [self._axes.index(axis) for axis in ("XYZCS" if len(self.size) == 3 else "YXCS") if axis in self._axes]
        values = values.transpose(*order, *(axis for axis in range(values.ndim) if axis not in order))
        values = values.reshape(*values.shape[: len(self.size)], self.channels)
        return upright(values, self.orientation) if len(self.size) == 2 else values

    def _check_whole(self) -> None:
        """tifffile leaves out what is missing, or fills it with zeros."""
        series, file = self.series, self.file
        pages = [] if series.dataoffset is not None else list(series)
        promised = (file.imagej_metadata or {}).get("images", 1)
        if file.is_ome and series.kind != "ome":
            promised = math.prod(int(_ome_pixels(file).get(f"Size{axis}", 1)) for axis in "CZT")
        if (
            any(page is None for page in pages)
            or series.size < promised * self._page.imagelength * self._page.imagewidth
        ):
            raise InvalidInput(f"the {self._what} lacks some of its planes: it is damaged, or they are in other files")
        ends = [np.add(page.dataoffsets, page.databytecounts).max() for page in pages]
        if max(ends or [series.dataoffset + series.nbytes]) > file.filehandle.size:
            raise InvalidInput(f"the {self._what} is damaged: it is shorter than its header says")

    def read_pixels(self, raw: bool, shortcut: Shortcut | None) -> Pixels:
        page, values = self._page, self.read()
        if raw:
            return self._pixels(values)
        if (palette := self.palette()) is not None:
            shown = palette[:, :1] if page.photometric == PHOTOMETRIC.MINISWHITE else palette
            return self._pixels(np.take(shown, values[..., 0], axis=0))
        mode = _COLOUR_SPACES.get(page.photometric)
        if mode and not (mode == "YCbCr" and self.lossy):  # The JPEG decoder gives RGB.
            if values.dtype != np.uint8 or values.ndim != 3 or self.channels != Image.getmodebands(mode):
                raise InvalidInput(
                    f"the {self._what} is a {mode} TIFF that is not 8-bit or has extra bands; save it as RGB"
                )
            image = Image.frombytes(mode, self.size[::-1], values.tobytes())
            return self._pixels(np.asarray(image.convert("RGB")))
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
        if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u" and not self._has_display_table:
            values = 2**bits - 1 - values
        return self._pixels(values, 2**bits - 1 if values.dtype.kind == "u" and bits < 8 * values.itemsize else None)


def _main_series(file: Any, what: str) -> Any:
    """The full picture. Overviews, thumbnails, slide labels and validity masks are passed over."""
    if not file.series:
        raise InvalidInput(f"the {what} is damaged: it is a TIFF with no picture")
    # tifffile stops at a page that lies past the end, so a stack that is cut short would pass for a smaller one.
    file.filehandle.seek(file.pages.next_page_offset)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise InvalidInput(f"the {what} is damaged: it is shorter than its header says")
    candidates = [series for series in file.series if not series.keyframe.is_mask] or file.series
    pictures = [s for s in candidates if not s.keyframe.is_reduced and s.name.lower() not in _EXTRA_PICTURES]
    if len(pictures) > 1:
        count = sum(len(series) for series in pictures)
        raise InvalidInput(f"the {what} is a stack of {count} pages or frames; save each as its own file")
    return pictures[0] if pictures else max(candidates, key=lambda series: series.size)


def _name_axes(series: Any, what: str, wanted: int) -> str:
    """The series' axes, of which only X, Y, Z, channels (C) and samples (S) are longer than 1."""
    axes: str = series.axes
    others = [(axis, side) for axis, side in zip(axes, series.shape, strict=True) if axis not in "XYZCS" and side > 1]
    if not others:
        return axes
    axis, side = others[0]
    if axis not in "IQ":
        name = tifffile.TIFF.AXES_NAMES.get(axis, axis)
        raise InvalidInput(f"the {what} is a stack of {side} frames along {name}; save each as its own file")
    if wanted == 3 and len(others) == 1 and "Z" not in axes:
        return "".join("Z" if (a, s) == others[0] else a for a, s in zip(axes, series.shape, strict=True))
    raise InvalidInput(
        f"the {what} is a stack of {math.prod(side for _, side in others)} pages, of the shape {series.shape}, and "
        "does not say which axis is channels or slices; save each page as its own file, or name the axes, as in "
        "tifffile.imwrite(..., metadata={'axes': 'YXC'}) for channels last, 'CYX' for channels first, or 'ZYX'"
    )


def _ome_pixels(file: Any) -> dict[str, str]:
    pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
    return {} if pixels is None else pixels.attrib


def _pixel_size(file: Any, page: Any) -> tuple[dict[str, float], str]:
    """A pixel's sides by axis, and their unit. A resolution that is only meant for printing does not count."""
    if file.is_ome:
        found = _ome_pixels(file)
        units = {axis: _MICROMETRES.get(found.get(f"PhysicalSize{axis}Unit", "um"), 0) for axis in "XYZ"}
        return {axis: float(found.get(f"PhysicalSize{axis}", 0)) * units[axis] for axis in "XYZ"}, "um"
    if file.is_imagej:
        found, (across, down) = file.imagej_metadata, page.resolution
        units = {a: _MICROMETRES.get(str(found.get(f"{a.lower()}unit", found.get("unit"))).lower(), 0) for a in "XYZ"}
        # ImageJ leaves out a slice spacing of 1.
        sides = {"X": across and 1 / across, "Y": down and 1 / down, "Z": abs(float(found.get("spacing", 1)))}
        return {axis: sides[axis] * units[axis] for axis in "XYZ"}, "um"
    keys = page.geotiff_tags if page.is_geotiff else {}
    in_metres = (
        keys.get("GTModelTypeGeoKey") == _GEOTIFF_PROJECTED and keys.get("ProjLinearUnitsGeoKey") == _GEOTIFF_METRE
    )
    if in_metres and "ModelPixelScale" in keys:
        return dict(zip("XY", map(abs, keys["ModelPixelScale"][:2]), strict=True)), "m"
    return {}, ""
