"""Evaluate's figures where they could be wrong without an error."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn import metrics as sk

from tileloom.client import Client, Example, InvalidSettings
from tileloom.core.io.decode import LazyImage
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.histogram import Histogram
from tileloom.core.metrics.masks import Curves
from tileloom.core.metrics.reading import MaskReader
from toys import encode, flat_colour, graph, make_model, noise

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TWO = {"task": "segment", "labels": ["no", "yes"]}


def classified(client, truth, predicted, classes=2, groups=None, **options):
    scores = 0.1 / classes + 0.9 * np.eye(classes)
    examples = [
        Example(prediction=scores[called], label=true, group=None if groups is None else groups[index])
        for index, (true, called) in enumerate(zip(truth, predicted, strict=True))
    ]
    return client.evaluate(None, examples, task="classify", labels=list("abcdefgh"[:classes]), **options).data


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(["classify", "segment"]), st.booleans())
def test_means_equal_scikit_learns_with_absent_unpredicted_and_ignored_classes(client, seed, task, ignoring):
    rng = np.random.default_rng(seed)
    truth, predicted = (rng.choice(rng.choice(7, 4, replace=False), 60) for _ in range(2))
    ignored = int(rng.choice([*truth, *predicted])) if ignoring else None
    options = {"ignore": "abcdefg"[ignored]} if ignoring else {}
    if task == "classify":
        found = classified(client, truth, predicted, 7, **options)["metrics"]
    else:
        examples = [Example(prediction=predicted.reshape(6, 10), truth=truth.reshape(6, 10))]
        found = client.evaluate(None, examples, task=task, labels=list("abcdefg"), **options).metrics
    truth, predicted = truth[truth != ignored], predicted[truth != ignored]
    classes = sorted({*truth, *predicted} - {ignored})
    scorers = {"precision": sk.precision_score, "recall": sk.recall_score, "f1": sk.f1_score, "iou": sk.jaccard_score}
    for name, scorer in scorers.items():
        assert found[name] == approx(scorer(truth, predicted, labels=classes, average="macro"))
    if task == "classify":
        assert found["balanced_accuracy"] == approx(sk.balanced_accuracy_score(truth, predicted))
        assert found["weighted_precision"] == approx(sk.precision_score(truth, predicted, average="weighted"))


def test_a_label_that_is_never_predicted_counts_against_a_multilabel_model(client):
    examples = [Example(prediction=[0.9, 0.1, 0.9], truth=[1, n % 2, 0]) for n in range(4)]
    report = client.evaluate(None, examples, task="multilabel", labels=["a", "b", "c"])
    assert report.data["per_item"][1]["truth"] == ["a", "b"]
    assert (report.metrics["precision"], report.metrics["recall"]) == approx((1 / 3, 1 / 3))


def test_truth_that_can_be_read_in_two_ways_fails_its_item(client):
    examples = [Example(prediction=[0.9, 0.1], label=[1, 0]), Example(prediction=[0.9, 0.1], truth=[0.5, 0.5])]
    failed = client.evaluate(None, examples, task="multilabel", labels=["a", "b"]).failed
    assert "as truth=" in failed[0]["error"] and "a 0 or 1 for each" in failed[1]["error"]
    with pytest.raises(InvalidSettings, match="a name, a class id"):
        Example(label=0.5)


def test_intervals_resample_whole_groups(client):
    right = np.concatenate([np.arange(25) < count for count in (10, 13, 20, 23)]).astype(int)
    patients = np.arange(100) // 25
    low, high = classified(client, [1] * 100, right, groups=patients)["intervals"]["accuracy"]
    assert low < 0.47 and high > 0.84
    ones = np.ones((1, 100), np.uint8)
    masks = [(np.arange(100) < (40, 52, 80, 92)[patient])[None] for patient in patients]
    slices = [Example(prediction=mask, truth=ones, group=own) for mask, own in zip(masks, patients, strict=True)]
    report = client.evaluate(None, slices, **TWO).data
    assert report["groups"] == 4 and report["intervals"]["accuracy"] == approx([0.40, 0.92])


def test_a_class_of_one_picture_claims_no_certainty(client):
    truth = [0] * 60 + [1] * 60 + [2]
    report = classified(client, truth, [1, *truth[1:]], 3)
    for entry in report["per_class"]:
        wilson = stats.binomtest(entry["tp"], entry["support"]).proportion_ci(method="wilson")
        assert entry["intervals"]["recall"] == approx(list(wilson), abs=1e-6)
    assert report["metrics"]["recall"] > 0.99 and report["intervals"]["recall"][0] < 0.75


def test_a_class_that_is_never_right_caps_the_interval_of_a_mean(client):
    assert classified(client, [0] * 4 + [1] * 4, [0] * 8)["intervals"]["balanced_accuracy"][1] < 0.8


def test_no_mistakes_in_a_few_groups_count_as_a_few_items(client):
    report = classified(client, [0, 1] * 50, [0, 1] * 50, groups=np.arange(100) // 20)
    assert report["intervals"]["accuracy"] == approx(list(stats.binomtest(5, 5).proportion_ci(method="wilson")))


def test_pictures_never_change_figures(client):
    truth = np.eye(8, dtype=bool)
    examples = [Example(b"broken", truth, prediction=~truth), Example(noise(8, 8), truth, prediction=truth)]
    plain, pictured = (client.evaluate(None, examples, pictures=count, **TWO) for count in (0, 2))
    assert plain.metrics == pictured.metrics and not pictured.failed
    assert ["image" in picture.panels for picture in pictured.pictures] == [False, True]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_threshold_applies_to_probabilities_saved_as_png(client, dtype):
    scores, truth = np.tile(np.linspace(0, 1, 64), (8, 1)), np.tile(np.arange(64) >= 57, (8, 1))
    saved = [encode((values * np.iinfo(dtype).max).round().astype(dtype)) for values in (scores, 0 * scores)]
    examples = [Example(prediction=saved[0], truth=truth), Example(prediction=saved[1], truth=truth & False)]
    found = client.evaluate(None, examples, threshold=0.9, **TWO).metrics
    assert (found["f1"], found["roc_auc"]) == (1, 1)


def test_a_grey_map_with_no_threshold_is_told_what_it_needs(client):
    example = Example(prediction=encode(noise(8, 8) // 2), truth=np.eye(8, dtype=bool))
    assert "give --threshold 0.5" in client.evaluate(None, [example], **TWO).failed[0]["error"]
    assert not client.evaluate(None, [example], threshold=0.5, **TWO).failed


def test_counts_past_32_bits_survive_the_wire():
    from tileloom.server.rpc.evaluate_messages import _read_counts, _write_counts
    from tileloom.server.tasks.evaluate.records import Counts
    from tileloom.v1 import evaluate_pb2

    curves, key, count = Curves(Classes("segment", ("no", "yes"))), np.array([7], np.uint32), np.array([2**32 - 1])
    state = curves.pack([Histogram(key, key, count, count)])
    _write_counts(message := evaluate_pb2.Counts(), Counts({curves.name: curves.merge(state, state)}, None, {}, ""))
    sent = _read_counts(message)
    assert curves.unpack(sent.values[curves.name])[1].positives.tolist() == [2**33 - 2]


def test_a_label_map_and_several_ignored_values(client):
    truth = np.array([[7, 7, 26, 26, 0, 1, 33]], np.uint8)
    example = Example(prediction=np.array([[0, 0, 1, 1, 2, 2, 2]], np.uint8), truth=truth)
    options = {"task": "segment", "labels": ["road", "car", "bike"], "ignore": [0, 1]}
    assert client.evaluate(None, [example], **options).failed
    options |= {"label_map": {7: "road", 26: "car", 33: "bike", 0: "ignore", "*": "ignore"}, "ignore": []}
    assert client.evaluate(None, [example], **options).data["confusion"] == [[2, 0, 0], [0, 2, 0], [0, 0, 1]]
    plain = Example(prediction=np.zeros((1, 4), np.uint8), truth=np.array([[0, 254, 255, 1]], np.uint8))
    assert client.evaluate(None, [plain], ignore=[254, 255], **TWO).data["confusion"] == [[1, 0], [1, 0]]


def test_overlapping_classes_agree_with_scikit_learn(client):
    rng = np.random.default_rng(0)
    truth = rng.random((3, 10, 12, 3)) < 0.4
    scores = (0.6 * rng.random(truth.shape) + 0.4 * truth).astype(np.float32)
    examples = [Example(prediction=s, truth=t) for s, t in zip(scores, truth, strict=True)]
    report = client.evaluate(None, examples, task="segment-multilabel", labels=list("abc"), pictures=1)
    y, p = truth.reshape(-1, 3), scores.reshape(-1, 3)
    assert [entry["f1"] for entry in report.data["per_class"]] == approx(sk.f1_score(y, p >= 0.5, average=None))
    assert report.metrics["roc_auc"] == approx(sk.roc_auc_score(y, p))
    assert "errors" in report.pictures[0].panels


@pytest.mark.parametrize("task", ["classify", "segment", "embed"])
def test_a_slice_has_the_figures_of_its_items_alone(client, task):
    rng = np.random.default_rng(0)

    def example(n):
        known = {"columns": {"site": "AB"[n % 3 == 0]}, "group": n // 6}
        if task == "segment":
            truth = rng.random((6, 6)) < 0.4
            return Example(prediction=(rng.random((6, 6)) + truth * (n % 3) / 4) / 2, truth=truth, **known)
        return Example(prediction=rng.dirichlet(np.ones(2) + np.eye(2)[n % 2] * (n % 3)), label="ab"[n % 2], **known)

    examples, options = list(map(example, range(60))), {"task": task, "labels": "ab" * (task != "embed")}
    options["labels"] = list(options["labels"])
    slices = client.evaluate(None, examples, by="site", **options).data["slices"]["site"]
    assert [(entry["value"], entry["count"]) for entry in slices] == [("B", 20), ("A", 40)]
    alone = client.evaluate(None, examples[::3], **options).data
    assert slices[0]["metrics"] == approx(alone["metrics"]) and slices[0]["intervals"] == alone["intervals"]
    with pytest.raises(InvalidSettings, match="its columns are group, site"):
        client.evaluate(None, examples, by="camera", **options)


def test_the_threshold_for_a_wanted_rate_gives_that_rate(client):
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.4
    scores = ((rng.random(200) + 0.5 * truth) / 1.5).astype(np.float32)
    examples = [Example(prediction=[1 - s, s], label=int(t)) for s, t in zip(scores, truth, strict=True)]
    options = {"task": "classify", "labels": ["a", "b"]}
    targets = ["precision=0.9", "sensitivity>=0.95"]
    precise, sensitive = client.evaluate(None, examples, targets=targets, **options).data["operating_points"]
    precision, recall, thresholds = sk.precision_recall_curve(truth, scores)
    assert precise["recall"] == approx(recall[precision >= 0.9].max())
    assert sensitive["threshold"] == approx(thresholds[recall[:-1] >= 0.95].max())
    again = client.evaluate(None, examples, threshold=precise["threshold"], **options).metrics
    assert again["precision"] == approx(precise["precision"]) and again["precision"] >= 0.9


def test_verification_from_a_list_of_pairs(client):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(30, 4))
    pairs = [(a, b, bool(rng.random() < 0.5)) for a, b in rng.integers(0, 30, (80, 2))]
    report = client.evaluate(None, [Example(prediction=v) for v in vectors], task="embed", pairs=pairs).data
    cosines = sk.pairwise.cosine_similarity(vectors).round(5)
    expected = sk.roc_auc_score([same for *_, same in pairs], [cosines[a, b] for a, b, _ in pairs])
    assert report["metrics"]["roc_auc"] == approx(expected, abs=2e-3) and report["metrics"]["rank_1"] is None


@pytest.mark.parametrize("streams", [1, 2])
def test_windows_count_as_one_item(client, streams):
    rng = np.random.default_rng(0)
    truth, scores = rng.random((8, 24)) < 0.4, rng.random((8, 24)).astype(np.float32)
    windows = [Example(prediction=scores[:, x : x + 8], truth=truth[:, x : x + 8], part_of="a") for x in (0, 8, 16)]
    spoilt = [Example(prediction=scores, truth=truth, part_of="b"), Example(error="unreadable", part_of="b")]
    seen = []
    report = client.evaluate(None, windows + spoilt, streams=streams, pictures=1, on_item=seen.append, **TWO)
    assert report.metrics == client.evaluate(None, [Example(prediction=scores, truth=truth)], **TWO).metrics
    assert [row["item"] for row in report.data["per_item"]] == ["a"]
    assert report.failed == [{"item": "b", "error": "1 of its 2 windows failed, first 4: unreadable"}]
    assert sorted("errors" in row["panels"] for row in seen) == [False, True, True, True, True]
    with pytest.raises(InvalidSettings, match="whole mask"):
        client.evaluate(None, windows, metrics="hd95", **TWO)


def test_many_classes_make_a_small_report(client):
    labels, scores = [f"c{n}" for n in range(3000)], np.full((20, 3000), 0.5 / 2999, np.float32)
    scores[np.arange(20), np.arange(20) // 2] = 0.5
    examples = [Example(prediction=row, label=n) for n, row in enumerate(scores)]
    report = client.evaluate(None, examples, task="classify", labels=labels).data
    assert report["confusion"] is None and len(report["confused"]) == 19 and len(str(report)) < 10**6


def test_a_model_of_overlapping_classes_is_scored_as_it_segments(tmp_path):
    sigmoids = graph("(float[N,2,H,W] x) => (float[N,2,H,W] y) { s = Sub(x, k) y = Sigmoid(s) }", k=0.5)
    make_model(tmp_path / "m", sigmoids, "segment-multilabel", "raw", tile=16, labels=["a", "b"])
    truth = noise(20, 24, 2) > 100
    image = np.stack([truth[..., 0], truth[..., 1] & (np.arange(24) < 12)], axis=-1).astype(np.float32)
    with Client.local(tmp_path / "m") as client:
        report = client.evaluate("m", [Example(image, truth)], metrics="hd95", pictures=1)
    recalls = [entry["recall"] for entry in report.data["per_class"]]
    assert recalls == approx([1, image[..., 1].sum() / truth[..., 1].sum()])
    assert "showing b" in report.save(tmp_path / "report").read_text()


def test_small_components_are_removed_before_scoring(client):
    truth = np.zeros((32, 32), np.uint8)
    truth[4:12, 4:12] = 255
    image = truth.copy()
    image[20, 20] = 255
    options = ({}, {"min_size": 2}, {"largest": True})
    found = [client.evaluate("identity", [Example(image, truth)], **own).metrics["precision"] for own in options]
    assert found == approx([64 / 65, 1, 1])


@pytest.mark.parametrize("ready", [False, True])
def test_one_stream_works_on_every_core(models, monkeypatch, ready):
    """A GPU is fed only as fast as the host decodes. The barrier breaks unless eight threads are at it together."""
    owner, name = (MaskReader, "read_ready") if ready else (LazyImage, "decode")
    barrier, seen, work = threading.Barrier(8), set(), getattr(owner, name)

    def together(*arguments, **options):
        if len(seen) < barrier.parties and threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            barrier.wait(10)
        return work(*arguments, **options)

    monkeypatch.setenv("TILELOOM_THREADS", "8")
    photo, mask = encode(flat_colour(200, 0, 0, side=300)), np.eye(8, dtype=np.uint8)
    with Client.local(models / "colour") as client:
        monkeypatch.setattr(owner, name, together)
        if ready:
            report = client.evaluate(None, [Example(prediction=mask, truth=mask)] * 8, **TWO)
        else:
            report = client.evaluate("colour", [Example(photo, label="red")] * 8 * 64)
    assert report.metrics["accuracy"] == 1 and len(seen) == barrier.parties
