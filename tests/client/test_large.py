"""Slides and maps: in windows they give what the whole image gives in memory."""

import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from processes import eventually, served
from tileloom.client import Client, Example, InvalidInput, InvalidSettings, LimitExceeded
from tileloom.client.large.context import Context
from tileloom.core.io.rasters.base import Box
from tileloom.core.tiling.grid import plan_tiles
from tileloom.core.tiling.plans import Plan
from tileloom.wire.settings import Tiling
from toys import graph, identity, make_model, noise, normal, save

tifffile, rasterio, openslide = map(pytest.importorskip, ("tifffile", "rasterio", "openslide"))

UTM = {"crs": "EPSG:32618", "transform": rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000)}


def write_slide(path, pixels, mpp=0.25):
    """An OME-TIFF pyramid."""
    size = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(pixels, tile=(128, 128), subifds=1, metadata=size)
        file.write(pixels[::2, ::2], tile=(128, 128), subfiletype=1)
    return path


def write_map(path, pixels, **options):
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(path, "w", driver="GTiff", dtype=bands.dtype, **shape, **UTM | options) as dataset:
        dataset.write(bands)
    return path


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    root = tmp_path_factory.mktemp("networks")
    text = """(float[N,3,H,W] x) => (float[N,2,H,W] y) {
        a = Conv<pads=[1,1,1,1]>(x, w)  b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        y = ConvTranspose<strides=[2,2]>(b, v) }"""
    pooled = graph(text, w=normal(4, 3, 3, 3), v=normal(4, 2, 2, 2))
    for name, steps in {"pooled": "rescale", "minmax": "minmax,rescale", "clahe": "gray,clahe,rgb,rescale"}.items():
        make_model(root / name, pooled, "segment", steps, tile=64)
    make_model(
        root / "unpadded",
        graph("(float[N,3,H,W] x) => (float[N,2,h,w] y) { y = Conv(x, w) }", w=normal(2, 3, 5, 5)),
        "segment",
        tile=64,
    )
    with Client.local(root) as client:
        yield client


@pytest.fixture
def run(cli, address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, **options: cli(*arguments, "--server", address, "--json", **options)


TILINGS = [
    {},
    {"tile": (48, 80), "stride": (20, 60), "edge": "pad"},
    {"stride": 64},
    {"tta": "flips", "stride": 40},
    {"tta": "d4", "tile": (48, 80)},
    {"preset": "monai", "tta": "flips"},
    {"tile": "whole"},
    {"tile": "whole", "tta": "d4"},
]


@pytest.mark.parametrize(
    ("model", "tiling"),
    [*(("pooled", tiling) for tiling in TILINGS), ("minmax", {}), ("unpadded", {"preset": "monai"})],
)
def test_windows_give_the_whole_images_result(networks, tmp_path, model, tiling):
    pixels = noise(70, 555, 3) // 2 + np.linspace(0, 100, 555, dtype=np.uint8)[:, None]
    pixels = pixels.swapaxes(0, 1) if len(tiling) % 2 else pixels
    slide = write_slide(tmp_path / "slide.ome.tif", pixels)
    networks.segment_large(model, slide, tmp_path / "m.tif", probabilities=tmp_path / "p.npy", window=256, **tiling)
    scores = np.load(tmp_path / "p.npy")
    np.testing.assert_allclose(
        scores, networks.segment(model, pixels, probabilities=True, **tiling).probabilities, atol=1e-5
    )
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "m.tif"), scores[..., 1] >= 0.5)


@given(st.data(), st.integers(1, 300), st.integers(2, 40), st.sampled_from(["shift", "pad"]), st.booleans())
@settings(max_examples=300)
def test_a_window_has_the_whole_images_tiles_on_its_core(data, length, tile, edge, flips):
    stride, start = data.draw(st.integers(1, tile)), data.draw(st.integers(0, length - 1))
    end = data.draw(st.integers(start + 1, length))
    plan = Plan((tile, tile), (stride, stride), edge=edge, tta="flips" if flips else "none")
    context = Context(Tiling(), plan.tile, plan.stride, tight=not flips)
    outer = context.around(Box(start, start, end, end), (length, length))

    def tiles_on_core(size, offset):
        starts = [axis.starts + offset for grid in plan_tiles(size, plan) for axis in grid.axes]
        return [[first for first in axis if start - tile < first < end] for axis in starts]

    assert tiles_on_core(outer.size, outer.top) == tiles_on_core((length, length), 0)


@pytest.mark.parametrize(
    ("model", "options", "name"),
    [("clahe", {}, "clahe"), ("pooled", {"preset": "nnunet"}, "nnunet"), ("pooled", {"largest": True}, "--largest")],
)
def test_what_needs_the_whole_image_is_refused_by_name(networks, tmp_path, model, options, name):
    slide = write_slide(tmp_path / "slide.ome.tif", noise(300, 300, 3))
    with pytest.raises(InvalidSettings, match=name):
        networks.segment_large(model, slide, tmp_path / "m.tif", window=256, **options)
    assert networks.segment_large(model, slide, tmp_path / "m.tif", **options).size == (300, 300)


def test_a_slide_runs_at_the_wanted_resolution(run):
    pixels = noise(1200, 1500)
    write_slide("a.ome.tif", pixels), write_slide("unknown.ome.tif", pixels, None)
    run("segment", "identity", "a.ome.tif", "--mpp", 0.5, "--window", 256, "--out", "half", "--overlay")
    mask = openslide.OpenSlide("half/a.tif")
    assert (mask.level_dimensions, float(mask.properties["openslide.mpp-x"])) == (
        ((750, 600), (375, 300), (188, 150)),
        0.5,
    )
    for level in range(3):
        shown = np.asarray(mask.read_region((0, 0), level, mask.level_dimensions[level]))[..., 0] > 0
        np.testing.assert_array_equal(shown, pixels[:: 2 << level, :: 2 << level] > 127)
    for out, window in (("windows", ["--window", 256]), ("whole", [])):
        run("segment", "identity", "a.ome.tif", "--mpp", 0.37, "--out", out, *window)
    np.testing.assert_array_equal(tifffile.imread("windows/a.tif"), tifffile.imread("whole/a.tif"))
    call = ("segment", "identity", "unknown.ome.tif", "--mpp", 0.5, "--out", "other")
    assert "--source-mpp" in run(*call, status=1).json[0]["error"]
    run(*call, "--source-mpp", 0.25)


def test_the_manifests_resolution_holds_for_any_scan(cli, tmp_path):
    make_model(tmp_path / "model", identity(), "segment", tile=64, mpp=1.0)
    pixels = np.kron(noise(40, 50), np.ones((4, 4), np.uint8))
    tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    cli("segment", tmp_path / "model", tmp_path / "a.tif", "--out", tmp_path / "masks")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "masks/a.tif"), noise(40, 50) > 127)


def test_each_overlapping_class_has_a_channel(cli, tmp_path):
    model = graph("(float[N,1,H,W] x) => (float[N,2,H,W] y) { z = Sub(x, k) y = Sigmoid(z) }", k=[[[0.3]], [[0.7]]])
    make_model(tmp_path / "model", model, "segment-multilabel", tile=64)
    scene = write_map(tmp_path / "a.tif", noise(300, 600))
    cli("segment", tmp_path / "model", scene, "--window", 256, "--overlay", "--out", tmp_path / "masks")
    with rasterio.open(tmp_path / "masks/a.tif") as mask:
        np.testing.assert_array_equal(mask.read(), [noise(300, 600) / 255 >= cut for cut in (0.3, 0.7)])
    call = ("evaluate", tmp_path / "model", scene, "--truth", tmp_path / "masks", "--window", 256, "--json")
    assert cli(*call, "--out", tmp_path / "report").json["metrics"]["f1"] == 1


def test_a_map_keeps_its_place_and_its_nodata_is_not_run(run):
    pixels = np.maximum(noise(300, 600), 1)
    write_map("full.tif", pixels)
    pixels[:, :400] = 255
    write_map("part.tif", pixels, nodata=255)
    full, part = run("segment", "identity", "*.tif", "--window", 256, "--out", "masks", "--outlines").json
    assert part["tiles"] < 0.4 * full["tiles"]
    with rasterio.open("masks/part.tif") as mask:
        assert (mask.crs, mask.transform, mask.overviews(1)) == (UTM["crs"], UTM["transform"], [2, 4])
        assert (mask.colormap(1)[1], mask.block_shapes) == ((255, 255, 255, 255), [(256, 256)])
        np.testing.assert_array_equal(mask.read(1), (pixels > 127) & (pixels < 255))
    for truth in ("masks/part.tif", "masks/part.geojson"):
        assert run("evaluate", "identity", "part.tif", "--truth", truth, "--window", 256).json["metrics"]["f1"] == 1
    write_map("moved.tif", (pixels > 127).astype(np.uint8), transform=rasterio.Affine(2, 0, 500_010, 0, -2, 4e6))
    assert (
        "same ground"
        in run("evaluate", "identity", "part.tif", "--truth", "moved.tif", status=1).json["failed"][0]["error"]
    )


def test_only_a_slides_tissue_or_region_is_run(run):
    pixels = np.full((600, 800, 3), 240, np.uint8)
    pixels[100:200, 500:700] = (120, 60, 200)
    write_slide("a.ome.tif", pixels)
    save(Path("a.png"), np.pad(np.ones((25, 50), bool), ((25, 100), (125, 25))))
    call = ("segment", "brightest", "a.ome.tif", "--window", 256, "--out", "masks")
    every = run(*call).json[0]["tiles"]
    for option in (["--tissue"], ["--region", "a.png"]):
        assert run(*call, *option).json[0]["tiles"] < every / 10
        np.testing.assert_array_equal(tifffile.imread("masks/a.tif") == 2, pixels[..., 0] == 120)


def test_a_slide_is_one_item(run, client):
    pixels, truth = noise(520, 600), noise(520, 600) // 2 + noise(520, 600, seed=1) // 2 > 127
    write_slide("a.ome.tif", pixels), save(Path("a_mask.png"), truth)
    call = ("evaluate", "identity", "a.ome.tif", "--truth", "a_mask.png", "--window", 256)
    report, whole = run(*call, "--out", "report").json, client.evaluate("identity", [Example(pixels, truth)])
    assert [row["item"] for row in report["per_item"]] == ["a.ome.tif"]
    assert (report["confusion"], report["metrics"]) == (whole.data["confusion"], pytest.approx(whole.metrics))
    assert "--metrics" in run(*call, "--metrics", "hd95", status=2).err
    pictures = client.evaluate_large("identity", [Example("a.ome.tif", "a_mask.png")], window=256, pictures=2).pictures
    assert [picture.row["item"].split(" x ")[0] for picture in pictures] == ["a.ome.tif", *["a.ome.tif, at"] * 2]


def test_an_interrupted_slide_resumes(client, tmp_path, monkeypatch):
    slide, calls = write_slide(tmp_path / "slide.ome.tif", noise(700, 1000)), []

    def stop(done, total):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.segment_large("identity", slide, tmp_path / "m.tif", window=256, progress=stop)
    client.segment_large("identity", slide, tmp_path / "m.tif", window=256, progress=lambda *step: calls.append(step))
    assert calls == [(done, 12) for done in range(8, 13)]
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "m.tif"), noise(700, 1000) > 127)
    assert not list(tmp_path.glob("*.resume"))


def test_a_slide_is_spread_over_replicas_and_outlives_one(models, tmp_path):
    slide = write_slide(tmp_path / "slide.ome.tif", noise(1000, 2000))
    with (
        served(models / "identity", tmp_path / "a.log") as first,
        served(models / "identity", tmp_path / "b.log") as second,
    ):

        def kill(done, total):
            if done == 12:
                assert first.metric("tiles_total") and second.metric("tiles_total")
                first.process.kill()

        with Client(f"{first.address},{second.address}") as both:
            eventually(lambda: both.models() and first.metric("requests_total") and second.metric("requests_total"))
            both.segment_large("identity", slide, tmp_path / "m.tif", window=256, tile=64, progress=kill)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "m.tif"), noise(1000, 2000) > 127)


def colours(png):
    return {colour for _, colour in Image.open(io.BytesIO(png)).convert("RGB").getcolors(2**20)}


def test_the_overview_shows_no_error_along_windows_and_the_worst_window_has_the_most_wrong_pixels(networks, tmp_path):
    image, options = write_map(tmp_path / "scene.tif", noise(700, 1100, 3)), {"window": 512, "threshold": 0.0}
    truth = np.ones((700, 1100), np.uint8)

    def pictures():
        example = Example(image, truth=write_map(tmp_path / "truth.tif", truth))
        return networks.evaluate_large("pooled", [example], pictures=2, **options).pictures

    overview = pictures()[0].panels
    assert all(np.ptp(colour) < 8 and min(colour) > 190 for colour in colours(overview["errors"]))
    assert all(min(colour) > 245 for colour in colours(overview["prediction"]))
    truth[:150, :150] = truth[512:, 1024:] = 0
    assert pictures()[1].row["item"].endswith("at x 0, y 0")


def test_what_stops_a_map_is_named_with_a_cure_that_works(networks, tmp_path, monkeypatch):
    degrees = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-4, 0, 10, 0, -1e-4, 50)}
    image, out = write_map(tmp_path / "scene.tif", noise(1200, 1200, 3), **degrees), tmp_path / "mask.tif"
    with pytest.raises(InvalidInput, match="not projected"):
        networks.segment_large("pooled", image, out, mpp=20)
    with pytest.raises(InvalidSettings, match="leave out --window"):
        networks.segment_large("clahe", image, out, window=512)
    make_model(tmp_path / "model", identity(), "segment", "gray,rescale", tile=64)
    monkeypatch.setenv("TILELOOM_MAX_BYTES", "4000000")
    with Client.local(tmp_path / "model") as client:
        with pytest.raises(LimitExceeded, match="--window, such as 1024"):
            client.segment_large("model", image, out)
        assert client.segment_large("model", image, out, window=1024).size == (1200, 1200)
