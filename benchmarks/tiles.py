"""Tiled segmentation of DRIVE."""

from collections import defaultdict

import numpy as np
from PIL import Image

from harness import peer, serving, show, timed
from tileloom.client import Client
from tileloom.client.datasets.examples import segmentation_set
from tileloom.core.io.decode import Pixels
from tileloom.core.model.folder import read_model
from tileloom.server.runtime.discovery import choose_devices

PUBLISHED = {"stride": 5, "blend": "mean", "edge": "pad"}


def drive(run):
    root = run.data / "drive/test"
    return segmentation_set(root / "images", root / "1st_manual", root / "mask").examples


def preprocessed(run, path):
    """Padded as the published method pads it: (H, W) float32."""
    image = read_model(run.vessels).manifest.preprocessor()(Pixels(np.asarray(Image.open(path))))[..., 0]
    return np.pad(image, [(0, -(side - 48) % 5) for side in image.shape])


def bare_rate(run, tiles, count):
    """Tiles a second through onnxruntime alone, with its default options, at its best batch size."""
    import onnxruntime

    (device,) = choose_devices(run.device)
    providers = ["CPUExecutionProvider"] if device.gpu is None else [("CUDAExecutionProvider", {"use_tf32": 0})]
    session = onnxruntime.InferenceSession(run.vessels / "model.onnx", providers=providers)

    def rate(size, count):
        batches = [np.take(tiles, range(start, start + size), 0, mode="wrap") for start in range(0, count, size)]
        session.run(None, {"image": batches[0]})
        return size * len(batches) / timed(lambda: [session.run(None, {"image": b})[0].size for b in batches])[0]

    sizes = (2, 4, 8, 16, 32, 64) if device.gpu is None else (128, 256, 512, 1024, 2048)
    return rate(max(sizes, key=lambda size: rate(size, 4 * sizes[-1])), count)


def overhead(run):
    """the published command through gRPC, beside bare onnxruntime on as many of the same tiles"""
    examples = drive(run)[: 1 if run.device == "cpu" else 20]
    windows = np.lib.stride_tricks.sliding_window_view(preprocessed(run, examples[0].image), (48, 48))
    with serving(run, run.vessels) as (address, _), Client(address) as client:
        seconds, report = timed(client.evaluate, "vessels", examples, **PUBLISHED)
    count = report.data["tiles"]
    bare = bare_rate(run, windows[::5, ::5].reshape(-1, 1, 48, 48), count)
    show("bare onnxruntime", bare, "tiles/s")
    show(
        f"Evaluate, {count:,} tiles, ROC AUC {report.metrics['roc_auc']:.6f}",
        count / seconds,
        "tiles/s",
        bare=count / seconds / bare,
    )


def peers(run):
    """seconds for one DRIVE image, beside MONAI and Keras at stride 5"""
    examples, on_gpu = drive(run), run.device != "cpu"
    np.save(image := run.scratch / "image.npy", preprocessed(run, examples[0].image))
    weights = run.data / "models/retina-unet/test_best_weights.h5"
    others, ours = defaultdict(list), defaultdict(list)
    for _ in range(1 if on_gpu else 3):  # In turns, so that a change in the machine's speed strikes all alike.
        for precision, result in peer("torch", "monai_tiles.py", image, weights, run.device).items():
            others[f"MONAI in {precision}"].append(result)
        if not on_gpu:
            others["Keras"].append(peer("keras", "keras_tiles.py", image, weights))
        for precision in run.precisions:
            for label, seconds in our_times(run, examples, precision):
                ours[f"tileloom {precision}, {label}"].append(seconds)

    expected, theirs = np.asarray(Image.open(run.data / "reference/drive_01_stride5.png")) / 65535, {}
    for name, results in others.items():
        best = min(results, key=lambda result: result["seconds"])
        gap = np.abs(np.load(best["saved"])[: expected.shape[0], : expected.shape[1]] - expected).max()
        theirs[name] = best["seconds"]
        show(f"{name} ({best['settings']}), {gap:.0e} from the reference", theirs[name], "s")
    for label, times in ours.items():
        show(label, min(times), "s", **{name: seconds / min(times) for name, seconds in theirs.items()})


def our_times(run, examples, precision):
    """Yields each setting's label, and its seconds for an image."""
    on_gpu = run.device != "cpu"
    repeats = 4 if on_gpu else 1  # A GPU's first run of a shape searches for kernels.
    sets = {f"whole, TTA {tta}": {"tile": "whole", "tta": tta} for tta in ("none", "d4")}
    with serving(run, run.vessels, "--precision", precision) as (address, _), Client(address) as client:
        for label, region in (("every tile", None), ("with the region mask", examples[0].region)):
            options = {"region": region, "repeats": repeats, **PUBLISHED}
            yield f"stride 5, {label}", timed(client.segment, "vessels", examples[0].image, **options)[0]
        for label, tiling in (sets | ({"stride 5, all images": PUBLISHED} if on_gpu else {})).items():
            seconds, report = timed(client.evaluate, "vessels", examples, repeats=min(repeats, 2), **tiling)
            quality = f"ROC AUC {report.metrics['roc_auc']:.6f}, F1 {report.metrics['f1']:.4f}"
            yield f"{label}: {quality}", seconds / len(examples)
