"""The true mask or the region of a slide or a map, on the grid that the model runs at."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tileloom.client.inputs import load
from tileloom.core.io.decode import open_image
from tileloom.core.io.files import decoding, describe
from tileloom.core.io.masks import read_mask
from tileloom.core.io.rasters.base import ArrayRaster, Box, Raster
from tileloom.core.io.rasters.opening import TIFF_SUFFIXES, is_raster, open_raster
from tileloom.core.io.rasters.scaling import Scaled
from tileloom.core.limits import Limits
from tileloom.core.types import Size
from tileloom.wire.errors import InvalidInput

ClassIds = Callable[[set[str]], dict[str, int]]
"""Gives the mask value for each class name of a GeoJSON file."""

_THUMBNAIL_SIDE = 2048
_GLASS_CHROMA = 10
"""Of 255: the most by which the channels of empty glass, dust or a shadow differ."""


def thumbnail_size(size: Size, side: int = _THUMBNAIL_SIDE) -> Size:
    factor = max(max(size) / side, 1)
    return max(round(size[0] / factor), 1), max(round(size[1] / factor), 1)


def find_tissue(slide: Raster) -> Raster:
    """What has colour in a thumbnail of a stained slide, with small gaps closed and a border added."""
    import cv2

    size = thumbnail_size(slide.size)
    pixels = Scaled(slide, size).read(Box.whole(size)).values
    if pixels.dtype != np.uint8 or pixels.shape[2] not in (3, 4):
        raise InvalidInput("--tissue is for stained slides in 8-bit colour; give this image a mask with --region")
    stained = (np.ptp(cv2.blur(pixels[..., :3], (3, 3)), axis=2) > _GLASS_CHROMA).view(np.uint8)
    closed = cv2.morphologyEx(stained, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    return ArrayRaster(cv2.dilate(closed, np.ones((5, 5), np.uint8)))


def _check_extent(mask: Raster, image: Raster, what: str) -> None:
    """It may have any resolution, but must cover the same area."""
    (height, width), (rows, columns) = image.size, mask.size
    if abs(rows * width - columns * height) > 1.5 * (max(height, rows) + max(width, columns)):
        raise InvalidInput(
            f"the {what} is {describe(mask.size)}, which is no scale of its image's {describe(image.size)}"
        )
    if mask.georeference and image.georeference:
        from tileloom.core.io.rasters.maps import same_crs

        ours, theirs = image.georeference.scaled(height, width), mask.georeference.scaled(rows, columns)
        pixel = math.hypot(*ours.transform[:2]) / min(width, columns)
        if not same_crs(ours, theirs) or not np.allclose(ours.transform, theirs.transform, rtol=0, atol=pixel / 2):
            raise InvalidInput(f"the {what} does not cover the same ground as its image; warp it there, with gdalwarp")


def open_mask(source: Any, image: Raster, size: Size, what: str, class_ids: ClassIds | None, limits: Limits) -> Raster:
    """With no `class_ids` the mask is a region, which is wherever its values are not 0."""
    path = Path(source) if isinstance(source, str | Path) else None
    if path and path.suffix.lower() == ".geojson":
        from tileloom.core.io.rasters.polygons import Polygons

        factors = image.size[0] / size[0], image.size[1] / size[1]
        return Polygons(path, size, image.georeference, class_ids or (lambda names: dict.fromkeys(names, 1)), factors)
    mask: Raster
    if path and path.suffix.lower() in TIFF_SUFFIXES and is_raster(path, limits):
        mask = open_raster(path, what, limits)
    elif isinstance(data := load(source), np.ndarray) and data.ndim in (2, 3):
        mask = ArrayRaster(data)
    elif class_ids:
        header = open_image(data, what, limits)
        with decoding(what, limits):
            mask = ArrayRaster(header.read(), header.palette())
    else:
        mask = ArrayRaster(read_mask(data, what, 2, limits, None).ids)
    try:
        _check_extent(mask, image, what)
    except InvalidInput:
        mask.close()
        raise
    return mask
