"""Scoring and cross-validation."""

from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
from PIL import Image

from harness import command, peer, serving, show, timed, watching
from tileloom.client import Client, Example, score
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.curves import areas, curve_points
from tileloom.core.metrics.histogram import Histogram
from tileloom.core.metrics.masks import MaskPair
from tileloom.core.metrics.surface import SurfaceDistances
from tileloom.core.types import Geometry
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
        scores, truth = np.array(maps)[np.array(regions)], np.array(truths)[np.array(regions)]
        np.savez(pixels := run.scratch / "pixels.npz", scores=scores, truth=truth)
        ours, theirs = [], []
        for _ in range(3):  # In turns, so that a change in the machine's speed strikes all alike.
            ours.append(timed(client.evaluate, None, ready, task="segment", labels=["a", "b"], repeats=5))
            theirs.append(peer("torch", "scorers.py", pixels))
    through_rpc, report = min(ours, key=lambda pair: pair[0])
    others = {name: min((each[name] for each in theirs), key=lambda found: found["seconds"]) for name in theirs[0]}

    def in_process():
        histogram, called = Histogram.of(scores, truth), scores >= 0.5
        confusion = [np.count_nonzero(cells) for cells in (truth & called, truth, called)]
        return areas(histogram), curve_points({"": histogram}), confusion

    masked = np.where(regions, truths, np.uint8(255))
    named = {"task": "segment", "ignore": 255}
    for name, result in others.items():
        show(name, result["seconds"], "s")
    gap = max(
        abs(report.metrics[name] - others["scikit-learn"][name]) for name in ("roc_auc", "pr_auc", "average_precision")
    )
    for label, seconds in (
        ("tileloom, the same figures from the same arrays", timed(in_process, repeats=5)[0]),
        ("score(), with intervals, per image and pictures", timed(score, masked, maps, **named, repeats=3)[0]),
        (f"Evaluate, with intervals and per image; areas within {gap:.0e}", through_rpc),
    ):
        show(label, seconds, "s", torchmetrics=others["torchmetrics"]["seconds"] / seconds)


def surfaces(run):
    """HD95, ASSD and surface Dice of every class, from label maps in memory, beside MONAI"""
    pairs = {
        "brain": ("brain/pred_whole.nii.gz", "brain/pred_monai_roi128_overlap25_gaussian.nii.gz", 1),
        "CT": ("nifti/ct_3mm_seg.nii.gz", "nifti/ct_3mm_seg_fast.nii.gz", 3),
    }
    for name, (*files, tolerance) in pairs.items():
        images = [nibabel.load(run.data / "volumes" / file) for file in files]
        truth, predicted = (np.ascontiguousarray(image.dataobj, np.uint8) for image in images)
        geometry, shared = Geometry.from_affine(images[0].affine), np.intersect1d(truth, predicted)[1:]
        arrays = {"truth": truth, "predicted": predicted, "classes": shared, "spacing": geometry.spacing}
        np.savez(saved := run.scratch / "masks.npz", **arrays, tolerance=tolerance)
        other = peer("torch", "monai_surfaces.py", saved)
        metric = SurfaceDistances(Classes("segment", tuple(map(str, range(256)))), tolerance)
        seconds, found = timed(metric.update, MaskPair(truth, predicted, geometry=geometry), repeats=3)
        gap = np.abs(found[:, shared] - other["figures"]).max()
        show(f"MONAI, {name}, {len(shared)} classes", other["seconds"], "s")
        show(f"tileloom; figures within {gap:.0e}", seconds, "s", MONAI=other["seconds"] / seconds)


def classes(run):
    """`evaluate --out` on 20 images, for classifiers of 2,100 and 21,000 classes"""
    rng, costs = np.random.default_rng(0), []
    for index in range(20):
        (folder := run.scratch / f"classes/class{index}").mkdir(parents=True)
        Image.fromarray(rng.integers(0, 256, (50, 50, 3), np.uint8)).save(folder / f"{index}.png")
    for count in (2100, 21_000):
        model = run.network(f"of{count}", "classify", 50, (16,), count, [f"class{index}" for index in range(count)])
        report = run.scratch / f"report{count}"
        costs.append(command("evaluate", model, run.scratch / "classes", "--out", report, "--device", run.device))
        size = sum(file.stat().st_size for file in report.iterdir()) / 1e6
        show(
            f"{count:,} classes: a report of {size:.1f} MB", costs[-1][0], "s", **{"2,100": costs[-1][0] / costs[0][0]}
        )
        show("its peak memory", costs[-1][1], "MB", **{"2,100": costs[-1][1] / costs[0][1]})


def masks(run):
    """Three streams that score ready masks of 7000x7000, under --max-memory of 500 MB"""
    mask = np.zeros((7000, 7000), np.uint8)
    mask[1000:5000, 2000:6000] = 255
    Image.fromarray(mask).save(file := run.scratch / "large.png")
    examples, options = [Example(prediction=file, truth=file)] * 4, {"task": "segment", "labels": ["a", "b"]}
    with serving(run, None, "--max-memory", 500_000_000) as (address, server), Client(address) as client:
        before = server.memory_info().rss / 1e6
        with watching(server) as memory, ThreadPoolExecutor(3) as pool:
            reports = list(pool.map(lambda _: client.evaluate(None, examples, pictures=1, **options), range(3)))
    scored, rise = sum(report.data["count"] for report in reports), max(memory) - before
    show(f"The server's rise, with {scored} of 12 scored", rise, "MB", the_limit=rise / 500)


def faces(run):
    """10-fold cross-validation on 400 faces: the whole command, beside OpenCV's recognisers"""
    for head, other in peer("opencv", "opencv_faces.py", run.data / "att_faces").items():
        show(f"OpenCV {head}, accuracy {other['accuracy']:.4f}", other["seconds"], "s")
        seconds, _ = command("crossval", run.data / "att_faces", "--head", head, "--device", run.device)
        show(f"tileloom crossval --head {head}", seconds, "s", OpenCV=other["seconds"] / seconds)
