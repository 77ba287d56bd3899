"""GeoTIFF, and any TIFF that is stored in strips, read with rasterio."""

import math
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from tileloom.core.io.rasters.base import Box, Georeference, Raster, Window
from tileloom.wire.errors import InvalidInput

_CACHE_BYTES = 2**25
"""GDAL's default is a twentieth of the machine's memory."""
_WARNING_FILTERS = threading.Lock()


def open_dataset(path: Path, mode: str = "r", **options: Any) -> Any:
    """As a TIFF and nothing else, since some of GDAL's formats name other files or addresses."""
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(path.absolute(), mode, driver="GTiff", **options)


class Map(Raster):
    def __init__(self, path: Path) -> None:
        full, self._lock = open_dataset(path), threading.Lock()
        self._datasets = [full, *(open_dataset(path, overview_level=i) for i in range(len(full.overviews(1))))]
        self.levels = [dataset.shape for dataset in self._datasets]
        self.channels, self.dtype, self.unit = full.count, np.dtype(full.dtypes[0]), "m"
        if full.gcps[0] and full.transform.is_identity:
            self.close()
            raise InvalidInput("the map is placed by control points, and not on a grid; warp it first, with gdalwarp")
        if full.crs or not full.transform.is_identity:
            self.georeference = Georeference(full.crs.to_wkt() if full.crs else "", tuple(full.transform)[:6])
        if full.crs and full.crs.is_projected:
            a, b, _, d, e, _ = (value * full.crs.linear_units_factor[1] for value in tuple(full.transform)[:6])
            self.spacing = math.hypot(b, e), math.hypot(a, d)
        if full.colorinterp[0] == ColorInterp.palette:
            self.palette = np.array(list(full.colormap(1).values()), np.uint8)[:, :3]
        bits = int(full.tags(1, "IMAGE_STRUCTURE").get("NBITS", 0))
        self.full_scale = 2**bits - 1 if bits and self.dtype.kind == "u" else None

    def read(self, box: Box, level: int = 0) -> Window:
        dataset, window = self._datasets[level], ((box.top, box.bottom), (box.left, box.right))
        flags = dataset.mask_flag_enums[0]
        values, valid = np.empty((*box.size, self.channels), self.dtype), None
        with self._lock, rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
            dataset.read(window=window, out=values.transpose(2, 0, 1))
            # GDAL tags infrared as alpha, so that flag proves nothing.
            if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
                valid = dataset.read_masks(1, window=window) > 0
        if valid is None and dataset.nodata is not None:
            valid = ~(np.isnan(values) if math.isnan(dataset.nodata) else values == dataset.nodata).all(axis=2)
        if valid is not None and self.dtype.kind == "f":  # NaN or -3.4e38 would spread through every tile beside it.
            values[~valid] = 0
        return Window(values, None if valid is None or valid.all() else valid)

    def close(self) -> None:
        for dataset in self._datasets:
            dataset.close()


def place(path: Path, georeference: Georeference) -> None:
    """Give a finished TIFF its coordinates."""
    with open_dataset(path, "r+") as dataset:
        dataset.transform = rasterio.Affine(*georeference.transform)
        if georeference.crs:
            dataset.crs = rasterio.CRS.from_wkt(georeference.crs)


def same_crs(first: Georeference, second: Georeference) -> bool:
    """One that names no coordinate system agrees with any."""
    return not (first.crs and second.crs) or rasterio.CRS.from_wkt(first.crs) == rasterio.CRS.from_wkt(second.crs)
