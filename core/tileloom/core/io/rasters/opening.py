"""Which files are read in windows, and by which library."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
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


def is_raster(path: Path, limits: Limits) -> bool:
    """Whether the file is a slide, a map, a pyramid, or a TIFF too large to send whole."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return path.suffix.lower() in SLIDE_SUFFIXES
    try:
        import tifffile

        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            if _is_map(path, page) or page.imagelength * page.imagewidth > limits.pixels:
                return True
            return bool(page.is_tiled and len(file.series[0].levels) > 1 and "Z" not in file.series[0].axes)
    except Exception:  # The server says what is wrong with it; and without tifffile, it is sent whole.
        return False


def open_raster(path: Path, what: str, limits: Limits) -> Raster:
    with needing_slides_extra():
        import openslide
        import tifffile

        from tileloom.core.io.rasters.maps import Map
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
            return Map(path)
        header = Tiff(path, what, replace(limits), 2)
        if len(header.size) != 2:
            raise InvalidInput(f"the {what} is a stack of slices, which cannot be read in windows")
        return TiledTiff(header, limits)
