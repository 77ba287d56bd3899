import csv
import importlib.metadata
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from toys import encode, flat_colour, noise, save


@pytest.fixture
def eyes(tmp_path):
    for index in range(3):
        image = noise(30, 40, seed=index)
        save(tmp_path / f"images/{index}_test.tif", image)
        save(tmp_path / f"truth/{index}_manual1.gif", np.where(image > 100, 255, 0).astype(np.uint8))
    return tmp_path


@pytest.fixture
def swatches(tmp_path):
    for name, colour in {
        "red/a": (200, 0, 0),
        "red/b": (0, 90, 0),
        "green/a": (0, 200, 0),
        "blue/c": (0, 0, 99),
    }.items():
        save(tmp_path / f"swatches/{name}.png", flat_colour(*colour))
    return tmp_path / "swatches"


def test_evaluate_writes_a_report_that_score_repeats(cli, models, address, eyes):
    truth = ("--truth", eyes / "truth", "--json")
    report = cli("evaluate", models / "identity", eyes / "images", *truth, "--out", eyes / "report").json
    assert report == json.loads((eyes / "report/report.json").read_text())
    assert (report["count"], report["metrics"]["precision"], report["metrics"]["roc_auc"]) == (3, 1, 1)
    names = {"report.json", "report.html", "per_item.csv", "roc.png", "precision_recall.png"}
    assert {path.name for path in (eyes / "report").iterdir()} == names | {"items.npz"}
    page = (eyes / "report/report.html").read_text()
    assert page.count("<img") == page.count('src="data:') == 2 + 3 * 4
    assert str(eyes.parent) not in page

    cli("segment", "identity", eyes / "images", "--server", address, "--out", eyes / "soft", "--probabilities")
    assert cli("score", eyes / "soft", *truth).json["metrics"] == report["metrics"]
    cli("segment", models / "identity", eyes / "images", "--out", eyes / "hard")
    hard = cli("score", eyes / "hard", *truth).json
    assert (hard["confusion"], hard["metrics"]["roc_auc"]) == (report["confusion"], None)


def test_exit_statuses(cli, models, eyes):
    call = ("evaluate", models / "identity", eyes / "images", "--truth", eyes / "truth")
    cli(*call, "--require", "f1>=0.8")
    assert "missed: f1>=0.99" in cli(*call, "--require", "f1>=0.99", status=3).err
    for wrong in (["--stride", 99], ["--require", "f1"], ["--require", "f2>0"], ["--tile", "x"], ["--ignore", "sky"]):
        cli(*call, *wrong, status=2)
    cli("evaluate", eyes, eyes / "images", status=2)
    (eyes / "images/1_test.tif").write_bytes(b"II*\0 broken")
    report = cli(*call, "--json", status=1).json
    assert (report["count"], [row["item"] for row in report["failed"]]) == (2, [str(eyes / "images/1_test.tif")])


def test_a_report_of_nothing_but_failures(cli, models, tmp_path):
    (tmp_path / "in/red").mkdir(parents=True)
    (tmp_path / "in/red/a.png").touch()
    save(tmp_path / "a.png", noise(4, 4))
    for model, truth in (("identity", ["--truth", tmp_path / "a.png"]), ("colour", []), ("pixels", [])):
        report = cli("evaluate", models / model, tmp_path / "in", *truth, "--json", "--out", tmp_path / "r", status=1)
        assert set(report.json["metrics"].values()) == {None}


def test_images_and_masks_in_one_folder(cli, models, tmp_path):
    for name in ("a1", "a10"):
        save(tmp_path / f"{name}.tif", noise(9, 9, seed=len(name)))
        save(tmp_path / f"{name}_mask.png", noise(9, 9, seed=len(name)) >= 128)
    call = ("evaluate", models / "identity")
    assert cli(*call, tmp_path / "*.tif", "--truth", tmp_path / "*_mask.png", "--json").json["metrics"]["f1"] == 1
    assert "quoted glob" in cli(*call, tmp_path, "--truth", tmp_path, status=2).err


def test_no_output_overwrites_an_input_or_another_output(cli, models, tmp_path):
    save(tmp_path / "in/x/a.png", flat_colour(0, 0, 0))
    white = save(tmp_path / "in/y/a.png", flat_colour(255, 255, 255))
    (tmp_path / "in/y/png.jpg").write_bytes(encode(noise(4, 4)))
    call = ("segment", models / "identity", tmp_path / "in", "--out")
    for _ in range(2):
        assert len(cli(*call, tmp_path / "in/masks", "--json").json) == 3
    assert [np.asarray(Image.open(tmp_path / f"in/masks/{f}/a.png")).max() for f in "xy"] == [0, 1]
    before = white.read_bytes()
    assert "overwrite" in cli(*call, tmp_path / "in", status=2).err
    cli("classify", models / "colour", white, "--out", white, status=2)
    assert white.read_bytes() == before


def test_classify_then_score_equals_evaluate(cli, models, swatches, tmp_path):
    direct = cli("evaluate", models / "colour", swatches, "--json", "--out", tmp_path / "report").json
    assert direct["confusion"] == [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
    page = (tmp_path / "report/report.html").read_text()
    assert page.index("✗ green") < page.index("✓")
    cli("classify", models / "colour", swatches, "--out", tmp_path / "scores.csv", "--top-k", 1)
    assert cli("score", tmp_path / "scores.csv", "--json").json["metrics"] == direct["metrics"]
    rows = cli("classify", models / "colour", swatches / "blue", "--json", "--top-k", 2).json
    assert [(set(row), row["label"], len(row["scores"])) for row in rows] == [
        ({"item", "label", "score", "scores"}, "blue", 2)
    ]


def test_an_unlabelled_model_asks_for_labels(cli, models, swatches, tmp_path):
    assert "--labels" in cli("evaluate", models / "numbered", swatches, status=2).err
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfred\r\ngreen\r\nblue\r\n\r\n")
    report = cli("evaluate", models / "numbered", swatches, "--labels", tmp_path / "labels.txt", "--json").json
    assert report["metrics"]["accuracy"] == 0.75


def test_multilabel_truth_from_a_table(cli, models, swatches, tmp_path):
    table = tmp_path / "truth.csv"
    table.write_text("file,blue,green,red\nred/a.png,0,0,1\nred/b.png,0,0,0\ngreen/a.png,0,1,1\nc.png,0,0,0\n")
    direct = cli("evaluate", models / "colours", swatches, "--truth", table, "--json", "--out", tmp_path / "r").json
    assert (direct["metrics"]["error_rate"], direct["metrics"]["exact_match"]) == (1 / 12, 0.75)
    cli("classify", models / "colours", swatches, "--out", tmp_path / "scores.csv")
    assert cli("score", tmp_path / "scores.csv", "--truth", table, "--json").json["metrics"] == direct["metrics"]


def test_features_file(cli, models, swatches, tmp_path):
    (swatches / "red/broken.png").touch()
    cli("features", models / "colour", swatches, "--out", tmp_path / "f.npz", "--layer", "pooled", status=1)
    saved = np.load(tmp_path / "f.npz")
    assert saved["labels"].tolist() == ["blue", "green", "red", "red"]
    assert saved["paths"][0] == str(swatches / "blue/c.png")
    np.testing.assert_allclose(saved["features"][0], [0, 0, 99 / 255], atol=1e-6)


def test_models_lists_layers_and_the_device(cli, address):
    assert "maps    3x8x8" in cli("models", "--server", address).out
    assert all(info["device"] for info in cli("models", "--server", address, "--json").json)


def test_users_text_stays_text(cli, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = ["=1+1", "<script>", "$^$ [bold]"]
    for label, name in zip(labels, ("<script>", "\x1b[2J", "{{7*7}}"), strict=True):
        save(tmp_path / label / f"{name}.png", flat_colour(255, 0, 0))
    cli("evaluate", models / "numbered", *labels, "--labels", ",".join(labels), "--out", "report")
    page = (tmp_path / "report/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "{{7*7}}" in page
    cli("classify", models / "colour", *labels, "--out", "scores.csv")
    for table in ("report/per_item.csv", "scores.csv"):
        cells = [cell for row in csv.reader((tmp_path / table).read_text().splitlines()) for cell in row]
        assert "'=1+1/<script>.png" in cells and not any(cell.startswith("=") for cell in cells)
    assert cli("score", "scores.csv", "--labels", ",".join(labels), "--json").json["count"] == 3
    printed = cli("classify", models / "colour", *labels).out
    assert "\x1b" not in printed and "[bold]" in printed


def test_the_demo(cli, tmp_path):
    lines = cli("demo", "--out", tmp_path, "--json").json
    assert {"Segment", "Classify", "ExtractFeatures", "Evaluate"} <= set(lines)
    assert json.loads((tmp_path / "report/report.json").read_text())["metrics"]["f1"] > 0.8
    assert "On a real photograph" in (tmp_path / "report/report.html").read_text()
    assert (tmp_path / "models/vessels/model.onnx").stat().st_size < 500_000


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_help_loads_nothing_heavy():
    heavy = run_python("import sys, tileloom.client.cli; print({'numpy', 'grpc', 'onnxruntime'} & set(sys.modules))")
    assert heavy.stdout == "set()\n"


def test_a_missing_extra_is_named(models):
    ran = run_python(
        "import sys; sys.modules['onnxruntime'] = None\n"
        f"from tileloom.client.cli import app; app(['serve', {str(models)!r}])"
    )
    assert (ran.returncode, "`cpu` or `gpu` extra" in ran.stderr) == (2, True)


@pytest.mark.parametrize("left", ["capi/libonnxruntime_providers_cuda.so", "__init__.py"])
def test_a_broken_install_is_named(models, tmp_path, left):
    (tmp_path / "onnxruntime/capi").mkdir(parents=True)
    (tmp_path / "onnxruntime" / left).touch()
    ran = run_python(
        "import sys; from importlib import machinery, util; from tileloom.client.cli import app\n"
        f"spec = machinery.PathFinder.find_spec('onnxruntime', [{str(tmp_path)!r}])\n"
        f"sys.modules['onnxruntime'] = util.module_from_spec(spec); app(['serve', {str(models)!r}])"
    )
    assert (ran.returncode, "install is broken" in ran.stderr, "pip uninstall" in ran.stderr) == (2, True, True)


def test_the_version(cli):
    assert cli("--version").out == f"tileloom {importlib.metadata.version('tileloom')}\n"
