"""The grid and the blending on two and three axes, with no server."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tileloom.core.decision import Rule
from tileloom.core.model.manifest import Input
from tileloom.core.tiling.canvas import Canvas
from tileloom.core.tiling.grid import plan_tiles
from tileloom.core.tiling.kernels import Outputs
from tileloom.core.tiling.plans import Plan
from tileloom.core.tiling.tiler import Network, Tiler
from tileloom.server.runtime.discovery import choose_devices
from toys import normal

run = choose_devices("auto")[0].run_kernel


def blend(image, plan, network, most_tiles=5, region=None, channels=1, kind="probabilities", last=False):
    """The scores for a channels-last image, where `network` maps channels-first tiles to their results."""
    layout = {(2, False): "NCHW", (3, False): "NCDHW", (2, True): "NHWC", (3, True): "NDHWC"}[
        len(plan.input_tile), last
    ]
    outputs = Outputs(channels, last, kind, channels == 1, kind == "logits" and bool(plan.preset))
    affine = np.ones(1, np.float32), np.zeros(1, np.float32)
    described = Network(Input(name="x", layout=layout, channels=image.shape[-1]), outputs, affine)
    tiler = Tiler(run, described, image, plan_tiles(image.shape[:-1], plan), most_tiles)
    canvas = Canvas(run, image.shape[:-1], outputs, Rule(False, channels, None), True)
    for block in tiler.blocks():
        indices, sums = block.tile_indices(region), None
        if indices is None or len(indices):
            tiles = tiler.cut(block, indices).value.numpy()
            assert len(tiles) <= most_tiles
            results = np.moveaxis(network(np.moveaxis(tiles, -1, 1)), 1, -1) if last else network(tiles)
            sums = tiler.fold(block, indices, np.ascontiguousarray(results))
        for box, values in tiler.merge(block, sums):
            canvas.draw(box, values)
    assert not tiler._merger._sums, "every chunk should have been finished"
    return canvas.scores


@st.composite
def cases(draw, tta=("none", "flips")):
    axes = draw(st.integers(2, 3))
    shape = tuple(draw(st.integers(1, 14)) for _ in range(axes))
    sliced = axes == 3 and draw(st.booleans())
    tile = tuple(draw(st.integers(2, 7)) for _ in range(axes - sliced))
    stride = tuple(draw(st.integers(max(side // 3, 1), side)) for side in tile)
    choices = (["mean", "gaussian"], ["shift", "pad"], tta, [None, "monai", "nnunet"])
    plan = Plan(tile, stride, *(draw(st.sampled_from(options)) for options in choices))
    return shape, plan.over_slices() if sliced else plan


@given(cases(), st.integers(1, 40), st.booleans(), st.booleans())
def test_an_identity_network_survives_any_tiling(case, most_tiles, with_region, last):
    shape, plan = case
    image = np.random.default_rng(0).random((*shape, 3), np.float32)
    region = normal(*shape) > (1.5 if with_region else -9)
    found = blend(image, plan, lambda tiles: tiles, most_tiles, region, channels=3, last=last)
    np.testing.assert_allclose(found[:, region], image[region].T, atol=1e-5)


def position_dependent(tiles):
    """Its result depends on where a pixel lies in its tile, so no mistake in blending can cancel out."""
    return np.concatenate([tiles * normal(*tiles.shape[2:], seed=seed) for seed in range(3)], axis=1)


@given(cases(tta=["none"]).filter(lambda case: not case[1].preset), st.integers(1, 40))
def test_blending_equals_a_plain_loop_over_tiles(case, most_tiles):
    shape, plan = case
    image = normal(*shape, 1)
    padded = np.pad(image[..., 0], [(0, side) for side in plan.tile])
    windows = [np.exp(-32 * ((np.arange(side) - (side - 1) / 2) / side) ** 2) for side in plan.tile]
    window = np.prod(np.meshgrid(*windows, indexing="ij"), axis=0) ** (plan.blend == "gaussian")
    starts = [
        [
            min(at, max(length - side, 0)) if plan.edge == "shift" else at
            for at in range(0, max(length - side, 0) + step, step)
        ]
        for length, side, step in zip(shape, plan.tile, plan.stride, strict=True)
    ]
    total, weight = np.zeros((3, *padded.shape)), np.zeros(padded.shape)
    for corner in itertools.product(*starts):
        box = tuple(slice(at, at + side) for at, side in zip(corner, plan.tile, strict=True))
        odds = np.exp(position_dependent(padded[box].reshape(1, 1, *plan.input_tile))).reshape(3, *plan.tile)
        total[:, *box] += window * odds / odds.sum(axis=0)
        weight[box] += window
    inside = tuple(map(slice, shape))
    found = blend(image, plan, position_dependent, most_tiles, channels=3, kind="logits")
    np.testing.assert_allclose(found, total[:, *inside] / weight[inside], atol=1e-5)


@pytest.mark.parametrize("mode", ["constant", "gaussian"])
@pytest.mark.parametrize("shape", [(21, 30), (5, 13), (19, 6, 25)])
def test_the_monai_preset_equals_monai(shape, mode):
    torch, inferers = pytest.importorskip("torch"), pytest.importorskip("monai.inferers")
    image, tile = normal(*shape, 1), (8, 9, 12)[: len(shape)]
    logits = inferers.sliding_window_inference(
        torch.from_numpy(image[None, None, ..., 0]),
        tile,
        4,
        lambda tiles: torch.from_numpy(position_dependent(tiles.numpy())),
        mode=mode,
    )
    stride = tuple(int(side * 0.75) for side in tile)
    plan = Plan(tile, stride, "mean" if mode == "constant" else "gaussian", preset="monai")
    found = blend(image, plan, position_dependent, channels=3, kind="logits")
    np.testing.assert_allclose(found, logits[0].softmax(0).numpy(), atol=1e-5)


def test_mirroring_averages_each_tiles_flipped_results():
    image, plan = normal(4, 5, 6, 1), Plan((4, 5, 6), (2, 2, 3), tta="flips", preset="nnunet", mirror_axes=(0, 2))
    tile = image[None, None, ..., 0]
    views = [np.flip(position_dependent(np.flip(tile, axes)), axes) for axes in ((), (2,), (4,), (2, 4))]
    odds = np.exp(np.mean(views, axis=0))[0]
    found = blend(image, plan, position_dependent, channels=3, kind="logits")
    np.testing.assert_allclose(found, odds / odds.sum(axis=0), atol=1e-5)


@given(st.integers(1, 20), st.integers(1, 20))
def test_a_network_without_padding_sees_a_mirrored_border(height, width):
    image = np.random.default_rng(0).random((height, width, 1), np.float32)
    found = blend(image, Plan((4, 5), (3, 5), margin=2), lambda tiles: tiles[..., :-4, 4:])
    np.testing.assert_allclose(found[0], np.pad(image[..., 0], 2, "reflect")[:-4, 4:], atol=1e-6)


def test_only_the_front_of_the_sweep_is_held():
    image, plan = np.zeros((8, 400, 8, 1), np.float32), Plan((4, 4, 4), (2, 2, 2))
    network = Network(
        Input(name="x", layout="NCDHW", channels=1), Outputs(1, False, "logits", True, False), (image[0, 0, 0],) * 2
    )
    tiler, held = Tiler(run, network, image, plan_tiles(image.shape[:-1], plan), 3), 0
    for block in tiler.blocks():
        list(tiler.merge(block, tiler.fold(block, None, tiler.cut(block, None))))
        held = max(held, sum(np.prod(sums.shape[1:]) for sums, _ in tiler._merger._sums.values()))
    assert 0 < held <= 8 * 4 * 8
