"""ONNX and Keras 1 sources, and what every conversion promises."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from tileloom.client import Client, InvalidInput, InvalidSettings
from tileloom.convert import conversion, convert, examination
from tileloom.server import embedded
from toys import channel_means, graph, identity, make_model, noise, normal

FIXTURES = Path(__file__).parents[1] / "fixtures"


def call(folder, method, *arguments, **options):
    with embedded(folder) as address, Client(address) as client:
        return getattr(client, method)(folder.name, *arguments, **options)


@pytest.mark.parametrize(
    ("shape", "body", "layout", "kind"),
    [
        ("N,2,6,8", "y = Identity(z)", "NCHW", "logits"),
        ("N,2,6,8", "y = LogSoftmax<axis=1>(z)", "NCHW", "logits"),
        ("N,6,8,2", "s = Softmax<axis=1>(z) y = Transpose<perm=[0,2,3,1]>(s)", "NHWC", "probabilities"),
        ("N,2,48", "y = Reshape(z, flat)", "NCP", "logits"),
        ("N,48,2", "r = Reshape(z, flat) t = Transpose<perm=[0,2,1]>(r) y = Softmax(t)", "NPC", "probabilities"),
        ("N,2,6,8", "e = Exp(z) t = ReduceSum(e, one) y = Div(e, t)", "NCHW", "probabilities"),
        ("N,1,6,8", "y = Sigmoid(d)", "NCHW", "probabilities"),
        ("N,6,8", "y = Squeeze(d, one)", "NCHW", "logits"),
        ("N,48", "y = Flatten(d)", "NCP", "logits"),
    ],
)
@pytest.mark.parametrize("freed", [False, True])
def test_every_output_layout_gives_the_same_probabilities(tmp_path, monkeypatch, freed, shape, body, layout, kind):
    text = f"(float[N,1,6,8] x) => (float[{shape}] y) {{ z = Conv(x, w, b) d = Conv(z, minus) {body} }}"
    weights = {
        "w": np.reshape([1.0, 9.0], (2, 1, 1, 1)),
        "b": [2.0, -2.0],
        "minus": np.reshape([-1.0, 1], (1, 2, 1, 1)),
    }
    if not freed:
        monkeypatch.setattr(examination, "improve", lambda model, manifest, *_: (model, manifest))
    output = make_model(tmp_path / "m", graph(text, flat=[0, 2, 48], one=[1], **weights), "segment").manifest.output
    assert (output.layout, output.kind) == ("NCHW" if freed else layout, kind)
    image = noise(11, 13)
    found = call(tmp_path / "m", "segment", image, probabilities=True).probabilities[..., 1]
    np.testing.assert_allclose(found, 1 / (1 + np.exp(4 - 8 * (image / 255))), atol=1e-5)


@pytest.mark.parametrize(("shape", "batch"), [([1, 64], None), ([-1], 1)])
def test_a_fixed_batch_is_freed_where_the_graph_allows(tmp_path, shape, batch):
    weights = normal(64, 3)
    text = "(float[1,1,8,8] x) => (float[?] y) { f = Reshape(x, shape) y = MatMul(f, w) }"
    model = graph(text, shape=shape, w=weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    if batch:
        model = graph("(float[1,1,8,8] x) => (float[1,3] y) { f = Flatten<axis=0>(x) y = MatMul(f, w) }", w=weights)
    assert make_model(tmp_path / "m", model, "classify").manifest.input.batch == batch
    images = [noise(8, 8, seed=seed) for seed in range(5)]
    found = [result.vector for result in call(tmp_path / "m", "features_many", images, layer="output")]
    np.testing.assert_allclose(found, np.reshape(images, (5, 64)) / 255 @ weights, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_other_input_types(tmp_path, dtype):
    model = graph(f"({dtype}[N,8,8,1] x) => (float[N,64] y) {{ c = Cast<to=1>(x) y = Flatten(c) }}")
    assert make_model(tmp_path / "m", model, "embed", "none").manifest.input.dtype == dtype
    assert call(tmp_path / "m", "features", noise(8, 8)).vector.tolist() == noise(8, 8).ravel().tolist()


def test_a_choice_of_outputs_lists_them_and_a_training_flag_goes(tmp_path):
    model = graph(
        """(float[N,4] x, bool training) => (float[N,4] a, float[N,4] b) {
        a = Dropout(x, rate, training) b = Softmax(a) }""",
        rate=0.5,
    )
    with pytest.raises(InvalidSettings, match=r"--output from: a \(None, 4\), b \(None, 4\)"):
        make_model(tmp_path / "m", model, "classify")
    assert make_model(tmp_path / "m", model, "classify", output="b").manifest.output.kind == "probabilities"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preprocess": None}, "--preprocess is required"),
        ({"labels": ["a", "b"]}, "2 labels, but the model has 3"),
        ({"preprocess": "resize=9x9"}, "gives 9x9 pixels, but the model takes 8x8"),
        ({"task": "segment"}, "not a result for each pixel"),
    ],
)
def test_a_refused_conversion_writes_nothing(tmp_path, options, message):
    with pytest.raises((InvalidSettings, InvalidInput), match=message):
        make_model(tmp_path / "m", channel_means(), **{"task": "classify", **options})
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_a_mismatch_or_an_interruption_harms_no_existing_model(tmp_path, monkeypatch):
    make_model(tmp_path / "m", identity(), "segment")
    before = {path: path.read_bytes() for path in (tmp_path / "m").iterdir()}
    with pytest.raises(InvalidSettings, match="--force"):
        make_model(tmp_path / "m", channel_means(), "classify")

    def interrupt(manifest):
        raise KeyboardInterrupt

    monkeypatch.setattr("tileloom.core.model.folder.dump_manifest", interrupt)
    with pytest.raises(KeyboardInterrupt):
        make_model(tmp_path / "m", channel_means(), "classify", force=True)

    def skewed(*arguments, read=conversion.read_source):
        source = read(*arguments)
        return replace(source, reference=lambda batch: source.reference(batch) + 0.1)

    monkeypatch.setattr(conversion, "read_source", skewed)
    with pytest.raises(InvalidInput, match=r"differs from its source by 0\.1"):
        make_model(tmp_path / "m", channel_means(), "classify", force=True)
    assert {path: path.read_bytes() for path in (tmp_path / "m").iterdir()} == before
    assert {path.name for path in tmp_path.iterdir()} == {"m", "m.onnx"}


def test_keras_1_gives_what_keras_1_gave(tmp_path):
    recorded = np.load(FIXTURES / "keras1.npz")
    convert(FIXTURES / "keras1.h5", tmp_path / "m", task="embed", preprocess="rescale")
    found = [result.vector for result in call(tmp_path / "m", "features_many", list(recorded["pixels"]))]
    np.testing.assert_allclose(found, recorded["outputs"], atol=1e-5)


def test_an_unknown_keras_1_layer_is_named(tmp_path):
    path = shutil.copy(FIXTURES / "keras1.h5", tmp_path)
    with h5py.File(path, "a") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][2]["class_name"] = "Lambda"
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(InvalidInput, match=r"Lambda \(batchnormalization_1\)"):
        convert(path, tmp_path / "m", task="embed", preprocess="rescale")


@pytest.mark.parametrize("name", ["a.onnx", "a.h5", "a.keras", "a.pb", "a.txt"])
def test_a_damaged_source_gets_a_message(tmp_path, name):
    (tmp_path / name).write_bytes(b"not a model at all")
    with pytest.raises(InvalidInput, match=name):
        convert(tmp_path / name, tmp_path / "m", task="classify", preprocess="none")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("preprocess =", "preproces =", "unknown key 'preproces'"), ("format = 2", "format = 3", "or 2; got 3")],
)
def test_a_misspelt_manifest_is_an_error(models, tmp_path, old, new, message):
    manifest = Path(shutil.copytree(models / "identity", tmp_path / "m")) / "model.toml"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(InvalidInput, match=message):
        call(tmp_path / "m", "models")
