"""Sources that need TensorFlow or skl2onnx."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tileloom.client import Client, InvalidInput, InvalidSettings
from tileloom.convert import convert
from tileloom.server import embedded
from toys import encode, noise, normal

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGE = noise(12, 12, 3)
BATCH = (IMAGE[None] / 255).astype(np.float32)


def features(folder, layers, image=IMAGE, **options):
    with embedded(folder) as address, Client(address) as client:
        return [client.features(folder.name, image, layer=layer, **options).vector for layer in layers]


def nested_network(keras):
    layers = keras.layers
    base = keras.Sequential(
        [keras.Input((12, 12, 3)), layers.Conv2D(4, 3, name="conv"), layers.BatchNormalization(name="norm")]
    )
    top = [layers.MaxPooling2D(name="pool"), layers.Dropout(0.5), layers.Flatten(name="flat")]
    return keras.Sequential([keras.Input((12, 12, 3)), base, *top, layers.Dense(3, "softmax", name="dense")])


@pytest.mark.parametrize(
    ("library", "name"),
    [("keras", None), ("keras", "m.keras"), ("keras", "m.h5"), ("tf_keras", "m.hdf5"), ("tf_keras", "m.json")],
)
def test_keras_models_and_their_layers(tmp_path, library, name):
    model, weights = nested_network(pytest.importorskip(library)), None
    if name == "m.json":
        (tmp_path / name).write_text(model.to_json())
        model.save_weights(weights := str(tmp_path / "w.h5"))
    elif name:
        model.save(str(tmp_path / name))
    done = convert(
        tmp_path / name if name else model, tmp_path / "m", task="classify", preprocess="rescale", weights=weights
    )
    assert (done.manifest.output.kind, done.manifest.feature_layer) == ("probabilities", "flat")
    conv = np.asarray(model.layers[0].layers[0](BATCH))
    pool = np.asarray(model.layers[1](model.layers[0](BATCH)))
    for found, expected in zip(
        features(tmp_path / "m", ["conv", "pool", "dense"]), (conv, pool, model(BATCH)), strict=True
    ):
        np.testing.assert_allclose(found, np.ravel(expected), atol=1e-5)
    np.testing.assert_allclose(
        features(tmp_path / "m", ["conv"], pooling="max")[0], conv.max(axis=(0, 1, 2)), atol=1e-5
    )


@pytest.mark.parametrize(("library", "name"), [("keras", "m.keras"), ("tf_keras", "m.h5")])
def test_a_lambda_layer_never_runs_without_the_flag(tmp_path, monkeypatch, library, name):
    keras = pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    layer = keras.layers.Lambda(lambda x: (__import__("pathlib").Path("ran").touch(), x * 2)[1], (2, 2, 1))
    keras.Sequential([keras.Input((2, 2, 1)), layer, keras.layers.Flatten()]).save(str(tmp_path / name))
    (tmp_path / "ran").unlink(missing_ok=True)
    arguments = {"source": tmp_path / name, "out": tmp_path / "m", "task": "embed", "preprocess": "none"}
    with pytest.raises(InvalidInput, match="--allow-code"):
        convert(**arguments)
    assert not (tmp_path / "ran").exists()
    convert(**arguments, allow_code=True)
    assert (tmp_path / "ran").exists()


def test_a_keras_application_brings_its_own_preprocessing(tmp_path):
    keras = pytest.importorskip("keras")
    model = keras.applications.VGG16(weights=None, include_top=False, input_shape=(32, 32, 3))
    model.save_weights(tmp_path / "w.weights.h5")
    done = convert("keras:vgg16", tmp_path / "m", task="embed", weights=tmp_path / "w.weights.h5")
    assert done.manifest.layers["block5_pool"].shape == (7, 7, 512)
    assert done.manifest.preprocess == (
        "fast-jpeg",
        "resize=224x224:linear:float",
        "8bit",
        "bgr",
        "normalize=103.939/116.779/123.68:1/1/1",
    )


@pytest.mark.parametrize("rate_means", ["keep", "drop"])
def test_a_checkpoint_loses_its_training_inputs_and_nodes(tmp_path, rate_means):
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default(), tf.Session() as session:
        image = tf.placeholder(tf.float32, (None, 12, 12, 3), "image")
        labels, rate = tf.placeholder(tf.float32, (None, 3), "labels"), tf.placeholder(tf.float32, name="rate")
        training = tf.placeholder_with_default(True, (), "training")
        hidden = tf.nn.relu(tf.nn.conv2d(image, tf.Variable(normal(3, 3, 3, 2)), 1, "VALID"), name="hidden")
        hidden = tf.cond(training, lambda: hidden + 1, lambda: hidden)
        hidden = tf.nn.dropout(tf.reshape(hidden, (-1, 200)), rate=1 - rate if rate_means == "keep" else rate)
        logits = tf.matmul(hidden, tf.Variable(normal(200, 3)), name="logits")
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels, logits))
        tf.train.AdamOptimizer().minimize(loss)
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(tmp_path / "saved/model.ckpt"))
        expected = session.run(logits, {image: BATCH, rate: float(rate_means == "keep"), training: False})
    done = convert(tmp_path / "saved", tmp_path / "m", task="classify", preprocess="rescale")
    assert (done.manifest.output.name, "hidden" in done.manifest.layers) == ("logits:0", True)
    np.testing.assert_allclose(features(tmp_path / "m", ["output"])[0], expected[0], atol=1e-3)
    assert b"Random" not in (tmp_path / "m/model.onnx").read_bytes()


def test_a_saved_model_with_two_outputs(tmp_path):
    tf = pytest.importorskip("tensorflow")
    module = tf.Module()
    module.weights = tf.Variable(normal(3, 2))

    @tf.function(input_signature=[tf.TensorSpec((None, 12, 12, 3))])
    def serve(image):
        means = tf.reduce_mean(image, (1, 2))
        return {"scores": means @ module.weights, "means": means}

    tf.saved_model.save(module, str(tmp_path / "saved"), serve)
    with pytest.raises(InvalidSettings, match=r"means \(None, 3\), scores \(None, 2\)"):
        convert(tmp_path / "saved", tmp_path / "m", task="classify", preprocess="rescale")
    convert(tmp_path / "saved", tmp_path / "m", task="classify", preprocess="rescale", output="scores")
    np.testing.assert_allclose(features(tmp_path / "m", ["output"])[0], serve(BATCH)["scores"][0], atol=1e-5)


def test_an_estimator_live_and_pickled(tmp_path):
    pytest.importorskip("skl2onnx")
    estimator = LogisticRegression().fit(normal(30, 432), list("abc") * 10)
    (tmp_path / "e.pkl").write_bytes(pickle.dumps(estimator))
    with pytest.raises(InvalidInput, match="--allow-code"):
        convert(tmp_path / "e.pkl", tmp_path / "m", task="classify", preprocess="rescale")
    assert convert(estimator, tmp_path / "m", task="classify", preprocess="rescale").manifest.labels == ("a", "b", "c")
    expected = estimator.predict_proba(BATCH.reshape(1, -1))[0]
    np.testing.assert_allclose(features(tmp_path / "m", ["output"])[0], expected, atol=1e-5)


def test_keras_3_gelu_with_its_own_rescaling_and_tensorflows_resize(tmp_path):
    keras, tf = pytest.importorskip("keras"), pytest.importorskip("tensorflow")
    layers = keras.layers
    keras.utils.set_random_seed(0)
    body = [layers.Rescaling(1 / 255), layers.Conv2D(4, 3, activation="gelu"), layers.Flatten(), layers.Dense(3)]
    model, image = keras.Sequential([keras.Input((12, 12, 3)), *body]), encode(noise(50, 41, 3), "JPEG")
    with pytest.raises(InvalidSettings, match="divides its input by 255 itself"):
        convert(model, tmp_path / "m", task="classify", preprocess="rescale")
    done = convert(model, tmp_path / "m", task="classify", preprocess="none")
    assert done.manifest.preprocess == ("fast-jpeg", "resize=12x12:linear:float", "none")
    expected = model(tf.image.resize(tf.io.decode_image(image)[None], (12, 12)))[0]
    np.testing.assert_allclose(features(tmp_path / "m", ["output"], image)[0], expected, atol=1e-4)
