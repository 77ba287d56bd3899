"""GeoJSON as truth, and as the outlines of a mask."""

import json

import numpy as np
import pytest
from rasterio import CRS

from tileloom.core.io.rasters.base import Box, Georeference, blocks
from tileloom.core.io.rasters.polygons import Polygons, write_outlines
from tileloom.wire.errors import InvalidInput
from toys import noise

LABELS = ["background", "tumour", "stroma"]
UTM = Georeference(CRS.from_epsg(32618).to_wkt(), (0.5, 0, 500_000, 0, -0.5, 4_000_000))


def class_of(names):
    return {name: 1 if name == "foreground" else LABELS.index(name) for name in names}


def square(left, top, side, **properties):
    ring = [[left, top], [left + side, top], [left + side, top + side], [left, top + side], [left, top]]
    return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}


def burn(tmp_path, document, georeference=None):
    (tmp_path / "truth.geojson").write_text(json.dumps(document), "utf-8-sig")
    return Polygons(tmp_path / "truth.geojson", (8, 8), georeference, class_of).read(Box(0, 0, 8, 8)).values[..., 0]


@pytest.mark.parametrize("georeference", [None, UTM], ids=["slide", "map"])
@pytest.mark.parametrize("factors", [(1, 1), (4.0, 3.99)])
def test_outlines_burn_back_to_their_mask_window_by_window(tmp_path, monkeypatch, georeference, factors):
    monkeypatch.setattr("tileloom.core.io.rasters.polygons._OUTLINE_BLOCK", (16, 16))
    ids, path, whole = np.minimum(noise(30, 41) // 60, 3) % 3, tmp_path / "a.geojson", Box(0, 0, 30, 41)
    write_outlines(path, lambda box: ids[box.within(whole)], ids.shape, LABELS, factors, georeference)
    polygons = Polygons(path, ids.shape, georeference, class_of, factors)
    for box in blocks(ids.shape, (11, 13)):
        np.testing.assert_array_equal(polygons.read(box).values[..., 0], ids[box.within(whole)])
    points = np.concatenate([f["geometry"]["coordinates"][0] for f in json.loads(path.read_text())["features"]])
    corner = (-75, 36.1447) if georeference else (41 * factors[1], 30 * factors[0])
    assert points.max(axis=0) == pytest.approx(corner, abs=2e-3)


def test_a_smaller_polygon_lies_on_top_and_a_point_has_no_area(tmp_path):
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [7.5, 7.5]}, "properties": None}
    features = [square(2, 1, 2, classification={"name": "stroma"}, name="mine"), square(0, 0, 6), point]
    expected = np.pad(np.ones((6, 6)), (0, 2))
    expected[1:3, 2:4] = 2
    np.testing.assert_array_equal(burn(tmp_path, features), expected)
    assert not burn(tmp_path, {"type": "FeatureCollection", "features": []}, UTM).any()


def test_a_map_follows_the_files_crs_and_wrong_coordinates_are_refused(tmp_path):
    collection = {"type": "FeatureCollection", "features": [square(500_000, 3_999_999, 1, label="stroma")]}
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32618"}}
    np.testing.assert_array_equal(burn(tmp_path, collection | {"crs": crs}, UTM), np.pad(np.full((2, 2), 2), (0, 6)))
    for document, georeference, message in (
        (collection, UTM, "WGS84"),
        (collection, None, "outside the image"),
        (collection | {"crs": {"properties": {"name": "other.prj"}}}, UTM, "EPSG"),
        ({"annotations": []}, None, "not GeoJSON"),
    ):
        with pytest.raises(InvalidInput, match=message):
            burn(tmp_path, document, georeference)
