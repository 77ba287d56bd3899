import asyncio
import threading

import numpy as np
import pytest
from pytest import approx
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from tileloom.client import AsyncClient, CrossValidation, Example, HeadSettings, InvalidInput, LimitExceeded
from tileloom.core.heads.neighbours import _fisher_axes, principal_axes
from tileloom.core.heads.networks import LogisticHead, MlpHead
from tileloom.core.heads.splits import held_out
from tileloom.core.limits import Limits
from toys import flat_colour, save

HEADS = ["logistic", "mlp", "nearest", "eigenfaces", "fisherfaces"]


def clusters(classes, each, spread, length=64, seed=0):
    rng = np.random.default_rng(seed)
    ids = np.repeat(np.arange(classes), each)
    return rng.normal(size=(classes, length))[ids] + spread * rng.normal(size=(len(ids), length)), ids


def crossval(client, vectors, ids, head, groups=None, **plan):
    examples = [
        Example(prediction=vector, label=str(own), group=groups and str(groups[index]))
        for index, (vector, own) in enumerate(zip(vectors, ids, strict=True))
    ]
    settings = CrossValidation(head if isinstance(head, HeadSettings) else HeadSettings(head), **plan)
    return client.evaluate(
        None, examples, task="classify", labels=sorted(set(map(str, ids))), cross_validation=settings
    )


def write_people(root, classes=4, each=10):
    vectors, ids = clusters(classes, each, 0.4)
    for index, (vector, own) in enumerate(zip(vectors, ids, strict=True)):
        save(root / f"p{own}/{index}.png", np.clip(128 + 40 * vector, 0, 255).astype(np.uint8).reshape(8, 8))
    return root


def test_eigenfaces_equals_scikit_learns_pipeline(client):
    vectors, ids = clusters(5, 12, 3, length=100)
    report = crossval(client, vectors, ids, "eigenfaces", folds=4).data
    expected = cross_val_score(make_pipeline(PCA(0.95), KNeighborsClassifier(1)), vectors, ids, cv=StratifiedKFold(4))
    assert [fold["accuracy"] for fold in report["folds"]] == approx(expected)
    assert report["fold_spread"][1]["accuracy"] == approx(expected.std(ddof=1))
    assert 0 < report["metrics"]["eer"] < 0.5


@pytest.mark.parametrize("head", [pytest.param(h, marks=[pytest.mark.slow] * (h == "mlp")) for h in HEADS])
@pytest.mark.parametrize("classes", [2, 5])
def test_real_labels_are_learnt_and_shuffled_ones_are_not(client, head, classes):
    """With more features than pictures, anything fitted outside the fold would look far better than chance."""
    vectors, ids = clusters(classes, 100 // classes, 1.5, length=300)
    assert crossval(client, vectors, ids, head, folds=3).metrics["accuracy"] > 0.95
    shuffled = np.random.default_rng(1).permutation(ids)
    assert crossval(client, vectors, shuffled, head, folds=3).metrics["accuracy"] < 1 / classes + 0.15


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out", "random"])
def test_no_group_is_on_both_sides(scheme):
    groups = np.arange(60) // 5
    truth = np.eye(2, dtype=bool)[groups % 2]
    folds = held_out(truth, ["a", "b"], groups, CrossValidation(HeadSettings("mlp"), scheme, 3), 0, Limits())
    assert len(folds) == (12 if scheme == "leave-one-out" else 3)
    assert all(set(groups[fold]).isdisjoint(np.delete(groups, fold)) for fold in folds)


def test_groups_take_away_the_credit_for_knowing_a_person(client):
    vectors, people = clusters(20, 5, 0.1)
    assert crossval(client, vectors, people % 2, "nearest", folds=5, shuffle=True).metrics["accuracy"] == 1
    assert crossval(client, vectors, people % 2, "nearest", people.tolist(), folds=5).metrics["accuracy"] < 0.8


def test_other_schemes_and_their_bounds(client):
    vectors, ids = clusters(3, 10, 0.5)
    assert len(crossval(client, vectors, ids, "nearest", scheme="leave-one-out").data["folds"]) == 30
    repeated = crossval(client, vectors, ids, "nearest", scheme="random", folds=7, test_share=0.3).data
    assert [fold["count"] for fold in repeated["folds"]] == [9] * 7
    with pytest.raises(InvalidInput, match="10 pictures, but '2' has 4"):
        crossval(client, vectors[:24], ids[:24], "nearest")
    with pytest.raises(LimitExceeded, match="--max-folds"):
        crossval(client, vectors, ids, "nearest", scheme="random", folds=10**6)


def test_a_fit_holds_up_no_other_call_and_stops_when_cancelled(address, monkeypatch):
    started, stopped = threading.Event(), threading.Event()

    def endless(self, features, truth, on_epoch):
        started.set()
        try:
            while not stopped.wait(0.005):
                on_epoch()
        finally:
            stopped.set()

    monkeypatch.setattr(MlpHead, "fit", endless)

    async def main():
        async with AsyncClient(address) as client:
            fitting = asyncio.create_task(crossval(client, *clusters(2, 10, 1), "mlp"))
            assert await asyncio.to_thread(started.wait, 30)
            assert (await client.classify("colour", flat_colour(255, 0, 0))).label == "red"
            fitting.cancel()
            assert await asyncio.to_thread(stopped.wait, 30)

    try:
        asyncio.run(main())
    finally:
        stopped.set()


@pytest.mark.parametrize("head", HEADS)
def test_fit_writes_an_ordinary_model(cli, tmp_path, head):
    people = write_people(tmp_path / "people")
    report = cli("fit", people, "--head", head, "--out", tmp_path / "m", "--json").json
    assert (report["count"], report["metrics"]["accuracy"]) == (8, 1)
    assert (tmp_path / "m/report/training.png").exists() == (head in ("logistic", "mlp"))
    assert cli("evaluate", tmp_path / "m", people, "--json").json["metrics"]["accuracy"] == 1


@pytest.mark.parametrize("head", ["logistic", "mlp", "nearest"])
def test_fit_multilabel_on_a_backbones_pooled_layer(cli, models, tmp_path, head):
    rng, rows = np.random.default_rng(0), ["file,warm,cold"]
    for index in range(60):
        warm, cold = index % 2, index // 2 % 2
        save(tmp_path / f"in/{index}.png", flat_colour(*(rng.integers(0, 30, 3) + np.multiply((warm, 1, cold), 200))))
        rows.append(f"{index}.png,{warm},{cold}")
    (tmp_path / "truth.csv").write_text("\n".join(rows))
    source = (tmp_path / "in", "--truth", tmp_path / "truth.csv", "--json")
    options = (
        "--backbone",
        models / "colour",
        "--layer",
        "maps",
        "--pooling",
        "average",
        "--normalize",
        "--head",
        head,
    )
    cli("fit", *source, *options, "--out", tmp_path / "m")
    assert cli("evaluate", tmp_path / "m", *source).json["metrics"]["error_rate"] == 0
    assert cli("crossval", *source, *options, "--folds", 3).json["metrics"]["error_rate"] == 0


def test_an_impostor_is_unknown(cli, tmp_path):
    people = write_people(tmp_path / "people", classes=16)
    known, impostors = [people / f"p{n}" for n in range(12)], [people / f"p{n}" for n in range(12, 16)]
    cli("fit", *known, "--head", "eigenfaces", "--far", 0.01, "--out", tmp_path / "m")
    assert sum(row["label"] != "unknown" for row in cli("classify", tmp_path / "m", *impostors, "--json").json) <= 2
    assert cli("evaluate", tmp_path / "m", *known, "--json").json["metrics"]["accuracy"] == 1
    assert (
        "needs 1,000 pictures"
        in cli("fit", *known, "--head", "nearest", "--far", 0.001, "--out", tmp_path / "n", status=1).err
    )


def test_crossval_with_a_groups_table_and_a_damaged_picture(cli, tmp_path):
    people = write_people(tmp_path / "people")
    (tmp_path / "groups.csv").write_text("file,person\n" + "".join(f"{n}.png,{n % 5}\n" for n in range(40)))
    (people / "p0/0.png").write_bytes(b"")
    options = ("--head", "nearest", "--groups", tmp_path / "groups.csv", "--folds", 5, "--out", tmp_path / "r")
    report = cli("crossval", people, *options, "--json", status=1).json
    assert (report["count"], len(report["failed"]), report["settings"]["grouped"]) == (39, 1, True)
    assert (tmp_path / "r/det.png").exists()


def test_the_logistic_head_equals_scikit_learns_with_balanced_classes():
    vectors, ids = clusters(3, 40, 6, length=8)
    kept = np.r_[0:40, 40:48, 80:100]
    for classes in (2, 3):
        features, own = (values[kept][ids[kept] < classes] for values in (vectors.astype(np.float32), ids))
        head = LogisticHead(multilabel=False)
        head.fit(features, np.eye(classes, dtype=bool)[own], lambda: None)
        standard = (features - head.mean) / head.scale
        expected = LogisticRegression(class_weight="balanced").fit(standard, own).predict_proba(standard)
        assert head.probabilities(features) == approx(expected, abs=2e-3)


def test_fisherfaces_projects_as_scikit_learns_lda():
    vectors, ids = clusters(4, 12, 2, length=10)
    centred = (vectors - vectors.mean(axis=0)).astype(np.float32)
    axes = principal_axes(centred, 0.99)
    expected = axes @ LinearDiscriminantAnalysis("eigen", 0.3).fit(centred @ axes, ids).scalings_[:, :3]
    assert np.abs(_fisher_axes(centred, ids)) == approx(np.abs(expected), abs=1e-3)


@pytest.mark.parametrize("head", [HeadSettings("logistic"), HeadSettings("mlp", hidden=8, epochs=30)])
def test_a_rare_class_is_not_given_up(client, head):
    ids = (np.arange(400) % 20 == 0).astype(int)
    vectors = np.random.default_rng(0).normal(size=(400, 2)) + 1.2 * ids[:, None]
    assert crossval(client, vectors, ids, head, folds=2).metrics["recall"] >= 0.6
