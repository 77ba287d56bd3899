"""The scanners' own slide formats, read with OpenSlide."""

from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from tileloom.core.io.rasters.base import Box, Raster, Window, blocks

_BLOCK = (512, 512)


class Slide(Raster):
    def __init__(self, path: Path) -> None:
        self._slide = slide = openslide.OpenSlide(path)
        self.levels = [(height, width) for width, height in slide.level_dimensions]
        self.channels, self.dtype = 3, np.dtype(np.uint8)
        down, across = (float(slide.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "yx")
        self.spacing = (down, across) if down > 0 and across > 0 else None

    def read(self, box: Box, level: int = 0) -> Window:
        """OpenSlide interpolates where a region starts between a level's pixels, so regions start on a fixed grid."""
        values, valid = np.empty((*box.size, 3), np.uint8), np.empty(box.size, bool)
        scale = self._slide.level_downsamples[level]
        for block in blocks(self.levels[level], _BLOCK, box):
            image = self._slide.read_region(
                (round(block.left * scale), round(block.top * scale)), level, block.size[::-1]
            )
            alpha, white = image.getchannel("A"), Image.new("RGB", image.size, "white")
            white.paste(image, mask=alpha)
            part = block.overlap(box)
            values[part.within(box)] = np.asarray(white)[part.within(block)]
            valid[part.within(box)] = np.asarray(alpha)[part.within(block)] > 0
        return Window(values, None if valid.all() else valid)

    def close(self) -> None:
        self._slide.close()
