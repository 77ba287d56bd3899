"""Gates, report folders, and reports of arrays."""

import csv
import json
import os
import re

import numpy as np
import pandas
import pytest
from pytest import approx
from sklearn import metrics as sk

from processes import ROOT
from tileloom.client import CrossValidation, Example, HeadSettings, InvalidInput, InvalidSettings, Report, score
from tileloom.client.report import names
from tileloom.client.report.gates import Offer, parse_gate
from toys import flat_colour, save

SITES = ["A"] * 40 + ["B"] * 21
TRUTH = np.array([0, 1] * 30 + [2])
CALLED = np.where((np.arange(61) >= 50) & (TRUTH == 1), 0, TRUTH)
LABELS = ["cat", "dog", "emu"]


@pytest.fixture(scope="module")
def pets():
    return score(TRUTH, 0.1 + 0.7 * np.eye(3)[CALLED], labels=LABELS, by={"site": SITES})


@pytest.mark.parametrize(
    ("gate", "misses"),
    [
        ("accuracy>=0.9", 0),
        ("AUROC > 0.9", 0),
        ("miou>=0.95", 1),
        ("recall[emu]>=0.9", 0),
        ("recall[emu].low>=0.9", 1),
        ("recall.low>=0.9", 1),
        ("recall[*]>=0.9", 1),
        ("sensitivity.high[dog]<=0.95", 0),
        ("accuracy[site=A]>=1", 0),
        ("accuracy[site=*]>=0.9", 1),
        ("dice[dog][site=B]>=0.9", 1),
        ("recall[emu][site=A]>=0", 1),
    ],
)
def test_gates(pets, gate, misses):
    keys = names.metric_keys("classify", (), False)
    offer = Offer(keys, names.class_keys("classify", ()), keys, LABELS, {"site": SITES})
    assert len(parse_gate(gate, offer).misses(pets.data)) == misses


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("acuracy>=0.9", "did you mean accuracy?"),
        ("recall[gren]>=0.9", "did you mean green?"),
        ("f1[site=A]>=0.9", "--by site"),
        ("calibration_error.high<=0.1", "has no interval"),
        ("f1=0.9", "a gate is"),
    ],
)
def test_a_wrong_gate_is_refused_before_the_run(cli, address, tmp_path, gate, message):
    save(tmp_path / "in/red/a.png", flat_colour(255, 0, 0))
    options = ("--server", address, "--require", gate, "--out", tmp_path / "report")
    ran = cli("evaluate", "colour", tmp_path / "in", *options, status=2)
    assert message in ran.err and not ran.out and not (tmp_path / "report").exists()


def test_a_summary_names_its_classes_and_a_bound_is_a_gate(cli, address, tmp_path):
    save(tmp_path / "in/red/a.png", flat_colour(255, 0, 0))
    command = ("evaluate", "colour", tmp_path / "in", "--server", address, "--require")
    assert "Classes: red, green, blue" in cli(*command, "recall>=0.9").out
    missed = cli(*command, "recall.low>=0.9", "--json", status=3)
    assert "recall.low is 0.2065" in missed.err and missed.json["gates"][0]["misses"]


@pytest.mark.parametrize("task", ["segment", "segment-multilabel", "classify", "multilabel", "embed"])
@pytest.mark.parametrize("head", [None, "nearest"])
def test_gates_know_each_tasks_metrics_in_advance(client, task, head):
    if head and task not in ("classify", "multilabel"):
        return
    rng, extras = np.random.default_rng(0), names.EXTRAS * names.segments(task)
    masks = {"segment": np.eye(4, dtype=np.uint8), "segment-multilabel": rng.random((4, 4, 2)) < 0.5}
    examples = [
        Example(prediction=masks[task], truth=masks[task]) if extras else Example(prediction=rng.random(2), label=own)
        for own in "abababab"
    ]
    plan = CrossValidation(HeadSettings(head), folds=2) if head else None
    report = client.evaluate(None, examples, task=task, labels=["a", "b"], metrics=extras, cross_validation=plan)
    assert set(report.metrics) == set(names.metric_keys(task, extras, bool(head)))
    assert all(entry.keys() >= set(names.class_keys(task, extras)) for entry in report.data["per_class"])
    assert names.TITLES[task] in report._repr_html_() or head


def test_a_report_is_replaced_whole_or_not_at_all(pets, tmp_path, monkeypatch):
    pets.save(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    hard = score(TRUTH, CALLED, labels=LABELS)

    def full_disk(stream, rows):
        raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
        patched.setattr("tileloom.client.report.folder.write_rows", full_disk)
        hard.save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    hard.save(tmp_path)
    assert "roc.png" in before and not (tmp_path / "roc.png").exists()
    assert Report.load(tmp_path).data == hard.data


def test_a_report_does_not_replace_a_users_file(pets, tmp_path):
    (tmp_path / "report.json").write_text('{"mine": 1}')
    with pytest.raises(InvalidSettings, match="--force"):
        pets.save(tmp_path)
    pets.save(tmp_path, force=True)
    assert json.loads((tmp_path / "report.json").read_text())["count"] == 61


def test_the_table_of_items_has_a_column_for_each_class_and_figure(tmp_path):
    truth = np.array([[[0, 1, 1, 2]], [[0, 1, 0, 0]]])
    report = score(truth, np.minimum(truth, 1), task="segment", labels=["bg", "<b>", "=2"], metrics="hd95")
    page = report.save(tmp_path).read_text()
    first, second = csv.DictReader((tmp_path / "per_item.csv").read_text().splitlines())
    assert (first["dice_<b>"], first["dice_=2"], second["dice_=2"], second["hd95_<b>"]) == ("0.8", "0.0", "", "0.0")
    assert "&lt;b&gt;" in page and list(report.to_dataframe().columns) == list(first)


def test_arrays_give_the_report_that_a_server_does(client):
    rng = np.random.default_rng(0)
    truth, scores = rng.integers(0, 3, (4, 9, 7)), rng.dirichlet(np.ones(3), (4, 9, 7)).astype(np.float32)
    examples = [
        Example(prediction=s, truth=t, group=n // 2) for n, (s, t) in enumerate(zip(scores, truth, strict=True))
    ]
    options = {"task": "segment", "labels": LABELS, "ignore": "emu", "metrics": "assd"}
    served, local = client.evaluate(None, examples, **options), score(truth, scores, groups=[0, 0, 1, 1], **options)
    assert served.data | {"seconds": 0} == local.data | {"seconds": 0}
    truth, scores = truth.ravel(), scores.reshape(-1, 3)
    examples = [Example(prediction=s, label=t) for s, t in zip(scores, truth, strict=True)]
    options = {"task": "classify", "labels": LABELS, "ignore": "emu"}
    served, local = client.evaluate(None, examples, **options), score(truth, scores, **options)
    assert served.data | {"seconds": 0} == local.data | {"seconds": 0}


def test_score_takes_arrays_as_scikit_learn_does(pets):
    truth, scores = [0, 1, 1, 0, 1], [0.1, 0.8, 0.3, 0.4, 0.9]
    assert score(truth, scores).metrics["roc_auc"] == approx(sk.roc_auc_score(truth, scores))
    assert score(truth, np.c_[scores]).metrics == score(truth, scores).metrics
    tags = pandas.DataFrame({"a": truth, "b": np.logical_not(truth)}, dtype=float)
    assert score(tags, tags[["b", "a"]], task="multilabel").metrics["f1"] == 1
    mask = np.pad(np.ones((1, 4, 4), np.uint8), ((0, 0), (3, 3), (3, 3)))
    forms = (lambda m: m, lambda m: m[:, None], lambda m: m[..., None], lambda m: 255 * np.stack([m] * 3, axis=-1))
    found = {score(f(mask), f(np.roll(mask, 1, 1)), task="segment", metrics="assd").metrics["assd"] for f in forms}
    assert len(found) == 1
    named = np.array(LABELS)[TRUTH]
    assert score(named, np.array(LABELS)[CALLED]).metrics["f1"] == approx(sk.f1_score(TRUTH, CALLED, average="macro"))
    frame = pandas.DataFrame(0.1 + 0.7 * np.eye(3)[CALLED], columns=LABELS)
    assert score(pandas.Series(named), frame).metrics == pets.metrics
    assert pets.to_dataframe("slices")["value"].tolist() == ["B", "A"]
    assert pets.to_dataframe("classes")["recall_low"][2] == approx(0.2065, abs=1e-4)


@pytest.mark.parametrize(
    ("truth", "scores", "options", "message"),
    [
        (["a", "b"], [[0.1, 0.9], [0.8, 0.2]], {}, "give labels="),
        ([1, 2], [[0.1, 0.9], [0.8, 0.2]], {}, "y_true holds 2"),
        ([0, 1], [[-3.0, 2], [1, 0]], {}, "sigmoid or softmax"),
        ([[0, 1], [1, 1]], [[0.1, 0.9], [0.8, 0.2]], {}, "give task="),
        ([0, 1], [0.5], {}, "one for each"),
        (pandas.Series([0, 1], ["x", "y"]), pandas.Series([0.9, 0.1], ["y", "x"]), {}, "in different orders"),
        ([[np.eye(8), 1 - np.eye(8)]], [[np.eye(8), 1 - np.eye(8)]], {"task": "segment"}, "one-hot along its first"),
        (np.eye(2)[np.eye(8, dtype=int)[None]], np.zeros((1, 8, 8, 2)), {"task": "segment"}, "one-hot along its last"),
        (np.zeros((2, 4, 5), int), np.zeros((2, 3, 4, 5)), {"task": "segment"}, "class axis last"),
        (np.zeros((4, 5), int), np.zeros((4, 5)), {"task": "segment"}, "a list of masks"),
    ],
)
def test_score_does_not_guess(truth, scores, options, message):
    with pytest.raises((InvalidInput, InvalidSettings), match=message):
        score(truth, scores, **options)


def test_a_mean_curve_has_the_area_that_is_printed_beside_it():
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 15, 600)
    report = score(truth, [rng.dirichlet(1 + 2 * np.eye(15)[own]) for own in truth]).data
    (curve,) = report["curves"]
    assert np.trapezoid(curve["precision"], curve["recall"]) == approx(report["metrics"]["pr_auc"], abs=2e-3)
    assert 1 - np.trapezoid(curve["fpr"], curve["recall"]) == approx(report["metrics"]["roc_auc"], abs=2e-3)
    assert curve["roc_auc"] == approx(report["metrics"]["roc_auc"])


@pytest.mark.parametrize("page", ["reports", "comparing"])
def test_the_python_examples_run(page, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    exec(code, {})
    assert {"reports": "0.875 1.0", "comparing": "'b': 1.0"}[page] in capsys.readouterr().out
