"""Tiled TIFF, read tile by tile with tifffile: OME pyramids, and Aperio slides, at twice OpenSlide's speed."""

import math
import re
import threading
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, RESUNIT

from tileloom.core.io.rasters.base import Box, Raster, Window, blocks
from tileloom.core.io.tiff import Tiff
from tileloom.core.limits import Limits
from tileloom.wire.errors import InvalidInput

_PLAIN = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
_COARSEST_MICROSCOPE = 50
"""In micrometres. A resolution tag that says more is a printer's."""


def _spacing(file: Any, page: Any, header: Tiff) -> tuple[float, float] | None:
    if header.geometry.unit == "um":
        return header.geometry.spacing[0], header.geometry.spacing[1]
    if file.is_svs:
        found = re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description)
        side = float(found[1].replace(",", ".")) if found else 0
        return (side, side) if side else None
    if page.resolutionunit == RESUNIT.CENTIMETER and min(page.resolution) > 1e4 / _COARSEST_MICROSCOPE:
        return 1e4 / page.resolution[1], 1e4 / page.resolution[0]
    return None


class TiledTiff(Raster):
    def __init__(self, header: Tiff, limits: Limits) -> None:
        self._file, series, self._lock = header.file, header.series, threading.Lock()
        page = series.keyframe
        if page.photometric not in _PLAIN and not (page.photometric == PHOTOMETRIC.YCBCR and header.lossy):
            raise InvalidInput(f"a TIFF of {page.photometric.name} colours cannot be read in windows; save it as RGB")
        self._pages = [list(level) for level in series.levels]
        """For each level, the page of each channel."""
        if any(None in pages for pages in self._pages):
            raise InvalidInput("the image lacks some of its channels, which may be in other files; save it as one")
        self.levels = [(level.keyframe.imagelength, level.keyframe.imagewidth) for level in series.levels]
        for level in series.levels:
            limits.check("pixels", math.prod(level.keyframe.tile or level.keyframe.chunks), "one tile of the image")
        self.channels, self.dtype, self.palette = header.channels, page.dtype, header.palette()
        self.spacing = _spacing(self._file, page, header)
        if page.dtype.kind == "u" and page.bitspersample < 8 * page.dtype.itemsize:
            self.full_scale = 2**page.bitspersample - 1

    def _decode(self, page: Any, index: int) -> Any:
        """(height, width, samples), or None for a tile that the file leaves out."""
        count = page.databytecounts[index]
        if not count:
            return None
        with self._lock:
            self._file.filehandle.seek(page.dataoffsets[index])
            data = self._file.filehandle.read(count)
            decode = page.keyframe.decode
        if len(data) < count:
            raise InvalidInput("the image is damaged: it is shorter than its header says")
        return decode(data, index, jpegtables=page.jpegtables)[0][0]

    def read(self, box: Box, level: int = 0) -> Window:
        size, first = self.levels[level], self._pages[level][0].keyframe
        tile = (first.tilelength, first.tilewidth) if first.is_tiled else (first.rowsperstrip, size[1])
        rows, columns = (-(-side // step) for side, step in zip(size, tile, strict=True))
        planes, samples = first.shaped[0], first.shaped[-1]
        values, valid = np.zeros((*box.size, self.channels), self.dtype), None
        layers = [(page, plane) for page in self._pages[level] for plane in range(planes)]
        for block in blocks(size, tile, box):
            part, place = block.overlap(box), block.top // tile[0] * columns + block.left // tile[1]
            for layer, (page, plane) in enumerate(layers):
                pixels = self._decode(page, plane * rows * columns + place)
                if pixels is not None:
                    values[*part.within(box), layer * samples : (layer + 1) * samples] = pixels[part.within(block)]
                elif len(layers) == 1:
                    valid = np.ones(box.size, bool) if valid is None else valid
                    valid[part.within(box)] = False
        return Window(values, valid)

    def close(self) -> None:
        self._file.close()
