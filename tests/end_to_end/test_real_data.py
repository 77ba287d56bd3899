"""Published models on public data. These run when TILELOOM_DATA names the data."""

import gzip

import numpy as np
import onnx
import pytest
from PIL import Image
from pytest import approx
from sklearn.metrics import roc_auc_score

from tileloom.client import Client, Example
from tileloom.convert import convert
from tileloom.server import embedded

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def vessels(data, tmp_path_factory):
    source, folder = data / "models/retina-unet", tmp_path_factory.mktemp("real") / "vessels"
    options = {"task": "segment", "preprocess": "gray,minmax,clahe,gamma=1.2,rescale"}
    convert(source / "test_architecture.json", folder, weights=source / "test_best_weights.h5", **options)
    return folder


def drive(data):
    return ("--truth", data / "drive/test/1st_manual", "--region", data / "drive/test/mask", "--json")


def test_drive_image_01_matches_its_reference_map(cli, data, vessels, tmp_path):
    tiling = ("--stride", 5, "--blend", "mean", "--edge", "pad", "--probabilities")
    cli("segment", vessels, data / "drive/test/images/01_test.tif", *tiling, "--out", tmp_path)
    reference = np.asarray(Image.open(data / "reference/drive_01_stride5.png")) / 65535
    assert np.abs(np.load(tmp_path / "01_test.npy")[..., 1] - reference).max() < 0.001
    report = cli("score", tmp_path, *drive(data), "--allow-missing").json
    assert (report["metrics"]["roc_auc"], report["metrics"]["f1"]) == approx((0.985144, 0.833336), abs=2e-5)


def test_drive_at_stride_48(cli, data, vessels):
    report = cli("evaluate", vessels, data / "drive/test/images", *drive(data), "--stride", 48, "--edge", "pad").json
    assert (report["metrics"]["roc_auc"], report["metrics"]["f1"]) == approx((0.974554, 0.809969), abs=1e-5)
    assert np.ravel(report["confusion"]) == approx([3889716, 70778, 136311, 441338], abs=20)


@pytest.mark.parametrize("factor", [1, 4])
def test_drive_roc_area_matches_scikit_learn_also_when_overconfident(data, vessels, tmp_path, factor):
    model = onnx.load(vessels / "model.onnx")
    softmax = model.graph.node[-1]
    scaled = onnx.helper.make_node("Mul", [softmax.input[0], "factor"], ["scaled"])
    softmax.input[0] = "scaled"
    model.graph.node.insert(len(model.graph.node) - 1, scaled)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(factor), "factor"))
    onnx.save(model, tmp_path / "m.onnx")
    convert(tmp_path / "m.onnx", tmp_path / "m", task="segment", preprocess="gray,minmax,clahe,gamma=1.2,rescale")
    root = data / "drive/test"
    examples = [Example(root / f"images/0{n}_test.tif", root / f"1st_manual/0{n}_manual1.gif") for n in (1, 2, 3)]
    with embedded(tmp_path / "m") as address, Client(address) as client:
        found = client.evaluate("m", examples, stride=48).metrics["roc_auc"]
        scores = [client.segment("m", e.image, stride=48, probabilities=True).probabilities[..., 1] for e in examples]
    truth = [np.asarray(Image.open(example.truth)) > 0 for example in examples]
    assert found == approx(roc_auc_score(np.ravel(truth), np.ravel(scores)), abs=1e-5)


def test_the_second_observer(cli, data):
    report = cli("score", data / "drive/test/2nd_manual", *drive(data)).json
    assert report["confusion"] == [[3851430, 109064], [130181, 447468]]


@pytest.fixture(scope="module")
def digits(data):
    images = gzip.decompress((data / "mnist/t10k-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((data / "mnist/t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return [Example(image, label=str(label)) for image, label in zip(pixels, labels, strict=True)]


@pytest.mark.parametrize(
    ("source", "weights", "count", "right"),
    [
        ("digits-keras3/mnist_model.keras", None, 10_000, 9927),
        ("digits-savedmodel", None, 10_000, 9260),
        ("digits-tf1-frozen/beginner-graph.pb", None, 10_000, 9115),
        ("digits-onnx/mnist.onnx", None, 10_000, 9890),
        ("digits-keras1/mnist_cnn_tf_keras_1_config.json", "digits-keras1/mnist_cnn_tf_keras_1_weights.h5", 500, 494),
    ],
)
def test_digit_models(data, digits, tmp_path, source, weights, count, right):
    root = data / "models"
    done = convert(
        root / source, tmp_path / "m", task="classify", preprocess="rescale", weights=weights and root / weights
    )
    assert done.manifest.input.batch is None
    with embedded(tmp_path / "m") as address, Client(address) as client:
        assert np.trace(client.evaluate("m", digits[:count]).data["confusion"]) == right


@pytest.mark.parametrize(
    ("source", "steps", "right"),
    [
        ("signs-keras2/LeNet.h5", "resize=32x32:nearest,rescale", 474),
        ("signs-keras2/LeNet.h5", "resize=32x32:bilinear,rescale", 477),
        ("signs-tf1-checkpoint", "resize=32x32:bilinear,rescale", 319),
    ],
)
def test_sign_models_by_folder_and_by_the_sets_own_tables(cli, data, tmp_path, source, steps, right):
    cli("convert", data / "models" / source, "--task", "classify", "--preprocess", steps, "--out", tmp_path / "m")
    signs = data / "belgiumtsc/Testing"
    for truth in ((), ("--truth", signs / "*/GT-*.csv", "--allow-missing")):
        report = cli("evaluate", tmp_path / "m", signs, *truth, "--json").json
        assert (report["count"], np.trace(report["confusion"])) == (504, right)


def test_emotions_equal_tf_keras(data, tmp_path):
    import tf_keras

    (source,) = (data / "models/emotions-keras2").glob("*.hdf5")
    face = np.asarray(Image.open(data / "att_faces/s1/1.pgm").resize((64, 64)))
    convert(source, tmp_path / "m", task="classify", preprocess="normalize=127.5:127.5")
    expected = tf_keras.models.load_model(source, compile=False)(face[None, ..., None] / 127.5 - 1)[0]
    with embedded(tmp_path / "m") as address, Client(address) as client:
        scores = client.classify("m", face).scores
    assert [scores[str(index)] for index in range(7)] == approx(expected.numpy(), abs=1e-5)


def test_selfie_equals_onnxruntime(data, tmp_path):
    import onnxruntime

    source = data / "models/selfie-onnx/selfie_segmentation.onnx"
    image = np.asarray(Image.open(data / "formats/pillow/hopper.png").resize((256, 256)))
    convert(source, tmp_path / "m", task="segment", preprocess="resize=256x256,rescale")
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    (expected,) = session.run(None, {"input_1:0": image[None].astype(np.float32) / 255})
    with embedded(tmp_path / "m") as address, Client(address) as client:
        found = client.segment("m", image, probabilities=True).probabilities[..., 1]
    np.testing.assert_allclose(found, expected[0, ..., 0], atol=1e-3)


@pytest.mark.parametrize(("head", "least"), [("eigenfaces", 0.975), ("fisherfaces", 0.985)])
def test_faces(cli, data, head, least):
    assert cli("crossval", data / "att_faces", "--head", head, "--json").json["metrics"]["accuracy"] >= least


def test_face_verification_by_raw_pixels(cli, data, tmp_path):
    from tileloom.convert import write_pixel_model

    write_pixel_model(tmp_path / "m", sorted((data / "att_faces").glob("*/*.pgm")), None)
    report = cli("evaluate", tmp_path / "m", data / "att_faces", "--json", "--out", tmp_path / "report").json
    assert (report["verification"]["genuine"], report["verification"]["impostor"]) == (1800, 78_000)
    assert (report["metrics"]["eer"], report["metrics"]["frr_at_far_0.01"]) == approx((0.1744, 0.5206), abs=1e-4)
