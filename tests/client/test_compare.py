"""Comparing two reports, and how often intervals and p-values are right."""

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from tileloom.client import InvalidInput, Report, compare, score
from tileloom.core.metrics.student import critical_value, p_value
from toys import flat_colour, save


def masks(errors, seed=0):
    """Twelve true masks, and predictions with about that share of their pixels flipped."""
    truth = np.random.default_rng(0).random((12, 20, 20)) < 0.4
    return truth, truth ^ (np.random.default_rng(seed + 1).random(truth.shape) < np.reshape(errors, (-1, 1, 1)))


def as_released(report):
    """With only what the rows of format 1 hold."""
    rows = [
        {k: v for k, v in row.items() if k not in ("truth_checksum", "mean_dice")} for row in report.data["per_item"]
    ]
    data = {key: value for key, value in report.data.items() if key != "format"}
    return Report(data | {"per_item": rows, "per_item_mean": {"f1": 0} if "pixels" in rows[0] else None})


@pytest.mark.parametrize("degrees", [1, 2, 9, 255])
def test_students_t_equals_scipys(degrees):
    t = np.array([0, 0.5, 2, 4])
    assert p_value(t, degrees) == approx(2 * stats.t.sf(t, degrees), rel=1e-3)
    assert critical_value(degrees) == approx(stats.t.ppf(0.975, degrees), rel=1e-4)


def test_a_mean_over_items_gives_the_paired_t_test():
    a, b = score(*masks(0.1), task="segment"), score(*masks(0.11, seed=1), task="segment")
    expected = stats.ttest_rel(*([row["mean_dice"] for row in side.data["per_item"]] for side in (b, a)))
    found = compare(a, b).metrics["mean_dice"]
    assert found["difference"] == approx(b.metrics["mean_dice"] - a.metrics["mean_dice"])
    assert found["interval"] == approx(list(expected.confidence_interval()), abs=1.5e-3)
    assert np.log(found["p"]) == approx(np.log(expected.pvalue), abs=0.4)
    assert compare(a, a).metrics["f1"] | {"a": 0, "b": 0} == {
        "a": 0,
        "b": 0,
        "difference": 0,
        "interval": [0, 0],
        "p": 1,
    }


def test_items_are_paired_by_name_in_any_order_and_folder():
    (truth, old), (_, new) = masks(0.1), masks([0.3] + [0.1] * 10 + [0])
    sites, order = list("AAAABBBBCCCC"), np.arange(12)[::-1]
    a = score(truth, old, task="segment", names=[f"old/{n}_0000.nii.gz" for n in range(12)], by={"site": sites})
    b = score(truth[order], new[order], task="segment", names=[f"new/masks/{n}.png" for n in order])
    found = compare(a, b).data
    assert [[entry["item"] for entry in found[kind]] for kind in ("broken", "fixed")] == [
        ["new/masks/0.png"],
        ["new/masks/11.png"],
    ]
    assert [entry["value"] for entry in found["slices"]["site"]] == ["A", "B", "C"]
    in_order = score(truth, new, task="segment", names=[f"{n}.png" for n in range(12)])
    assert found["metrics"]["f1"]["interval"] == approx(compare(a, in_order).metrics["f1"]["interval"])


def test_classes_are_matched_by_name():
    truth, scores = np.arange(30) % 3, np.random.default_rng(0).dirichlet(np.ones(3), 30)
    found = compare(
        score(truth, scores, labels=list("abc")), score(2 - truth, scores[:, ::-1], labels=list("cba"))
    ).data
    assert all(entry["metrics"]["recall"]["difference"] == 0 for entry in found["per_class"])
    assert (found["metrics"]["roc_auc"]["difference"], found["metrics"]["roc_auc"]["p"]) == (0, 1)
    reach = stats.binomtest(0, 30).proportion_ci(method="wilson").high
    assert found["metrics"]["roc_auc"]["interval"] == approx([-reach, reach])


@pytest.mark.parametrize("items", [25, 1000])
def test_unchanged_answers_rule_out_only_as_much_as_their_number_can(items):
    truth = np.arange(items) % 5 == 0
    found = compare(score(truth, 0.1 + 0.8 * truth), score(truth, 0.2 + 0.6 * truth)).metrics
    for name, trials in (("accuracy", items), ("recall", items // 5)):
        reach = stats.binomtest(0, trials).proportion_ci(method="wilson").high
        assert found[name]["interval"] == approx([-reach, reach])


def test_other_items_or_another_truth_are_refused():
    truth, predicted = masks(0.1)
    a = score(truth, predicted, task="segment")
    with pytest.raises(InvalidInput, match="only A scored 11"):
        compare(a, score(truth[:11], predicted[:11], task="segment"))
    with pytest.raises(InvalidInput, match="different truth for 0, 1"):
        compare(a, score(truth[:, ::-1], predicted, task="segment"))
    with pytest.raises(InvalidInput, match="different truth for 1"):
        compare(score([0, 1], [0.2, 0.7]), score([0, 0], [0.2, 0.7]))
    with pytest.raises(InvalidInput, match="different tasks"):
        compare(a, score([0, 1], [0.2, 0.7]))


def test_a_report_with_no_states_compares_on_what_its_rows_hold():
    a, b = score(*masks(0.1), task="segment"), score(*masks(0.2), task="segment")
    found = compare(as_released(a), b).data
    assert found["metrics"]["f1"] == compare(a, b).metrics["f1"] and found["per_item_mean"]["f1"]["p"] < 0.001
    truth, rng = np.arange(40) % 2, np.random.default_rng(0)
    a, b = score(truth, rng.random(40)), score(truth, rng.random(40))
    found = compare(as_released(a), as_released(b)).metrics
    assert found["accuracy"] == compare(a, b).metrics["accuracy"]
    assert (found["roc_auc"]["b"], found["roc_auc"]["interval"]) == (b.metrics["roc_auc"], None)


def test_the_command_shows_what_broke_and_gates_on_the_difference(cli, tmp_path):
    files = [save(tmp_path / f"in/{n}.png", flat_colour(n, 0, 0)) for n in range(50)]
    truth = np.arange(50) % 2
    for side, wrong in (("a", [0]), ("b", [1, 3, 5])):
        score(truth, truth ^ np.isin(np.arange(50), wrong), labels=["cat", "dog"], names=files).save(tmp_path / side)
    command = ("compare", tmp_path / "a", tmp_path / "b")
    found = cli(*command, "--json", "--require", "accuracy>=-0.05", "--out", tmp_path / "c").json
    assert found["metrics"]["accuracy"]["difference"] == approx(-0.04)
    assert (tmp_path / "c/comparison.html").read_text().count("data:image/jpeg") == 4
    ran = cli(*command, "--require", "recall[dog]>=-0.05", "--require", "accuracy.low>=-0.05", status=3)
    assert ran.err.count("missed") == 2 and "A: a; B: b\n50 items: 1 fixed and 3 broken" in ran.out
    assert "did you mean accuracy" in cli(*command, "--require", "acuracy>=0", status=2).err


def patients(rng, groups, each=8):
    """Labels, and two equally good models' scores. Each is better on some patients than on others."""
    group = np.repeat(np.arange(groups), each)
    truth, shared = rng.random(len(group)) < 0.5, rng.normal(0, 0.6, groups)
    skills = (1 + shared + rng.normal(0, 0.5, groups) for _ in "ab")
    return truth, [special.expit((2 * truth - 1) * s[group] + rng.normal(size=len(group))) for s in skills], group


@pytest.mark.slow
@pytest.mark.parametrize("groups", [12, 40])
def test_intervals_hold_the_truth_and_equal_models_seldom_differ(groups):
    rng, keys, runs = np.random.default_rng(0), ("accuracy", "recall", "f1", "roc_auc"), 400
    truth, (scores, _), _ = patients(rng, 300_000, each=1)
    true = score(truth, scores).metrics
    held, differed = [], []
    for _ in range(runs):
        truth, models, group = patients(rng, groups)
        a, b = (score(truth, scores, groups=group) for scores in models)
        held.append([low <= true[key] <= high for key in keys for low, high in [a.data["intervals"][key]]])
        differences = compare(a, b).metrics
        differed.append([differences[key]["p"] < 0.05 for key in keys])
    assert np.mean(held, axis=0) == approx(0.95, abs=0.03) and np.mean(differed, axis=0).max() <= 0.07
