"""Which files are read in windows, and by which library."""

import importlib.util
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tileloom.core.io.files import decoding
from tileloom.core.io.rasters.base import Raster
from tileloom.core.limits import Limits
from tileloom.wire.errors import InvalidInput, InvalidSettings

SLIDE_SUFFIXES = frozenset({".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide"})
TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".tf8"})

_GEOTIFF_TAGS = (33922, 34264, 34735)
_WORLD_FILES = (".tfw", ".tifw", ".wld")


@contextmanager
def needing_slides_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidSettings(
            f'slides and maps need {error.name}, which comes with tileloom\'s `slides` extra: pip install ".[slides]"'
        ) from None


def _is_map(path: Path, page: object) -> bool:
    tagged = any(code in page.tags for code in _GEOTIFF_TAGS)  # type: ignore[attr-defined]
    return tagged or any(path.with_suffix(suffix).exists() for suffix in _WORLD_FILES)


def raster_pixels(path: Path, limits: Limits, any_tiff: bool = False, has_mpp: bool = False) -> float:
    """The pixels of a slide, a map, a pyramid, or a TIFF too large to send whole. 0 for any other file.

    If the model `has_mpp`, so is a TIFF from a microscope. The count is infinite where only OpenSlide could tell.
    """
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return math.inf if path.suffix.lower() in SLIDE_SUFFIXES else 0
    if not (any_tiff or has_mpp or importlib.util.find_spec("tifffile")):
        return 0  # The base install sends every TIFF whole.
    with needing_slides_extra():
        import tifffile
    try:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            pixels: int = page.imagelength * page.imagewidth
            if any_tiff or _is_map(path, page) or pixels > limits.pixels:
                return pixels
            is_scan = (
                page.is_tiled or file.is_ome or file.is_imagej or page.resolutionunit == tifffile.RESUNIT.CENTIMETER
            )
            wanted = (has_mpp and is_scan) or (page.is_tiled and len(file.series[0].levels) > 1)
            return pixels if wanted and "Z" not in file.series[0].axes else 0
    except Exception:  # It is then sent whole, and the server says what is wrong with it.
        return 0


def is_raster(path: Path, limits: Limits, any_tiff: bool = False, has_mpp: bool = False) -> bool:
    return raster_pixels(path, limits, any_tiff, has_mpp) > 0


def open_raster(path: Path, what: str, limits: Limits) -> Raster:
    with needing_slides_extra():
        import openslide
        import tifffile

        from tileloom.core.io.rasters.slides import Slide
        from tileloom.core.io.rasters.tiled_tiff import TiledTiff
        from tileloom.core.io.tiff import Tiff

    try:
        path.open("rb").close()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    with decoding(what, limits):
        vendor = openslide.OpenSlide.detect_format(path)
        if vendor not in (None, "aperio", "generic-tiff"):
            return Slide(path)
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            by_gdal = _is_map(path, page) or not (page.is_tiled or file.is_ome or file.is_imagej)
        if by_gdal:
            with needing_slides_extra():  # GDAL takes long to load, so slides do without it.
                from tileloom.core.io.rasters.maps import Map

            return Map(path)
        header = Tiff(path, what, limits, 2)
        if len(header.size) != 2:
            raise InvalidInput(f"the {what} is a stack of slices, which cannot be read in windows")
        return TiledTiff(header, limits)
