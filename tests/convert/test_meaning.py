"""What a graph's output means, what scale its input is on, and whether it may share a batch."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tileloom.client import Client, InvalidInput, InvalidSettings
from tileloom.convert import convert
from tileloom.convert.graph import Runner
from tileloom.server import embedded
from toys import graph, make_model, noise, normal


def classifier(tail, classes=3, head="f = Flatten(x)", **weights):
    text = f"(float[N,1,8,8] x) => (float[?,?] y) {{ {head} z = Gemm(f, w, b) {tail} }}"
    return graph(text, w=normal(64, classes) / 2, b=normal(classes, seed=1), **weights)


def scores(folder, images):
    with embedded(folder) as address, Client(address) as client:
        return np.array(
            [
                [result.scores[label] for label in sorted(result.scores)]
                for result in client.classify_many(folder.name, images)
            ]
        )


def softmax(values, axis=-1):
    return np.exp(values) / np.exp(values).sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("tail", "task", "kind"),
    [
        ("y = Mul(z, half)", "classify", "logits"),
        ("y = Relu(z)", "classify", "logits"),
        ("s = Softmax(z) y = Log(s)", "classify", "logits"),
        ("s = LogSoftmax(z) y = Exp(s)", "classify", "probabilities"),
        ("s = Softmax(z) y = Slice(s, zero, one, one)", "classify", "probabilities"),
        ("s = Sigmoid(z) t = Add(s, s) y = Mul(t, half)", "multilabel", "probabilities"),
        ("y = Sigmoid(z)", "classify", "scores"),
        ("y = Tanh(z)", "classify", None),
        ("y = Clip(z, low, half)", "multilabel", None),
        ("s = Softmax(z) y = Div(s, half)", "classify", None),
        ("t = Tanh(z) y = Abs(t)", "multilabel", None),
    ],
)
def test_an_outputs_meaning_is_proved_or_refused(tmp_path, tail, task, kind):
    model = classifier(tail, half=0.5, low=0.0, zero=[0], one=[1])
    if kind:
        assert make_model(tmp_path / "m", model, task).manifest.output.kind == kind
    else:
        with pytest.raises(InvalidSettings, match="--activation"):
            make_model(tmp_path / "m", model, task)


@pytest.mark.parametrize(
    ("tail", "task", "activation", "outcome"),
    [
        ("y = Tanh(z)", "classify", "softmax", "logits"),
        ("y = Tanh(z)", "multilabel", "sigmoid", "logits"),
        ("t = Tanh(z) y = Abs(t)", "multilabel", "none", "probabilities"),
        ("y = Softmax(z)", "classify", "softmax", "probabilities"),
        ("y = Softmax(z)", "multilabel", "sigmoid", "softmax of its own"),
        ("y = Identity(z)", "classify", "none", "which are not probabilities"),
        ("y = Identity(z)", "classify", "sigmoid", "--task multilabel"),
        ("y = Identity(z)", "multilabel", "softmax", "--activation sigmoid"),
    ],
)
def test_a_stated_activation_is_taken_unless_the_graph_disproves_it(tmp_path, tail, task, activation, outcome):
    try:
        found = make_model(tmp_path / "m", classifier(tail), task, activation=activation).manifest.output.kind
    except InvalidSettings as error:
        found = str(error)
    assert outcome in found and (" " in outcome) == (" " in found)


def test_several_sigmoids_for_each_pixel_are_not_taken_for_exclusive_classes(tmp_path):
    model = graph("(float[N,1,8,8] x) => (float[N,2,8,8] y) { z = Conv(x, w) y = Sigmoid(z) }", w=normal(2, 1, 1, 1))
    with pytest.raises(InvalidSettings, match=r"--task segment-multilabel.*--activation none"):
        make_model(tmp_path / "m", model, "segment")
    assert make_model(tmp_path / "m", model, "segment", activation="none").manifest.output.kind == "scores"
    assert make_model(tmp_path / "n", model, "segment-multilabel").manifest.output.kind == "probabilities"
    with embedded(tmp_path / "n") as address, Client(address) as client:
        found = client.segment("n", noise(8, 8), probabilities=True).probabilities
    np.testing.assert_allclose(found, 1 / (1 + np.exp(noise(8, 8, 1) / -255 * normal(2))), atol=1e-5)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": noise(8, 1, 8, 8) / np.float32(255)}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
@pytest.mark.parametrize("tail", ["y = Softmax(z)", "y = Identity(z)"])
def test_static_int8_models_convert_and_get_one_softmax(tmp_path, form, tail):
    head = "c = Conv<pads=[1,1,1,1]>(x, k) r = Relu(c) f = Flatten(r)"
    onnx.save(classifier(tail, 40, head, k=normal(1, 1, 3, 3, seed=3)), tmp_path / "float.onnx")
    unsigned = {"activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", Calibration(), form, **unsigned)
    convert(tmp_path / "int8.onnx", tmp_path / "m", task="classify", preprocess="rescale")
    (raw,) = Runner(onnx.load(tmp_path / "int8.onnx")).run({"x": noise(1, 1, 8, 8) / np.float32(255)})
    expected = raw if "Softmax" in tail else softmax(raw)
    assert scores(tmp_path / "m", [noise(8, 8)]).max() == pytest.approx(expected.max(), abs=0.01)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_model_whose_answers_depend_on_the_batch_never_shares_one(tmp_path, dynamic):
    head = "m = ReduceMean<axes=[0]>(x) c = Sub(x, m) d = Add(c, x) f = Flatten(d)"
    onnx.save(classifier("y = Softmax(z)", **{} if dynamic else {"head": head}), source := tmp_path / "m.onnx")
    if dynamic:
        quantization.quantize_dynamic(source, source := tmp_path / "int8.onnx")
    assert convert(source, tmp_path / "m", task="classify", preprocess="rescale").manifest.input.batch == 1
    images = [noise(8, 8, seed=seed) // dim for seed, dim in enumerate([1, 1, 9, 1, 1])]
    alone = Runner(onnx.load(source)).run_alone(np.float32(images)[:, None] / 255, None)
    np.testing.assert_allclose(scores(tmp_path / "m", images), alone, atol=1e-3)


def test_a_fixed_batch_whose_images_mix_is_refused(tmp_path):
    text = """(float[2,1,2,2] x) => (float[2,4] y) {
        f = Reshape(x, flat)  mixed = MatMul(f, w)  y = Reshape(mixed, back) }"""
    with pytest.raises(InvalidInput, match="depends on the others"):
        make_model(
            tmp_path / "m",
            graph(text, flat=[1, 8], back=[2, 4], w=np.kron([[0.0, 1], [1, 0]], np.eye(4))),
            "classify",
            layout="NCHW",
        )


@pytest.mark.parametrize("scaling", ["Mul(x, small)", "Div(x, large)", "Sub(x, large)"])
def test_pixels_are_not_scaled_twice(tmp_path, scaling):
    model = classifier("y = Softmax(z)", head=f"s = {scaling} f = Flatten(s)", small=1 / 255, large=127.5)
    for steps in ("rescale", "normalize=127.5:127.5"):
        with pytest.raises(InvalidSettings, match="twice"):
            make_model(tmp_path / "m", model, "classify", steps)
    make_model(tmp_path / "m", model, "classify", "none")
    make_model(tmp_path / "n", model, "classify", "normalize=0:255")


def test_a_model_that_scales_up_first_takes_rescaled_pixels(tmp_path):
    head = "s = Mul(x, large) c = Sub(s, large) d = Div(c, large) f = Flatten(d)"
    assert (
        make_model(tmp_path / "m", classifier("y = Softmax(z)", head=head, large=255.0), "classify").difference < 1e-5
    )


def test_labels_come_from_ultralytics_metadata(tmp_path):
    model = classifier("y = Softmax(z)")
    onnx.helper.set_model_props(model, {"names": "{0: 'crane', 2: 'crane', 1: 'bee'}"})
    assert make_model(tmp_path / "m", model, "classify").manifest.labels == ("crane (0)", "bee", "crane (2)")


@pytest.mark.filterwarnings("ignore")
def test_labels_and_scores_come_from_a_zipmap(tmp_path):
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression().fit(normal(30, 64), ["fly", "ant", "bee"] * 10)
    model = pytest.importorskip("skl2onnx").to_onnx(estimator, normal(1, 64))
    assert make_model(tmp_path / "m", model, "classify").manifest.labels == ("ant", "bee", "fly")
    expected = estimator.predict_proba(noise(1, 64) / 255)
    np.testing.assert_allclose(scores(tmp_path / "m", [noise(8, 8)]), expected, atol=1e-5)


def test_an_ensemble_averages_probabilities(tmp_path):
    members = [classifier("y = Softmax(z)"), classifier("y = Mul(z, k)", k=-2.0)]
    paths = [tmp_path / "a.onnx", tmp_path / "b.onnx"]
    for model, path in zip(members, paths, strict=True):
        onnx.save(model, path)
    convert(paths, tmp_path / "m", task="classify", preprocess="rescale")
    first, second = (Runner(model).run({"x": noise(1, 1, 8, 8) / np.float32(255)})[0] for model in members)
    np.testing.assert_allclose(scores(tmp_path / "m", [noise(8, 8)]), (first + softmax(second)) / 2, atol=1e-5)
    onnx.save(classifier("y = Softmax(z)", 4), paths[1])
    with pytest.raises(InvalidSettings, match="same outputs"):
        convert(paths, tmp_path / "n", task="classify", preprocess="rescale")
