"""Static int8: its graph passes, its measure of agreement, and the command."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tileloom.client import Client, InvalidInput, InvalidSettings
from tileloom.convert import quantize
from tileloom.convert.graph import Runner
from tileloom.convert.parity import noise_image
from tileloom.convert.quantization import search
from tileloom.convert.quantization.agreement import measure, squared_error
from tileloom.convert.quantization.rewrites import use_integer_operators
from tileloom.core.model.folder import read_model
from tileloom.server import embedded
from toys import graph, make_model, normal, save

IMAGES = [noise_image(16, 16, 1, cells)[..., 0] for cells in range(2, 26)]


def network(task="segment", fragile=False):
    """If fragile, one channel of `c` is so large that int8 rounds the others away, though nothing reads it."""
    tail = "y = Conv(f, last)" if task == "segment" else "m = Conv(f, last) g = GlobalAveragePool(m) y = Flatten(g)"
    text = f"""(float[N,1,16,16] x) => (float[{"N,2,16,16" if task == "segment" else "N,2"}] y) {{
        a = Conv<pads=[1,1,1,1]>(x, first)  b0 = Conv<pads=[1,1,1,1]>(a, w0, bias)  b = Relu(b0)
        c = Conv<pads=[1,1,1,1]>(b, w1)  d = Conv<pads=[1,1,1,1]>(c, w2)  e = Relu(d)
        f = Conv<pads=[1,1,1,1]>(e, w3)  {tail} }}"""
    weights = {f"w{index}": normal(8, 8, 3, 3, seed=index) / 6 for index in range(4)}
    if fragile:
        weights["w1"][0] *= 1e4
        weights["w2"][:, 0] = 0
    return graph(text, first=normal(8, 1, 3, 3), last=normal(2, 8, 1, 1, seed=5), bias=normal(8) / 9, **weights)


@pytest.fixture(autouse=True)
def speedup(monkeypatch):
    """These networks are too small to time."""
    monkeypatch.setattr(search, "_speedup", lambda *_: 2.0)


@given(st.integers(2, 5), st.integers(2, 5), st.lists(st.integers(0, 1), min_size=6, max_size=6))
def test_transposed_convolutions_are_rewritten_exactly(height, width, numbers):
    settings = f"strides=[2,2], pads={numbers[:4]}, output_padding={numbers[4:]}"
    text = f"(float[N,3,H,W] x) => (float[N,2,?,?] y) {{ y = ConvTranspose<{settings}>(x, w, b) }}"
    model, batch = graph(text, w=normal(3, 2, height, width), b=normal(2)), normal(2, 3, 5, 4)
    expected = Runner(model).run_fixed(batch, None)
    use_integer_operators(model)
    assert any(numbers[4:]) or all(node.op_type != "ConvTranspose" for node in model.graph.node)
    np.testing.assert_allclose(Runner(model).run_fixed(batch, None), expected, atol=1e-5)


def test_agreement_counts_changed_answers_by_how_sure_they_were(models):
    manifest = read_model(models / "colour").manifest
    before, after = np.log([[0.9, 0.05, 0.05], [0.5, 0.4, 0.1]]), np.log([[0.8, 0.1, 0.1], [0.3, 0.6, 0.1]])
    found = measure(before, after, manifest)
    assert (found.share, found.loss) == pytest.approx((0.5, 0.05))
    assert squared_error(before, before + 5, manifest) == pytest.approx(0)
    assert squared_error(before, before + 5, read_model(models / "colours").manifest) == pytest.approx(25)
    maps = np.zeros((2, 1, 1, 100, 100), np.float32)
    maps[0, ..., :3], maps[1, ..., :1] = 1, 1  # 98% of the pixels agree, and the small class's Dice is a half.
    found = measure(*maps, read_model(models / "identity").manifest)
    assert (found.share, found.loss) == pytest.approx((0.5, 0.5))


def test_an_int8_model_serves_and_says_what_it_is(cli, tmp_path):
    make_model(tmp_path / "m", network(), "segment")
    paths = [save(tmp_path / f"images/{index}.png", image) for index, image in enumerate(IMAGES)]
    done = cli("quantize", tmp_path / "m", tmp_path / "images", "--out", tmp_path / "q", "--json").json
    assert (done["calibration_images"], done["held_out_images"], done["layers"]) == (12, 12, 6)
    weights = [onnx.numpy_helper.to_array(t) for t in onnx.load(tmp_path / "q/model.onnx").graph.initializer]
    assert max(np.abs(values).max() for values in weights if values.dtype == np.int8) in (63, 64)
    with embedded(tmp_path) as address, Client(address) as client:
        before, after = (client.segment(name, paths[5], probabilities=True).probabilities for name in "mq")
        assert 0 < np.abs(before - after).mean() < 0.02
        assert [info.precision for info in client.models()] == ["fp32", "int8"]
    again = quantize(tmp_path / "m", paths, tmp_path / "again")
    assert read_model(again.folder).version == read_model(tmp_path / "q").version
    with pytest.raises(InvalidSettings, match="quantised already"):
        quantize(tmp_path / "q", paths, tmp_path / "twice")


def test_a_classifiers_check_shows_how_little_a_few_images_prove(cli, tmp_path):
    make_model(tmp_path / "m", network("classify"), "classify")
    for index, image in enumerate(IMAGES):
        save(tmp_path / f"images/{index}.png", image)
    done = cli("quantize", tmp_path / "m", tmp_path / "images", "--out", tmp_path / "q", "--json").json
    expected = stats.binomtest(round(12 * done["agreement"]), 12).proportion_ci(method="wilson")
    assert done["intervals"]["agreement"] == pytest.approx(list(expected)) and done["intervals"]["loss"][1] > 0.2


def test_the_layers_that_hurt_stay_in_float(tmp_path):
    make_model(tmp_path / "m", network(fragile=True), "segment")
    done = quantize(tmp_path / "m", IMAGES, tmp_path / "q")
    assert 2 < done.float_layers < done.layers and done.agreement.loss < 0.01


def test_no_levels_are_spent_on_values_that_a_relu_turns_to_zero(tmp_path):
    """One channel of `c` lies thousands below the others. Rounding to that range would leave nothing of them."""
    text = """(float[N,1,16,16] x) => (float[N,2] y) {
        a = Conv<pads=[1,1,1,1]>(x, first)  b = Conv(a, w0)  c = Conv(b, w1, bias)  d = Add(b, c)  e = Relu(d)
        f = Conv(e, w2)  m = Conv(f, last)  g = GlobalAveragePool(m)  y = Flatten(g) }"""
    weights = {f"w{index}": normal(8, 8, 1, 1, seed=index) / 3 for index in range(3)}
    weights |= {"first": normal(8, 1, 3, 3), "last": normal(2, 8, 1, 1), "bias": np.float32([-3000] + [0] * 7)}
    make_model(tmp_path / "m", graph(text, **weights), "classify")
    done = quantize(tmp_path / "m", IMAGES, tmp_path / "q", max_loss=1)
    assert "c" in read_model(tmp_path / "m").manifest.layers.keys() - done.manifest.layers.keys()
    with embedded(tmp_path) as address, Client(address) as client:
        before, after = (client.features(name, IMAGES[3], layer="f").vector for name in "mq")
    np.testing.assert_allclose(after, before, atol=0.05 * np.abs(before).max())


def test_a_layers_features_survive(tmp_path):
    make_model(tmp_path / "m", network("classify"), "classify")
    assert "b0" not in quantize(tmp_path / "m", IMAGES, tmp_path / "q").manifest.layers
    with embedded(tmp_path) as address, Client(address) as client:
        before, after = (client.features(name, IMAGES[3], layer="b").vector for name in "mq")
    np.testing.assert_allclose(after, before, atol=0.05 * before.max())


def test_a_result_that_is_worse_or_slower_is_refused(tmp_path, monkeypatch):
    make_model(tmp_path / "m", network(), "segment")
    with pytest.raises(InvalidInput, match="more than --max-loss 0"):
        quantize(tmp_path / "m", IMAGES, tmp_path / "q", max_loss=0)
    monkeypatch.setattr(search, "_speedup", lambda *_: 0.33)
    with pytest.raises(InvalidInput, match=r"0\.33 times"):
        quantize(tmp_path / "m", IMAGES, tmp_path / "q")
    assert not (tmp_path / "q").exists()
