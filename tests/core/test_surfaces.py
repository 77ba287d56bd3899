"""Surface distances and clDice, against a brute-force version and against MONAI's figures."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.morphology import skeletonize

from tileloom.client import Example, InvalidInput
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.masks import MaskPair
from tileloom.core.metrics.surface import CentrelineDice, SurfaceDistances
from tileloom.core.types import Geometry, SpatialImage

THREE = Classes("segment", ("background", "a", "b"))


def blobs(rng, shape):
    return ndimage.gaussian_filter(rng.normal(size=(3, *shape)), (0, *[1.5] * len(shape))).argmax(0).astype(np.uint8)


def brute_force(truth, predicted, spacing, tolerance):
    a, b = (np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing for mask in (truth, predicted))
    there, back = cdist(a, b).min(axis=1), cdist(a, b).min(axis=0)
    both = np.concatenate([there, back])
    return max(np.percentile(there, 95), np.percentile(back, 95)), both.mean(), (both <= tolerance).mean()


@given(st.integers(0, 10**6), st.sampled_from([(24, 17), (9, 12, 7), (1, 14, 15)]))
def test_surface_metrics_equal_a_brute_force_version(seed, shape):
    rng = np.random.default_rng(seed)
    truth, predicted, spacing = blobs(rng, shape), blobs(rng, shape), tuple(rng.uniform(0.3, 3, len(shape)))
    predicted[: shape[0] // 2] = truth[: shape[0] // 2]
    state = SurfaceDistances(THREE, 1.7).update(MaskPair(truth, predicted, geometry=Geometry(spacing, "mm")))
    for index in set(np.intersect1d(truth, predicted)) - {0}:
        assert state[:, index] == approx(brute_force(truth == index, predicted == index, spacing, 1.7))


@given(st.integers(0, 10**6))
def test_cldice_equals_its_definition(seed):
    rng = np.random.default_rng(seed)
    truth, predicted = blobs(rng, (30, 26)), blobs(rng, (30, 26))
    state = CentrelineDice(THREE).update(MaskPair(truth, predicted))
    for index in set(np.intersect1d(truth, predicted)) - {0}:
        precision, recall = (
            (a == index)[skeletonize(b == index)].mean() for a, b in ((truth, predicted), (predicted, truth))
        )
        assert state[0, index] == approx(2 * precision * recall / (precision + recall or 1))


def test_missing_a_class_never_improves_a_mean(client):
    truth = np.zeros((30, 40), np.uint8)
    truth[2:8, 2:8], truth[20:25, 30:35] = 1, 2
    far = np.where(truth == 2, 0, truth) + 2 * np.pad([[1]], ((0, 29), (0, 39))).astype(np.uint8)

    def report(second):
        examples = [Example(prediction=truth, truth=truth), Example(prediction=second, truth=truth)]
        return client.evaluate(None, examples, task="segment", labels=THREE.labels, metrics="hd95,assd,nsd,cldice").data

    wrong, missed = report(far), report(np.where(truth == 2, 0, truth))
    assert missed["per_class"][2]["hd95"] == approx(50 / 2) and missed["metrics"]["hd95"] > wrong["metrics"]["hd95"]
    assert (missed["per_class"][2]["missed"], missed["metrics"]["missed"], wrong["metrics"]["missed"]) == (1, 1, 0)
    assert [missed["metrics"][name] for name in ("mean_dice", "surface_dice", "cldice")] == [0.75] * 3


def test_volumes_are_measured_in_their_own_units(client):
    truth = np.zeros((10, 10, 10), np.uint8)
    truth[2:6, 2:6, 2:6] = 1
    geometry = Geometry.from_affine(np.diag([1, 2, 5, 1]))
    volume = Example(prediction=SpatialImage(np.roll(truth, 1, axis=2), geometry), truth=SpatialImage(truth, geometry))
    options = {"task": "segment", "labels": ["background", "organ"], "metrics": ["hd95"], "pictures": 1}
    report = client.evaluate(None, [volume], **options)
    assert report.data["per_item"][0]["classes"]["organ"]["true_ml"] == approx(0.64)
    assert (report.metrics["hd95"], report.data["settings"]["distance_unit"]) == (5, "mm")
    assert set(report.pictures[0].panels) == {"truth", "prediction", "errors"}
    with pytest.raises(InvalidInput, match="mm for some items and in pixels for others"):
        client.evaluate(None, [volume, Example(prediction=truth, truth=truth)], **options)


@pytest.mark.parametrize("run", ["one_window", "tiled32_constant"])
def test_the_hippocampus_figures_equal_monais(client, data, run):
    root = data / "volumes/hippocampus"
    cases = json.loads((root / "expected.json").read_text())["cases"]
    examples = [Example(prediction=root / "pred" / run / name, truth=root / "labels" / name) for name in cases]
    report = client.evaluate(None, examples, task="segment", labels=THREE.labels, metrics="hd95,assd,surface_dice")
    for ours, theirs in {"mean_dice": "dice", "hd95": "hd95", "assd": "assd", "surface_dice": "nsd_1mm"}.items():
        expected = np.mean([case[run][theirs] for case in cases.values()], axis=0)
        assert [entry[ours] for entry in report.data["per_class"][1:]] == approx(expected, abs=1e-4)
        assert report.metrics[ours] == approx(expected.mean(), abs=1e-4)


def test_the_ct_figures_equal_monais(client, data):
    root, options = data / "volumes/nifti", {"metrics": "hd95,assd,surface_dice", "tolerance": 3}
    example = Example(prediction=root / "ct_3mm_seg_fast.nii.gz", truth=root / "ct_3mm_seg.nii.gz")
    report = client.evaluate(None, [example], task="segment", labels=list(map(str, range(118))), **options)
    both = [e for e in report.data["per_class"][1:] if e["items"] and not e["missed"]]
    found = [np.mean([entry[name] for entry in both]) for name in ("mean_dice", "hd95", "assd", "surface_dice")]
    assert len(both) == 40 and found == approx([0.92455, 2.9799, 0.57088, 0.99274], abs=1e-4)
