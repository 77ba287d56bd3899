"""The metrics against scikit-learn."""

from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from tileloom.client import Example
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.curves import areas, best_f1
from tileloom.core.metrics.histogram import Histogram, merge
from tileloom.core.metrics.masks import Curves
from tileloom.core.metrics.pooling import PooledHistograms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
seeds = st.integers(0, 10**6)


def sigmoid(logits):
    return (1 / (1 + np.exp(-logits))).astype(np.float32)


def softmax(logits):
    return (np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)).astype(np.float32)


def reference_areas(truth, scores):
    precision, recall, _ = sk.precision_recall_curve(truth, scores)
    return {
        "roc_auc": sk.roc_auc_score(truth, scores),
        "pr_auc": sk.auc(recall, precision),
        "average_precision": sk.average_precision_score(truth, scores),
    }


def subset(found, expected):
    return {name: found[name] for name in expected}


@pytest.mark.parametrize("sharpness", [0.002, 1, 4, 16])
def test_binned_areas_hold_for_timid_and_overconfident_models(sharpness):
    rng = np.random.default_rng(0)
    truth = rng.random(600_000) < 0.12
    scores = sigmoid(sharpness * (rng.normal(size=truth.size) * 2 + truth * 5 - 3))
    parts = [Histogram.of(s, t) for s, t in zip(np.split(scores, 6), np.split(truth, 6), strict=True)]
    assert areas(merge(parts)) == approx(reference_areas(truth, scores), abs=1e-5)


TIES = {
    "a flat item": lambda scores: np.where(np.arange(10)[:, None] == 0, np.float32(0.5), scores),
    "a flat border": lambda scores: np.where(np.arange(20_000) < 5000, np.float32(0.61), scores),
    "clipping": lambda scores: scores.clip(0.1, 0.9),
    "rounded items": lambda scores: np.where(np.arange(10)[:, None] < 3, scores.round(1), scores),
    "ties that share a bin": lambda scores: np.where(scores < 0.3, 0.4 + (scores < 0.2) * 1e-6, scores).astype("f4"),
}


@pytest.mark.parametrize("kind", TIES)
def test_large_ties_among_other_scores_are_steps_of_the_curve(kind):
    rng, curves = np.random.default_rng(0), Curves(Classes("segment", ("no", "yes")))
    truth = rng.random((10, 20_000)) < 0.3
    scores = TIES[kind](sigmoid(rng.normal(size=truth.shape) + truth * 2 - 1))
    total = merge([curves.unpack(curves.pack([part]))[1] for part in map(Histogram.of, scores, truth)])
    assert total.dropped_bits and areas(total) == approx(reference_areas(truth.ravel(), scores.ravel()), abs=1e-5)
    opposite = reference_areas(~truth.ravel(), 1 - scores.ravel().astype(float))
    assert areas(total.mirrored()) == approx(opposite, abs=1e-5)


@given(seeds, st.integers(2, 300))
def test_merging_does_not_depend_on_order_or_split(seed, bins):
    rng = np.random.default_rng(seed)
    scores, truth = sigmoid(rng.normal(size=900) * 9).round(rng.integers(1, 9)), rng.random(900) < 0.4
    whole, total = Histogram.of(scores, truth, bins), Histogram.empty()
    parts = [Histogram.of(scores[part], truth[part], bins) for part in np.array_split(rng.permutation(900), 5)]
    for part in parts:
        total = merge([total, part], bins)
    # Ties are found within each part, so they depend on the split, but not on the order.
    np.testing.assert_equal(asdict(total), asdict(merge(parts[::-1], bins)))
    assert len(whole.low) <= bins
    np.testing.assert_equal(vars(total) | {"ties": None}, vars(whole) | {"ties": None})
    assert [counts.sum() for counts in total.with_ties_apart()[:2]] == approx([(~truth).sum(), truth.sum()])


@pytest.mark.parametrize(("items", "pixels"), [(150, 100), (9, 20_000)])
def test_items_that_wait_to_be_merged_all_count(items, pixels):
    rng, pooled = np.random.default_rng(0), PooledHistograms()
    scores, truth = rng.random((items, pixels), np.float32), rng.random((items, pixels)) < 0.3
    for item in range(items):
        pooled.add({1: Histogram.of(scores[item], truth[item])}, [("odd", str(item % 2))])
    np.testing.assert_equal(vars(pooled.of(None)[1]), vars(Histogram.of(scores.ravel(), truth.ravel())))
    odd = Histogram.of(scores[1::2].ravel(), truth[1::2].ravel(), 8192)
    np.testing.assert_equal(vars(pooled.of(("odd", "1"))[1]), vars(odd))


@given(seeds)
def test_the_best_threshold_gives_the_best_f1(seed):
    rng = np.random.default_rng(seed)
    truth = np.append(rng.random(60) < 0.3, True)
    scores = sigmoid(rng.normal(size=61) + truth).round(2)
    best = best_f1(Histogram.of(scores, truth))
    assert best["f1"] == approx(
        max(sk.f1_score(truth, scores >= t) for t in [*np.unique(scores)[::3], best["threshold"]])
    )
    assert best["f1"] == approx(sk.f1_score(truth, scores >= best["threshold"]))


@settings(max_examples=15)
@given(seeds, st.integers(2, 5), st.integers(1, 4))
def test_segmentation_agrees_with_scikit_learn(client, seed, classes, images):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, classes, (images, 20, 15)).astype(np.uint8)
    scores = softmax(rng.normal(size=(*truth.shape, classes)) + 2 * np.eye(classes)[truth])
    region, void = rng.random(truth.shape) < 0.8, rng.random(truth.shape) < 0.1
    examples = [
        Example(prediction=s, truth=t, region=r)
        for s, t, r in zip(scores, np.where(void, 255, truth), region, strict=True)
    ]
    report = client.evaluate(None, examples, task="segment", labels=list("abcde"[:classes]), ignore=255).data
    y, p = truth[region & ~void], scores[region & ~void]
    called, average = p.argmax(axis=1), "binary" if classes == 2 else "macro"
    by_class = [reference_areas(y == c, p[:, c]) for c in range(classes)]
    expected = {
        "accuracy": sk.accuracy_score(y, called),
        "f1": sk.f1_score(y, called, average=average),
        "iou": sk.jaccard_score(y, called, average=average),
        "precision": sk.precision_score(y, called, average=average),
        "sensitivity": sk.recall_score(y, called, average=average),
        "specificity": np.mean([sk.recall_score(y != c, called != c) for c in range(classes == 2, classes)]),
        "mcc": sk.matthews_corrcoef(y, called),
        **{name: np.mean([entry[name] for entry in by_class[classes == 2 :]]) for name in by_class[0]},
    }
    assert subset(report["metrics"], expected) == approx(expected, abs=1e-6)
    assert report["confusion"] == sk.confusion_matrix(y, called).tolist()
    for found, wanted in zip(report["per_class"], by_class, strict=True):
        assert subset(found, wanted) == approx(wanted, abs=1e-4)
    assert (report["intervals"]["f1"] is None) == (images == 1)


@settings(max_examples=15)
@given(seeds, st.integers(2, 12), st.integers(40, 300))
def test_classification_agrees_with_scikit_learn(client, seed, classes, count):
    rng = np.random.default_rng(seed)
    y = np.append(np.arange(classes), rng.integers(0, classes, count))
    p = softmax(rng.normal(size=(len(y), classes)) + 1.5 * np.eye(classes)[y])
    labels, called = list(map(str, range(classes))), p.argmax(axis=1)
    examples = [Example(prediction=row, label=str(true)) for row, true in zip(p, y, strict=True)]
    report = client.evaluate(None, examples, task="classify", labels=labels, top_k=2).data
    expected = {
        "accuracy": sk.accuracy_score(y, called),
        "balanced_accuracy": sk.balanced_accuracy_score(y, called),
        "mcc": sk.matthews_corrcoef(y, called),
        "log_loss": sk.log_loss(y, p),
        "roc_auc": sk.roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr"),
        "average_precision": sk.average_precision_score(y, p[:, 1] if classes == 2 else p),
        "top_k_accuracy": sk.top_k_accuracy_score(y, p, k=2) if classes > 2 else None,
    }
    for average in ("macro", "weighted"):
        values = sk.precision_recall_fscore_support(y, called, average=average)
        expected |= dict(zip((f"{average}_{name}" for name in ("precision", "recall", "f1")), values, strict=False))
    assert subset(report["metrics"], expected) == approx(expected, abs=1e-5)
    assert report["confusion"] == sk.confusion_matrix(y, called).tolist()
    observed, stated = calibration_curve(called == y, p.max(axis=1), n_bins=10)
    assert report["calibration"]["accuracy"] == approx(observed)
    gap = np.average(abs(observed - stated), weights=report["calibration"]["count"])
    assert report["metrics"]["calibration_error"] == approx(gap, abs=1e-6)


@settings(max_examples=15)
@given(seeds, st.integers(2, 5))
def test_multilabel_agrees_with_scikit_learn(client, seed, units):
    rng = np.random.default_rng(seed)
    truth = rng.random((120, units)) < 0.4
    p, labels = sigmoid(rng.normal(size=truth.shape) + 3 * truth - 1.5), np.array(list("abcde"[:units]))
    examples = [Example(prediction=row, label=labels[true].tolist()) for row, true in zip(p, truth, strict=True)]
    found = client.evaluate(None, examples, task="multilabel", labels=labels.tolist()).metrics
    expected = {
        "error_rate": sk.hamming_loss(truth, p >= 0.5),
        "exact_match": sk.accuracy_score(truth, p >= 0.5),
        "cross_entropy": sum(sk.log_loss(truth[:, unit], p[:, unit]) for unit in range(units)),
        "f1": sk.f1_score(truth, p >= 0.5, average="macro"),
        "roc_auc": sk.roc_auc_score(truth, p),
    }
    assert subset(found, expected) == approx(expected, abs=1e-5)


def test_the_multilabel_worked_example(client):
    counts = {"odd": (4965, 180, 109), "even": (4744, 111, 182), "three": (3720, 300, 237)}
    cells = [np.repeat([0, 1, 2, 3], [*unit, 10_000 - sum(unit)]) for unit in counts.values()]
    truth, scores = np.isin(cells, (0, 2)).T, np.where(np.less(cells, 2), 0.5, 0.49).T
    labels = np.array(list(counts))
    examples = (Example(prediction=row, label=labels[true].tolist()) for row, true in zip(scores, truth, strict=True))
    report = client.evaluate(None, examples, task="multilabel", labels=list(counts)).data
    assert report["metrics"]["error_rate"] == approx(0.0373)
    found = [entry[name] for entry in report["per_class"] for name in ("precision", "recall")]
    assert found == approx([0.965015, 0.978518, 0.977137, 0.963053, 0.925373, 0.940106], abs=1e-6)


def test_the_report_does_not_depend_on_how_examples_are_batched(client, monkeypatch):
    rng = np.random.default_rng(0)
    examples = [
        Example(rng.integers(0, 256, (4, 4, 3), np.uint8), label="red" if i % 3 else "blue") for i in range(300)
    ]
    reports = []
    for size in (1, 7, 300):
        monkeypatch.setattr("tileloom.client.evaluation._MESSAGE_ITEMS", size)
        reports.append(client.evaluate("colour", examples).data | {"seconds": 0})
    assert reports[0] == reports[1] == reports[2]
    green = reports[0]["per_class"][1]
    assert (green["support"], green["precision"], green["recall"], green["f1"]) == (0, 0, None, 0)


def test_the_rule_for_empty_masks(client):
    empty, marked = np.zeros((4, 4), np.uint8), np.eye(4, dtype=np.uint8)
    pairs = [(empty, empty), (marked, empty), (empty, marked), (marked, marked)]
    examples = [Example(prediction=predicted, truth=truth) for predicted, truth in pairs]
    report = client.evaluate(None, examples, task="segment", labels=["no", "yes"]).data
    assert [row["f1"] for row in report["per_item"]] == [None, 0, 0, 1]
    assert report["per_item_mean"]["f1"] == approx(1 / 3)
    assert (report["metrics"]["roc_auc"], report["curves"]) == (None, [])


def test_intervals_match_a_plain_bootstrap_by_image(client):
    rng = np.random.default_rng(0)
    truth = rng.random((15, 500)) < 0.2
    scores = sigmoid(rng.normal(size=truth.shape) + truth * rng.uniform(1, 4, (15, 1)) - 1)
    examples = [Example(prediction=s[None], truth=t[None]) for s, t in zip(scores, truth, strict=True)]

    def intervals(seed):
        return client.evaluate(None, examples, task="segment", labels=["no", "yes"], seed=seed).data["intervals"]

    found, tail = intervals(0), stats.norm.sf(np.sqrt(15 / 14) * stats.t.ppf(0.975, 14))
    same_draws = np.random.default_rng(0).integers(0, 15, (1000, 15))
    draws = [(truth[rows].ravel(), scores[rows].ravel()) for rows in same_draws]
    plain = [(sk.roc_auc_score(y, p), 2 * (y & (p >= 0.5)).sum() / (y.sum() + (p >= 0.5).sum())) for y, p in draws]
    for name, values in zip(("roc_auc", "f1"), np.transpose(plain), strict=True):
        bounds = np.quantile(values, [tail, 1 - tail])
        assert found[name] == approx(bounds, abs=0.01 * np.ptp(bounds))
    assert intervals(0) == found != intervals(1)


def test_the_interval_of_an_accuracy_has_the_binomial_width(client):
    examples = [Example(prediction=np.array([0.2, 0.8]), label="ab"[index >= 600]) for index in range(3000)]
    low, high = client.evaluate(None, examples, task="classify", labels=["a", "b"]).data["intervals"]["accuracy"]
    assert high - low == approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / 3000), rel=0.15)


def test_verification_agrees_with_all_pairs_taken_at_once(client, monkeypatch):
    monkeypatch.setattr("tileloom.core.metrics.verification._BLOCK_VALUES", 500)
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.arange(40) % 8)
    vectors = rng.normal(size=(8, 16))[ids] + rng.normal(size=(40, 16))
    examples = [Example(prediction=vector, label=str(own)) for vector, own in zip(vectors, ids, strict=True)]
    report = client.evaluate(None, examples, task="embed").data
    cosines, pairs = sk.pairwise.cosine_similarity(vectors), np.triu_indices(40, 1)
    far, accepted, _ = sk.roc_curve((ids[:, None] == ids)[pairs], cosines[pairs], drop_intermediate=False)
    expected = {
        "eer": np.interp(0, far - (1 - accepted), far),
        "frr_at_far_0.01": 1 - accepted[far <= 0.01].max(),
        "frr_at_far_0.001": None,  # 700 impostor pairs cannot show one in 1,000.
        "rank_1": (ids[(cosines - 2 * np.eye(40)).argmax(axis=1)] == ids).mean(),
    }
    assert subset(report["metrics"], expected) == approx(expected)
    assert (report["verification"]["genuine"], report["verification"]["impostor"]) == (80, 700)


def test_a_perfect_score_on_a_few_images_claims_no_certainty(client):
    truth = np.eye(4, dtype=bool)
    examples = [Example(prediction=truth.astype(np.float32), truth=truth)] * 5
    report = client.evaluate(None, examples, task="segment", labels=["no", "yes"]).data
    assert report["metrics"]["f1"] == 1 and not any(report["intervals"].values())
