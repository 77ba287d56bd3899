"""Scoring and cross-validation."""

import numpy as np
from PIL import Image

from harness import command, peer, serving, show, timed
from tileloom.client import Client, Example
from tileloom.core.metrics.curves import areas, curve_points
from tileloom.core.metrics.histogram import Histogram
from tiles import drive


def scoring(run):
    """DRIVE's 4.5 million pixels: both curves, their areas and the confusion matrix"""
    examples = drive(run)
    truths, regions = ([np.asarray(Image.open(getattr(e, kind))) > 0 for e in examples] for kind in ("truth", "region"))
    with serving(run, run.vessels) as (address, _), Client(address) as client:
        maps = [
            client.segment("vessels", e.image, tile="whole", probabilities=True).probabilities[..., 1].copy()
            for e in examples
        ]
        ready = [Example(prediction=m, truth=t, region=r) for m, t, r in zip(maps, truths, regions, strict=True)]
        through_rpc, report = timed(client.evaluate, None, ready, task="segment", labels=["a", "b"], repeats=5)
    scores, truth = np.array(maps)[np.array(regions)], np.array(truths)[np.array(regions)]
    np.savez(pixels := run.scratch / "pixels.npz", scores=scores, truth=truth)
    others = peer("torch", "scorers.py", pixels)

    def in_process():
        histogram, called = Histogram.of(scores, truth), scores >= 0.5
        confusion = [np.count_nonzero(cells) for cells in (truth & called, truth, called)]
        return areas(histogram), curve_points("", histogram), confusion

    for name, result in others.items():
        show(name, result["seconds"], "s")
    gap = max(
        abs(report.metrics[name] - others["scikit-learn"][name]) for name in ("roc_auc", "pr_auc", "average_precision")
    )
    for label, seconds in (
        ("tileloom, the same figures from the same arrays", timed(in_process, repeats=5)[0]),
        (f"Evaluate, with intervals and per image; areas within {gap:.0e}", through_rpc),
    ):
        show(label, seconds, "s", torchmetrics=others["torchmetrics"]["seconds"] / seconds)


def faces(run):
    """10-fold cross-validation on 400 faces: the whole command, beside OpenCV's recognisers"""
    for head, other in peer("opencv", "opencv_faces.py", run.data / "att_faces").items():
        show(f"OpenCV {head}, accuracy {other['accuracy']:.4f}", other["seconds"], "s")
        seconds, _ = command("crossval", run.data / "att_faces", "--head", head, "--device", run.device)
        show(f"tileloom crossval --head {head}", seconds, "s", OpenCV=other["seconds"] / seconds)
