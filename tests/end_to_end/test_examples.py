"""Each recipe, from a small generated data folder to its report."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from toys import noise, save

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(recipe, folder, *options):
    command = [sys.executable, EXAMPLES / f"{recipe}.py", folder, "--out", folder.parent / "out", *options]
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    assert (folder.parent / "out/report/report.html").exists()
    return json.loads((folder.parent / "out/report/report.json").read_text())


def write_classes(folder, parts, classes, suffix, each):
    for part in parts:
        for number, name in enumerate(classes):
            for index in range(each):
                save(folder / part / name / f"{index}{suffix}", noise(20, 20, 3, seed=index) // 4 + 90 * number)
    return folder


def test_faces(tmp_path):
    assert run("faces", write_classes(tmp_path / "in", [""], ["s1", "s2", "s3"], ".ppm", 10))["count"] == 30


def test_retina(data, tmp_path):
    for kind, name in (("images", "01_test.tif"), ("1st_manual", "01_manual1.gif"), ("mask", "01_test_mask.gif")):
        save(tmp_path / "in/test" / kind / name, noise(60, 60, 3) if kind == "images" else noise(60, 60) > 0)
    assert run("retina", tmp_path / "in", "--model", data / "models/retina-unet")["count"] == 1


@pytest.mark.slow
def test_signs(tmp_path):
    folder = write_classes(tmp_path / "in", ["Training", "Testing"], ["00000", "00001"], ".ppm", 3)
    assert run("signs", folder, "--epochs", 1)["count"] == 6


@pytest.mark.slow
def test_digits(tmp_path):
    (folder := tmp_path / "in").mkdir()
    pixels, digits = noise(10, 784), np.arange(10, dtype=np.uint8)
    np.savetxt(folder / "mnist_5k.csv.gz", np.column_stack([pixels, digits]), "%d", ",")
    (folder / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels.tobytes()))
    (folder / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + digits.tobytes()))
    assert [unit["support"] for unit in run("digits", folder, "--epochs", 1)["per_class"]] == [5, 5, 4]
    assert np.load(tmp_path / "out/outputs.npz")["features"].shape == (10, 3)


@pytest.mark.slow
def test_cats_and_dogs(tmp_path):
    pytest.importorskip("torch")
    folder = write_classes(tmp_path / "in", ["training_set", "test_set"], ["cats", "dogs"], ".jpg", 5)
    options = ("--epochs", 1, "--backbone", "resnet18.a1_in1k", "--layer", "global_pool")
    assert run("cats_dogs", folder, *options)["metrics"]["accuracy"] == 1
