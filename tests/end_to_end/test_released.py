"""What earlier releases stored, from the demo's generated pictures, still opens and gives the same figures."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pytest import approx

from processes import ROOT

SAME = {"abs": 1e-4}
TRUTH = ("--truth", "truth", "--region", "region", "--json")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "stored"))
    shutil.copytree(ROOT / "tests/fixtures/format-2", "format-2")
    return tmp_path / "stored"


def read_report(stored, name):
    return json.loads((stored / name / "report.json").read_text())


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("model", "name", "tiling"),
    [
        ("models/vessels", "report", ()),
        ("models/vessels", "report-whole", ("--tile", "whole", "--tta", "d4")),
        ("format-2/models/vessels", "format-2/report", ()),
    ],
)
def test_a_model_folder_gives_its_stored_report(cli, stored, model, name, tiling):
    old, new = read_report(stored, name), cli("evaluate", model, "images", *TRUTH, *tiling).json
    assert (new["model"]["version"], new["tiles"]) == (old["model"]["version"], old["tiles"])
    assert old.keys() <= new.keys()
    for before, after in ((old["metrics"], new["metrics"]), *zip(old["per_item"], new["per_item"], strict=True)):
        figures = {key: value for key, value in before.items() if isinstance(value, float)}
        assert {key: after[key] for key in figures} == approx(figures, **SAME)


def test_masks_are_made_again_and_score_as_their_report_says(cli, stored):
    cli("segment", "models/vessels", "images", "--out", "again")
    for path in (stored / "masks").iterdir():
        assert np.mean(np.asarray(Image.open(path)) != np.asarray(Image.open(stored / "again" / path.name))) < 1e-4
    assert cli("score", "masks", *TRUTH).json["confusion"] == read_report(stored, "report")["confusion"]


def test_a_table_of_scores_is_made_again_and_scored(cli, stored):
    cli("classify", "models/disc-side", "images", "--out", "again.csv")
    old, new = (np.array(rows(stored / name)) for name in ("scores.csv", "again.csv"))
    assert (new[0].tolist(), new[:, 0].tolist()) == (old[0].tolist(), old[:, 0].tolist())
    assert new[1:, 1:].astype(float) == approx(old[1:, 1:].astype(float), **SAME)
    assert cli("score", "scores.csv", "--truth", "sides.csv", "--json").json["metrics"]["accuracy"] == 1


def test_features_are_made_again(cli):
    cli("features", "models/pixels", "images", "--out", "again.npz")
    old, new = np.load("features.npz"), np.load("again.npz")
    assert new["paths"].tolist() == old["paths"].tolist()
    assert new["features"] == approx(old["features"], **SAME)


def test_stored_reports_open_and_compare(cli, stored):
    before, after = (read_report(stored, name)["metrics"]["f1"] for name in ("report", "report-whole"))
    found = cli("compare", "report", "report-whole", "--json").json["metrics"]["f1"]
    assert (found["a"], found["b"], found["difference"]) == approx((before, after, after - before), **SAME)


@pytest.mark.parametrize(
    ("name", "command", "metric"),
    [
        ("report", ("format-2/models/vessels", "images", *TRUTH), "f1"),
        ("report-sides", ("models/disc-side", "images", "--truth", "sides.csv"), "accuracy"),
    ],
)
def test_stored_item_states_compare_with_new_ones(cli, stored, name, command, metric):
    cli("evaluate", *command, "--pictures", "0", "--out", "again")
    found = cli("compare", f"format-2/{name}", "again", "--json").json["metrics"][metric]
    figure = read_report(stored, f"format-2/{name}")["metrics"][metric]
    assert (found["a"], found["b"]) == approx((figure, figure), **SAME)
    assert found["p"] is not None, "without the items' states there would be no paired test"
