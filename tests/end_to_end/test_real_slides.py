"""Real slides and maps."""

import sys

import numpy as np
import pytest

from processes import ROOT, run
from tileloom.client import Client
from tileloom.convert import convert
from tileloom.core.io.rasters.base import Box
from toys import graph, make_model, normal

tifffile, rasterio, openslide = map(pytest.importorskip, ("tifffile", "rasterio", "openslide"))

FILES = {
    "slides/CMU-1-Small-Region.svs": "rescale",
    "slides/tcga_jp2k_2levels.svs": "rescale",
    "slides/pyramid_bioformats.ome.tif": "percentile=1:99",
    "geo/landsat_rgb_nodata.tif": "minmax,rescale",
    "geo/cog_jpeg_mask.tif": "rescale",
    "geo/4band_uint16.tif": "bands=3/2/1,zscore",
}


def read_whole(path):
    """The pixels and where there are any, by the library that a user would take."""
    if path.suffix == ".svs":
        slide = openslide.OpenSlide(path)
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions))[..., :3], None
    if path.parent.name == "slides":
        return np.moveaxis(tifffile.imread(path), 0, 2), None
    with rasterio.open(path) as dataset:
        return np.moveaxis(dataset.read(), 0, 2), dataset.dataset_mask() > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_windows_give_the_result_in_memory(data, tmp_path, name):
    network = graph(
        "(float[N,3,H,W] x) => (float[N,1,H,W] y) { z = Conv<pads=[1,1,1,1]>(x, w) y = Sigmoid(z) }",
        w=normal(1, 3, 3, 3) / 3,
    )
    make_model(tmp_path / "model", network, "segment", FILES[name], tile=128)
    pixels, region = read_whole(data / name)
    outputs = {
        "out": tmp_path / "m.tif",
        "probabilities": tmp_path / "p.npy",
        "window": 1024 if max(pixels.shape) > 1024 else 512,
    }
    tilings = [{"stride": 96}, {"tile": "whole"}, {"tile": "whole", "tta": "flips"}]
    with Client.local(tmp_path / "model") as client:
        for tiling in tilings[: 2 if "tcga" in name else 3]:
            client.segment_large("model", data / name, **outputs, **tiling)
            whole = client.segment("model", pixels, region=region, probabilities=True, **tiling).probabilities
            assert np.abs(np.load(tmp_path / "p.npy") - whole).max() < 1e-5


def test_openslides_reader_equals_the_fast_one(data):
    from tileloom.core.io.rasters.opening import open_raster
    from tileloom.core.io.rasters.slides import Slide
    from tileloom.core.limits import Limits

    path, box = data / "slides/CMU-1-Small-Region.svs", Box(1000, 900, 1600, 1300)
    slow, fast = Slide(path), open_raster(path, "image", Limits())
    assert (slow.levels, slow.spacing) == (fast.levels, fast.spacing)
    np.testing.assert_array_equal(slow.read(box).values, fast.read(box).values)
    slow.close(), fast.close()


def test_the_tissue_recipe(cli, data, tmp_path):
    convert(
        data / "models/tissue-onnx/best_unet.onnx", tmp_path / "m", task="segment", preprocess="resize=500x500,rescale"
    )
    call = ("evaluate", tmp_path / "m", data / "slides/*.svs", "--truth", data / "slides/*_tissue.png")
    report = cli(*call, "--downsample", 4, "--threshold", 0.6, "--json").json
    assert [row["f1"] > 0.99 for row in report["per_item"]] == [True, True]


def test_the_map_recipe(cli, data, tmp_path):
    run(sys.executable, ROOT / "examples/vegetation.py", tmp_path / "ndvi.onnx")
    cli(
        "convert", tmp_path / "ndvi.onnx", "--task", "segment", "--preprocess", "raw,bands=3/4", "--out", tmp_path / "m"
    )
    scene = data / "geo/4band_uint16.tif"
    cli("segment", tmp_path / "m", scene, "--tile", "whole", "--out", tmp_path)
    with rasterio.open(scene) as source, rasterio.open(tmp_path / scene.name) as mask:
        red, infrared = source.read((3, 4)).astype(float)
        assert (mask.crs, mask.transform) == (source.crs, source.transform)
        assert (mask.read(1) == ((infrared - red) / (infrared + red + 1e-6) >= 0.3)).mean() > 0.9999
