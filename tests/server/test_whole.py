"""Whole-image passes, graph passes and half precision."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from tileloom.client import Client, InvalidSettings, ModelFailure
from tileloom.convert import convert
from tileloom.convert.graph import Runner
from tileloom.convert.upsampling import convolve_before_enlarging
from tileloom.core.model.precision import to_half
from tileloom.core.model.tensors import check_probabilities
from tileloom.server import ServerSettings, in_background
from tileloom.server.runtime.device import Device
from toys import graph, make_model, noise, normal, save

NEAREST = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(c, , twice)'
ENLARGERS = {
    "nearest": NEAREST,
    "linear": 'Resize<mode="linear">(c, , twice)',
    "transposed": "ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(c, up)",
}


def unet(enlarge=NEAREST, middle="Relu(b)", sides="16,16"):
    text = f"""(float[N,1,{sides}] x) => (float[N,1,{sides}] y) {{
        a = Conv<pads=[1,1,1,1]>(x, w1)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
        b = Conv<pads=[2,2,2,2], dilations=[2,2]>(p, w2)  c = {middle}  u = {enlarge}
        j = Concat<axis=1>(u, a)  z = Conv<pads=[1,1,1,1]>(j, w3, bias)  y = Sigmoid(z) }}"""
    shapes = {"w1": (2, 1, 3, 3), "w2": (2, 2, 3, 3), "w3": (1, 4, 3, 3), "up": (2, 2, 4, 4), "bias": (1,), "two": (2,)}
    return graph(
        text, twice=[1.0, 1, 2, 2], place=normal(8, 8), **{name: normal(*shape) / 3 for name, shape in shapes.items()}
    )


@pytest.fixture(scope="module", params=[False, True], ids=["any shape", "few shapes"])
def small_tiles(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("whole")
    for name, enlarge in ENLARGERS.items():
        make_model(root / name, unet(enlarge), "segment")
    settings = ServerSettings(root, "127.0.0.1:0", [Device(pads_batches=request.param)])
    with pytest.MonkeyPatch.context() as patch, in_background(settings) as address, Client(address) as client:
        patch.setattr("tileloom.core.tiling.plans._WHOLE_SIDE", {2: 16})
        yield client


@given(st.sampled_from(list(ENLARGERS)), st.integers(1, 200), st.integers(1, 200))
def test_tiles_with_halos_equal_one_pass(small_tiles, name, height, width):
    image = noise(height, width)
    padded = np.pad(image / np.float32(255), ((0, height % 2), (0, width % 2)))
    (expected,) = Runner(unet(ENLARGERS[name], sides="H,W")).run({"x": padded[None, None]})
    result = small_tiles.segment(name, image, tile="whole", probabilities=True)
    assert result.tiles > 1 or max(height, width) < 100
    np.testing.assert_allclose(result.probabilities[..., 1], expected[0, 0, :height, :width], atol=1e-5)


@given(st.integers(0, 150), st.integers(0, 90), st.integers(1, 40), st.sampled_from(["none", "d4"]))
def test_a_whole_pass_keeps_to_the_region_and_changes_nothing_inside(small_tiles, top, left, side, tta):
    image, region = noise(171, 111), np.zeros((171, 111), bool)
    region[top : top + side, left : left + side] = True
    options = {"tile": "whole", "tta": tta, "probabilities": True}
    whole, part = (small_tiles.segment("linear", image, region=mask, **options) for mask in (None, region))
    assert part.tiles < whole.tiles
    np.testing.assert_allclose(part.probabilities[region], whole.probabilities[region], atol=1e-5)


def test_a_freed_model_takes_other_tiles_that_align(small_tiles):
    assert small_tiles.segment("nearest", noise(32, 32), tile=32).tiles == 1
    assert small_tiles.segment("nearest", noise(32, 32)).tiles == 9
    with pytest.raises(InvalidSettings, match="divide by 2"):
        small_tiles.segment("nearest", noise(32, 32), tile=31)


@pytest.mark.parametrize(
    ("changes", "node"),
    [
        ({"middle": "InstanceNormalization(b, two, two)"}, r"c \(InstanceNormalization\)"),
        ({"middle": "Softmax<axis=2>(b)"}, r"c \(Softmax\)"),
        ({"middle": "Add(b, place)"}, r"c \(Add\) has weights of its own"),
        ({"enlarge": 'Resize<mode="linear", coordinate_transformation_mode="align_corners">(c, , twice)'}, "Resize"),
    ],
)
def test_a_network_that_is_not_fully_convolutional_is_refused_by_node(tmp_path, changes, node):
    with pytest.raises(InvalidSettings, match=node):
        make_model(tmp_path / "m", unet(**changes), "segment", tile="whole")


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_a_keras_unet_is_freed(tmp_path, library):
    keras = pytest.importorskip(library)
    layers, image = keras.layers, keras.Input((16, 16, 1))
    fine = layers.Conv2D(2, 3, padding="same")(image)
    coarse = layers.BatchNormalization()(layers.MaxPooling2D()(fine))
    enlarged = [layers.UpSampling2D()(coarse), layers.Conv2DTranspose(2, 3, 2, "same")(coarse), fine]
    model = keras.Model(
        image, layers.Conv2D(1, 3, padding="same", activation="sigmoid")(layers.Concatenate()(enlarged))
    )
    assert (
        convert(model, tmp_path / "m", task="segment", preprocess="rescale", tile="whole").manifest.whole.alignment == 2
    )


def test_convolving_before_enlarging_is_exact():
    batch = normal(3, 1, 16, 16)
    rewritten = convolve_before_enlarging(unet(), batch)
    assert {"Resize", "Concat"}.isdisjoint(node.op_type for node in rewritten.graph.node)
    np.testing.assert_allclose(Runner(rewritten).run({"x": batch}), Runner(unet()).run({"x": batch}), atol=1e-6)
    assert convolve_before_enlarging(unet(ENLARGERS["linear"]), batch) is None


def test_half_precision_is_close_and_is_recorded(cli, models, tmp_path):
    call = ("evaluate", models / "conv", save(tmp_path / "a.png", noise(60, 60)), "--json")
    call += ("--truth", save(tmp_path / "b.png", noise(60, 60) > 99))
    full, half = cli(*call).json, cli(*call, "--precision", "fp16").json
    assert (full["model"]["precision"], half["model"]["precision"]) == ("fp32", "fp16")
    assert 0 < abs(half["metrics"]["roc_auc"] - full["metrics"]["roc_auc"]) < 1e-4


def test_overflow_in_half_precision_is_an_error(tmp_path):
    model = graph(
        "(float[N,1,8,8] x) => (float[N,1,8,8] y) { z = Conv<pads=[1,1,1,1]>(x, w) y = Sigmoid(z) }",
        w=np.ones((1, 1, 3, 3)),
    )
    # The CPU provider would compute this in float32, so onnx's own evaluator stands in for a GPU.
    half = ReferenceEvaluator(to_half(model.SerializeToString()))
    with np.errstate(all="ignore"):
        fine, overflowed = (half.run(None, {"x": np.full((1, 1, 8, 8), x, np.float32)})[0] for x in (100, 3e4))
    assert (fine == 1).all()
    with pytest.raises(ModelFailure, match="fp16"):
        check_probabilities(overflowed, overflowed)


@pytest.mark.parametrize(
    ("nodes", "weight", "factor"),
    [
        ("z = Div(x, w)", 1e6, 1e-6),
        ("z = Mul(x, w)", 1e-7, 1e-7),
        ("large = Mul(x, w)  z = Div(large, w)", 1e6, 1),
        ("k = Constant<value = float {1e6}>()  z = Div(x, k)", 0.0, 1e-6),
    ],
)
def test_a_weight_that_half_precision_cannot_hold_stays_in_float32(nodes, weight, factor):
    model = graph(f"(float[N,4] x) => (float[N,4] y) {{ {nodes}  y = Relu(z) }}", w=weight)
    half = onnx.load_from_string(to_half(model.SerializeToString()))
    inputs = np.full((1, 4), 6e4, np.float32)
    assert ReferenceEvaluator(half).run(None, {"x": inputs})[0] == pytest.approx(inputs * factor, rel=2e-3)
    assert any(node.op_type == "Cast" for node in half.graph.node)
