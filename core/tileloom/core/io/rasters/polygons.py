"""GeoJSON: polygons as a mask, and a mask as polygons. Slides use QuPath's pixel coordinates, and maps their own."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import Affine, features, warp

from tileloom.core.io.rasters.base import Box, Georeference, Raster, Window, blocks
from tileloom.core.io.render import OVERLAY_COLOURS
from tileloom.core.types import Array, Size
from tileloom.wire.errors import InvalidInput

_WGS84 = "EPSG:4326"
_NAME_KEYS = ("classification", "class", "label", "name")
_OUTLINE_BLOCK = (4096, 4096)
"""Outlines are traced in blocks of this size, and an object that crosses from one to the next is cut there."""

Rings = list[Array]
"""One polygon: its outer ring and then its holes, each (points, 2) as x and y."""


class Polygons(Raster):
    """A pixel belongs to the smallest polygon that holds its centre, or else is 0. Points and lines have no area."""

    def __init__(
        self,
        path: Path,
        size: Size,
        georeference: Georeference | None,
        class_of: Callable[[set[str]], dict[str, int]],
        factors: tuple[float, float] = (1, 1),
    ) -> None:
        """`size` is that of the mask, whose pixels are `factors` times as high and as wide as the image's finest.

        `georeference` is that of the finest level. `class_of` gives a value for each class name in the file.
        """
        self.levels, self.channels, self.dtype = [size], 1, np.dtype(np.uint8)
        try:
            document = json.loads(path.read_bytes())
            named = list(_polygons(document, "foreground"))
        except OSError as error:
            raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise InvalidInput(f"{path} is not GeoJSON: {type(error).__name__}: {error}") from None
        polygons = [rings for _, rings in named]
        if georeference and georeference.crs:
            polygons = _reproject(polygons, _crs_of(document, path), georeference.crs, path)
        to_mask = np.linalg.inv(_to_world(georeference, factors))
        polygons = [[_moved(ring, to_mask) for ring in rings] for rings in polygons]
        values = class_of({name for name, _ in named})
        order = np.argsort([-_area(rings[0]) for rings in polygons], kind="stable").tolist()
        self._shapes = [({"type": "Polygon", "coordinates": polygons[i]}, values[named[i][0]]) for i in order]
        self._bounds = np.reshape([(polygons[i][0].min(axis=0), polygons[i][0].max(axis=0)) for i in order], (-1, 2, 2))
        if polygons and not self._touching(Box.whole(size)):
            expected = "WGS84, or the file's `crs`" if georeference else "pixels of the slide's finest level"
            raise InvalidInput(
                f"every polygon in {path} lies outside the image; their coordinates must be in {expected}"
            )

    def _touching(self, box: Box) -> list[tuple[dict[str, Any], int]]:
        near = (self._bounds[:, 0] < (box.right, box.bottom)) & (self._bounds[:, 1] > (box.left, box.top))
        return [self._shapes[index] for index in np.flatnonzero(near.all(axis=1)).tolist()]

    def read(self, box: Box, level: int = 0) -> Window:
        ids = np.zeros(box.size, np.uint8)
        if shapes := self._touching(box):
            features.rasterize(shapes, out=ids, transform=Affine.translation(box.left, box.top))
        return Window(ids[..., None])


def _to_world(georeference: Georeference | None, factors: tuple[float, float]) -> Array:
    """The 3x3 matrix from the mask's (column, row) to the image's coordinates."""
    finest = np.reshape((*georeference.transform, 0, 0, 1), (3, 3)) if georeference else np.eye(3)
    return np.asarray(finest * (factors[1], factors[0], 1), np.float64)


def _moved(ring: Array, matrix: Array) -> Array:
    return np.asarray(ring @ matrix[:2, :2].T + matrix[:2, 2])


def _area(ring: Array) -> float:
    x, y = (ring - ring[0]).T
    return abs(float(x[:-1] @ y[1:] - y[:-1] @ x[1:])) / 2


def _polygons(node: Any, name: str) -> Iterator[tuple[str, Rings]]:
    """Each polygon with the name of its class. Older versions of QuPath write a bare list of features."""
    kind = "list" if isinstance(node, list) else node["type"]
    if kind in ("list", "FeatureCollection", "GeometryCollection"):
        for child in node if kind == "list" else node["features" if kind == "FeatureCollection" else "geometries"]:
            yield from _polygons(child, name)
    elif kind == "Feature":
        yield from _polygons(node["geometry"] or [], _class_name(node.get("properties") or {}) or name)
    elif kind in ("Polygon", "MultiPolygon"):
        for polygon in filter(None, [node["coordinates"]] if kind == "Polygon" else node["coordinates"]):
            rings = [np.asarray_chkfinite(ring, np.float64)[:, :2] for ring in polygon]
            yield name, [np.concatenate([ring, ring[:1]]) for ring in rings]  # Some tools leave a ring open.
    elif kind not in ("Point", "MultiPoint", "LineString", "MultiLineString"):
        raise ValueError(f"unknown type {kind!r}")


def _class_name(properties: dict[str, Any]) -> str | None:
    value = next((properties[key] for key in _NAME_KEYS if properties.get(key) is not None), None)
    if isinstance(value, dict):  # QuPath's classification. A derived class has several names.
        return value.get("name") or ": ".join(value["names"])
    return None if value is None else str(value)


def _crs_of(document: Any, path: Path) -> str:
    """Only an EPSG code is passed on, since GDAL would take other text for a file or an address to open."""
    member = document.get("crs") if isinstance(document, dict) else None
    if not member or "CRS84" in str(member):
        return _WGS84
    if found := re.search(r"EPSG(?::[\d.]*:|:|/0/)(\d+)", str(member), re.IGNORECASE):
        return f"EPSG:{found[1]}"
    raise InvalidInput(f"the `crs` of {path} names no EPSG code; save it in WGS84")


def _reproject(polygons: list[Rings], source: str, target: str, path: Path) -> list[Rings]:
    rings = [ring for polygon in polygons for ring in polygon]
    if not rings:
        return polygons
    try:
        points = np.asarray_chkfinite(warp.transform(source, target, *np.concatenate(rings).T)).T
    except Exception as error:  # GDAL's errors share no public base class.
        raise InvalidInput(
            f"the coordinates of {path} cannot be converted ({error}); a file with no `crs` is in WGS84 degrees"
        ) from None
    moved = iter(np.split(points, np.cumsum([len(ring) for ring in rings])))
    return [[next(moved) for _ in polygon] for polygon in polygons]


def write_outlines(
    path: Path,
    read: Callable[[Box], Array],
    size: Size,
    labels: Sequence[str],
    factors: tuple[float, float],
    georeference: Georeference | None,
) -> None:
    """Every class but 0, as annotations that QuPath and QGIS open. `read` gives a box's (height, width) class ids.

    The other arguments are as for `Polygons`. A map's outlines are in WGS84.
    """
    properties = [
        {"objectType": "annotation", "classification": {"name": label, "color": colour}, "class": label}
        for label, colour in zip(labels, OVERLAY_COLOURS[: len(labels)].tolist(), strict=True)
    ]
    to_world, separator = _to_world(georeference, factors), "\n"
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "generator": "tileloom", "features": [')
        for box in blocks(size, _OUTLINE_BLOCK):
            ids = np.ascontiguousarray(read(box)).reshape(box.size)
            if not ids.any():
                continue
            traced = list(features.shapes(ids, ids > 0, transform=Affine.translation(box.left, box.top)))
            polygons = [[_moved(np.array(ring), to_world) for ring in shape["coordinates"]] for shape, _ in traced]
            if georeference and georeference.crs:
                polygons = _reproject(polygons, georeference.crs, _WGS84, path)
            for rings, (_, class_id) in zip(polygons, traced, strict=True):
                geometry = {"type": "Polygon", "coordinates": [ring.round(9).tolist() for ring in rings]}
                feature = {"type": "Feature", "geometry": geometry, "properties": properties[int(class_id)]}
                file.write(separator + json.dumps(feature, separators=(",", ":")))
                separator = ",\n"
        file.write("\n]}\n")
