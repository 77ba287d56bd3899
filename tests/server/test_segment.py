import asyncio
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tileloom.client import (
    AsyncClient,
    Client,
    Geometry,
    InvalidInput,
    InvalidSettings,
    ModelFailure,
    NotFound,
    SpatialImage,
)
from tileloom.server import embedded
from toys import encode, graph, make_model, noise, normal, save


@st.composite
def tilings(draw):
    tile = draw(st.tuples(st.integers(4, 24), st.integers(4, 24)))
    return {
        "tile": tile,
        "stride": draw(st.none() | st.integers(2, min(tile))),
        "blend": draw(st.sampled_from(["mean", "gaussian"])),
        "edge": draw(st.sampled_from(["shift", "pad"])),
        "tta": draw(st.sampled_from(["none", "flips", "d4"])),
    }


@given(st.integers(1, 60), st.integers(1, 60), tilings(), st.booleans())
def test_an_identity_model_survives_any_tiling(client, height, width, tiling, with_region):
    image = noise(height, width)
    region = noise(height, width, seed=1) > (240 if with_region else -1)
    result = client.segment("identity", image, region=region if with_region else None, probabilities=True, **tiling)
    assert result.probabilities.dtype == np.float32
    np.testing.assert_allclose(result.probabilities[..., 1], image / 255 * region, atol=1e-5)
    np.testing.assert_allclose(result.probabilities.sum(axis=2), 1, atol=1e-5)
    np.testing.assert_array_equal(result.mask, (image >= 128) & region)


def convolve(tile):
    """The model "conv", by hand."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(tile, 1), (3, 3))
    logits = np.einsum("hwij,cij->chw", windows, normal(2, 1, 3, 3)[:, 0])
    return 1 / (1 + np.exp(logits[0] - logits[1]))


@pytest.mark.parametrize("blend", ["mean", "gaussian"])
@pytest.mark.parametrize(("edge", "tops", "lefts"), [("shift", (0, 4), (0, 10, 14)), ("pad", (0, 10), (0, 10, 20))])
def test_blending_equals_a_plain_weighted_mean(client, blend, edge, tops, lefts):
    image = noise(20, 30)
    padded = np.pad(image / 255, (0, 16))
    window = np.exp(-((np.arange(16) - 7.5) ** 2) / 8) if blend == "gaussian" else np.ones(16)
    total, weight = np.zeros_like(padded), np.zeros_like(padded)
    for place in (np.s_[top : top + 16, left : left + 16] for top in tops for left in lefts):
        total[place] += convolve(padded[place]) * np.outer(window, window)
        weight[place] += np.outer(window, window)
    result = client.segment("conv", image, stride=10, blend=blend, edge=edge, probabilities=True)
    assert result.tiles == 6
    np.testing.assert_allclose(result.probabilities[..., 1], total[:20, :30] / weight[:20, :30], atol=1e-5)


def test_flips_are_averaged(client):
    image = noise(12, 12)
    views = []
    for number, (down, across) in enumerate([(1, 1), (1, -1), (-1, 1), (-1, -1)]):
        tile = np.pad(image[::down, ::across] / 255, (number, 4 - number))
        views.append(convolve(tile)[number : number + 12, number : number + 12][::down, ::across])
    result = client.segment("conv", image, tta="flips", probabilities=True)
    np.testing.assert_allclose(result.probabilities[..., 1], np.mean(views, axis=0), atol=1e-5)
    fewer = client.segment("conv", image, tta="d4", views=3, probabilities=True)
    np.testing.assert_allclose(fewer.probabilities[..., 1], np.mean(views[:3], axis=0), atol=1e-5)


@pytest.mark.parametrize("model", ["conv", "shrinking"])
def test_a_region_skips_tiles_and_changes_nothing_inside(client, model):
    image, region = noise(90, 70), np.zeros((90, 70), bool)
    region[5:20, 10:22] = True
    whole = client.segment(model, image, probabilities=True)
    part = client.segment(model, image, region=region, probabilities=True, threshold=0)
    assert part.tiles < whole.tiles / 2
    np.testing.assert_allclose(part.probabilities[region], whole.probabilities[region], atol=1e-6)
    np.testing.assert_array_equal(part.mask, region)


def test_a_whole_pass_over_a_small_region_is_resampled_back(client):
    image, region = noise(90, 70), np.zeros((90, 70), bool)
    region[50:60, 10:22] = True
    whole, part = (
        client.segment("shrinking", image, region=r, tile="whole", probabilities=True) for r in (None, region)
    )
    np.testing.assert_allclose(part.probabilities[region], whole.probabilities[region], atol=1e-6)


def test_an_empty_region_runs_no_tile(client):
    result = client.segment("brightest", noise(20, 20, 3), region=np.zeros((20, 20), bool), probabilities=True)
    assert result.tiles == 0
    assert (result.probabilities == [1, 0, 0]).all()


def test_several_classes_come_back_as_a_palette_png(client):
    ids = noise(33, 21) % 3
    result = client.segment("brightest", np.eye(3, dtype=np.uint8)[ids] * 255)
    image = Image.open(io.BytesIO(result.png))
    assert (image.mode, result.labels, result.probabilities) == ("P", ("red", "green", "blue"), None)
    assert len(image.convert("RGB").getcolors()) == 3
    np.testing.assert_array_equal(result.mask, ids)


def test_the_mask_has_the_inputs_size_when_preprocessing_resizes(client):
    image = np.zeros((100, 60), np.uint8)
    image[50:] = 255
    np.testing.assert_array_equal(client.segment("shrinking", image).mask, image > 0)


def test_the_threshold_is_inclusive(client):
    image = np.array([[0, 100, 255]], np.uint8)
    assert client.segment("identity", image, threshold=1, blend="mean").mask.tolist() == [[0, 0, 1]]
    assert client.segment("identity", image, threshold=0.3).mask.tolist() == [[0, 1, 1]]


def test_every_kind_of_source_gives_the_same_mask(client, address, tmp_path):
    image = noise(20, 30)
    path = save(tmp_path / "a.png", image)
    for source in (path, str(path), path.read_bytes(), Image.open(path), image.astype(">u2") * 257, image.T.T):
        np.testing.assert_array_equal(client.segment("identity", source).mask, image >= 128)

    async def call():
        async with AsyncClient(address) as other:
            return await other.segment("identity", path)

    np.testing.assert_array_equal(asyncio.run(call()).mask, image >= 128)


def test_a_reply_past_4_mib_works_by_default(client):
    assert client.segment("identity", noise(1100, 1100), tile=256, probabilities=True).probabilities.nbytes > 2**23


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        ("conv", {"stride": 64}, InvalidSettings, r"stride 64 is larger than the tile \(16\)"),
        ("fragile", {"tile": 32}, InvalidSettings, "only 8x8"),
        ("fragile", {"tile": "whole"}, InvalidSettings, r"node m \(GlobalMaxPool\)"),
        ("conv", {"threshold": 1.5}, InvalidSettings, "from 0 to 1"),
        ("conv", {"region": np.ones((3, 4), bool)}, InvalidInput, "4 wide, 3 high, but its image is 9 wide, 8 high"),
        ("brightest", {"threshold": 0.5}, InvalidSettings, "two classes"),
        ("colour", {}, InvalidSettings, "task of colour is classify"),
        ("absent", {}, NotFound, "identity"),
        ("fragile", {}, ModelFailure, "NaN"),
    ],
)
def test_errors_name_their_cause(client, model, options, error, message):
    with pytest.raises(error, match=message):
        client.segment(model, encode(np.zeros((8, 9), np.uint8)), **options)


def test_overlapping_classes_keep_their_own_sigmoids(tmp_path):
    logits = graph(
        "(float[N,1,H,W] x) => (float[N,3,H,W] y) { y = Conv(x, w, b) }",
        w=np.full((3, 1, 1, 1), 10.0),
        b=[-2.0, -5, -8],
    )
    make_model(tmp_path / "m", logits, "segment-multilabel", tile=8)
    image = noise(13, 21)
    with embedded(tmp_path / "m") as address, Client(address) as client:
        result = client.segment("m", image, probabilities=True, tta="d4")
    expected = 1 / (1 + np.exp([2, 5, 8] - 10 * (image[..., None] / 255)))
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-5)
    np.testing.assert_array_equal(result.mask, result.probabilities >= 0.5)


def test_a_2d_model_runs_over_a_volume_slice_by_slice(client):
    volume = noise(20, 18, 5)
    image = SpatialImage(volume, Geometry((1.0, 1.0, 3.0), "mm"))
    found = client.segment("conv", image, tta="d4", probabilities=True).probabilities
    slices = [client.segment("conv", volume[..., z].T, tta="d4", probabilities=True).probabilities for z in range(5)]
    np.testing.assert_allclose(found, np.transpose(slices, (2, 1, 0, 3)), atol=1e-6)


def test_small_components_are_removed_and_the_largest_is_kept(client):
    image = np.zeros((20, 20), np.uint8)
    image[1, 1] = image[5:7, 5:7] = image[10:15, 10:15] = 255
    sizes = [
        client.segment("identity", image, **options).mask.sum() for options in ({}, {"min_size": 2}, {"largest": True})
    ]
    assert sizes == [30, 29, 25]
