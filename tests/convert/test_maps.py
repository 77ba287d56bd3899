"""Segmentation outputs that are smaller than their inputs, and the rewrite of up-sampling."""

import time

import cv2
import numpy as np
import onnx
import pytest

from tileloom.client import Client, InvalidInput
from tileloom.convert.graph import Runner
from tileloom.server import embedded
from toys import graph, make_model, noise, normal


@pytest.mark.parametrize("last", [False, True])
def test_small_logits_are_up_sampled_bilinearly(tmp_path, last):
    conv = "Conv<strides=[4,4], pads=[1,1,1,1]>"
    text = f"(float[N,1,16,16] x) => (float[N,2,4,4] y) {{ y = {conv}(x, w) }}"
    if last:
        text = f"""(float[N,16,16,1] x) => (float[N,4,4,2] y) {{
            t = Transpose<perm=[0,3,1,2]>(x)  z = {conv}(t, w)  y = Transpose<perm=[0,2,3,1]>(z) }}"""
    model, image = graph(text, w=normal(2, 1, 3, 3)), noise(16, 16)
    make_model(tmp_path / "m", model, "segment")
    (logits,) = Runner(model).run({"x": np.expand_dims(image / np.float32(255), (0, 3 if last else 1))})[0]
    margin = cv2.resize(np.diff(logits, axis=2 if last else 0).squeeze(), (16, 16))
    with embedded(tmp_path / "m") as address, Client(address) as client:
        found = client.segment("m", image, probabilities=True).probabilities[..., 1]
    np.testing.assert_allclose(found, 1 / (1 + np.exp(-margin)), atol=1e-5)


def test_a_network_without_padding_gives_the_centre_even_at_half_the_size(tmp_path):
    model = graph("(float[N,1,16,16] x) => (float[N,2,8,8] y) { y = Conv(x, w) }", w=normal(2, 1, 9, 9))
    assert make_model(tmp_path / "m", model, "segment").manifest.output.margin == 4
    image = noise(16, 16)
    (logits,) = Runner(model).run({"x": image[None, None] / np.float32(255)})[0]
    with embedded(tmp_path / "m") as address, Client(address) as client:
        found = client.segment("m", image, probabilities=True).probabilities[4:12, 4:12, 1]
    np.testing.assert_allclose(found, 1 / (1 + np.exp(logits[0] - logits[1])), atol=1e-5)


def test_maps_that_are_both_trimmed_and_coarse_are_refused(tmp_path):
    model = graph("(float[N,1,16,16] x) => (float[N,2,4,4] y) { y = Conv<strides=[2,2]>(x, w) }", w=normal(2, 1, 9, 9))
    with pytest.raises(InvalidInput, match="neither the input's centre"):
        make_model(tmp_path / "m", model, "segment")


@pytest.mark.parametrize(("width", "rewritten"), [(2, True), (200, False)])
def test_the_up_sampling_rewrite_follows_a_rule_and_no_clock(tmp_path, monkeypatch, width, rewritten):
    text = """(float[N,1,16,16] x) => (float[N,1,16,16] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1)  b = Conv<strides=[2,2]>(a, w2)
        u = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(b, , twice)
        y = Conv<pads=[1,1,1,1]>(u, w3) }"""
    weights = {"w1": normal(width, 1, 3, 3), "w2": normal(2, width, 2, 2), "w3": normal(1, 2, 3, 3)}
    for name, ticks in {"a": [0, 1, 1, 9], "b": [0, 9, 9, 10]}.items():  # Either graph would time as the faster.
        monkeypatch.setattr(time, "perf_counter", iter(ticks * 999).__next__)
        make_model(tmp_path / name, graph(text, twice=[1.0, 1, 2, 2], **weights), "segment")
        assert (
            "ConvTranspose" in {n.op_type for n in onnx.load(tmp_path / name / "model.onnx").graph.node}
        ) == rewritten


@pytest.mark.parametrize(("slopes", "operator"), [([0.2], "LeakyRelu"), ([[[0.2]], [[0.3]]], "PRelu")])
def test_a_prelu_with_one_slope_becomes_a_leaky_relu(tmp_path, slopes, operator):
    text = "(float[N,1,8,8] x) => (float[N,2,8,8] y) { z = Conv(x, w) s = Identity(slopes) y = PRelu(z, s) }"
    model = graph(text, w=np.reshape([-1.0, 2], (2, 1, 1, 1)), slopes=slopes)
    make_model(tmp_path / "m", model, "segment")
    stored, batch = onnx.load(tmp_path / "m/model.onnx"), normal(1, 1, 8, 8)
    assert stored.graph.node[-1].op_type == operator
    np.testing.assert_allclose(Runner(stored).run_fixed(batch, None), Runner(model).run_fixed(batch, None), atol=1e-6)
