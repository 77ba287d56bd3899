"""Whole data sets, large images and memory."""

import io
import shutil
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime
from PIL import Image

from harness import command, serving, show, timed, watching
from tileloom.client import Client, Example, LimitExceeded
from tileloom.client.datasets.examples import labelled_set
from tileloom.convert import convert
from tileloom.core.limits import count_cores


def plain_loop(model, paths, side):
    """A function that decodes and runs on every core, with no RPC, at the best of a few batch sizes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model / "model.onnx", options, providers=["CPUExecutionProvider"])

    def work(batch):
        images = (Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BILINEAR) for path in batch)
        pixels = np.stack([np.asarray(image) for image in images])
        return session.run(None, {"image": pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255})

    def loop(size):
        with ThreadPoolExecutor(count_cores()) as pool:
            return list(pool.map(work, [paths[start : start + size] for start in range(0, len(paths), size)]))

    return partial(loop, min((1, 4, 16), key=lambda size: timed(loop, size)[0]))


def folder(run):
    """Evaluate on a folder of JPEGs, beside a loop with no RPC that decodes and runs the same model"""
    resnet = convert(
        "timm:resnet50.a1_in1k", run.scratch / "resnet", task="classify", preprocess="resize=224x224,rescale"
    )
    photographs = [example.image for example in labelled_set(run.data / "cats_dogs/training_set").examples]
    thumbnails = [run.scratch / f"thumbnail-{index}.jpg" for index in range(len(photographs))]
    for photograph, thumbnail in zip(photographs, thumbnails, strict=True):
        Image.open(photograph).resize((64, 64)).save(thumbnail)
    for name, model, side, paths in (
        ("photographs, ResNet-50", resnet.folder, 224, photographs[::3]),
        ("photographs, 50x50 CNN", run.cnn, 50, photographs * 5),
        ("64x64 thumbnails, 50x50 CNN", run.cnn, 50, thumbnails * 15),
    ):
        loop = plain_loop(model, paths, side)
        with serving(run, model) as (address, _), Client(address) as client:
            labels = client.models()[0].labels
            examples = [Example(path, label=labels[index % 2]) for index, path in enumerate(paths)]
            # In turns, so that a change in the machine's speed strikes both alike.
            rounds = [(timed(loop)[0], timed(client.evaluate, model.name, examples)[0]) for _ in range(5)]
        plain, seconds = np.median(rounds, axis=0)
        show(f"{name}, plain loop", len(paths) / plain, "images/s")
        show(f"{name}, Evaluate", len(paths) / seconds, "images/s", the_loop=plain / seconds)


def memory(run):
    """the server's peak memory, and how soon it refuses what is past its limits"""
    photograph, light = run.data / "hrf/images/01_h.jpg", run.network("light", "segment", 48, (4,), 2)
    huge = io.BytesIO()
    Image.open(photograph).resize((10_000, 10_000)).save(huge, "JPEG")
    for label, model, image, tiling in (
        ("8 megapixels, the U-Net, stride 48", run.vessels, photograph, {"stride": 48}),
        ("8 megapixels, the U-Net, stride 24", run.vessels, photograph, {"stride": 24}),
        ("8 megapixels, the U-Net, whole", run.vessels, photograph, {"tile": "whole"}),
        ("8 megapixels, a light network, stride 48", light, photograph, {"stride": 48}),
        ("8 megapixels, a light network, stride 5", light, photograph, {"stride": 5}),
        ("100 megapixels, a light network, stride 48", light, huge.getvalue(), {"stride": 48}),
    ):
        with serving(run, model) as (address, server), Client(address) as client, watching(server) as samples:
            seconds, _ = timed(client.segment, model.name, image, **tiling)
        show(f"{label}, in {seconds:.1f} s", max(samples), "MB")
    vectors = np.random.default_rng(0).normal(size=(20_000, 4096)).astype(np.float32)
    examples = [Example(prediction=vector, label=str(index // 10)) for index, vector in enumerate(vectors)]
    with serving(run, None) as (address, server), Client(address) as client, watching(server) as samples:
        seconds, _ = timed(client.evaluate, None, examples, task="embed")
    show(f"all pairs of 20,000 vectors of 4,096, in {seconds:.1f} s", max(samples), "MB")

    Image.new("L", (8, 8)).save(small := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + small.getvalue()[24:29]
    bomb = small.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + small.getvalue()[33:]
    with serving(run, run.vessels) as (address, _), Client(address) as client:

        def refuse(image, **options):
            try:
                client.segment("vessels", image, **options)
            except LimitExceeded:
                return
            raise RuntimeError("the server took what is past its limits")

        client.models()
        show("refusing 50,000 x 50,000 pixels", 1000 * timed(refuse, bomb)[0], "ms")
        show("refusing stride 1 on 8 megapixels", 1000 * timed(refuse, photograph, stride=1)[0], "ms")


def sweep(run):
    """each command from start to end, on small and large inputs"""
    out, device = run.scratch / "out", ("--device", run.device)

    def report(label, *words):
        seconds, peak = command(*words, *device)
        show(f"{label}, {peak:.0f} MB", seconds, "s")

    thumbnail = run.scratch / "thumbnail.jpg"
    Image.open(run.data / "hrf/images/01_h.jpg").resize((64, 64)).save(thumbnail)
    for count in (10_000, 100_000):
        root = run.scratch / f"thumbnails-{count}"
        for index in range(count):
            (home := root / ("cats", "dogs")[index % 2]).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(thumbnail, home / f"{index}.jpg")
        report(f"classify, {count:,} thumbnails", "classify", run.cnn, root, "--out", out / "scores.csv")
        report(f"score, {count:,} rows", "score", out / "scores.csv")
        report(f"evaluate, {count:,} thumbnails", "evaluate", run.cnn, root, "--out", out / "report")
        if count == 10_000:
            report(f"features, {count:,} thumbnails", "features", run.cnn, root, "--out", out / "features.npz")
    photograph = run.data / "hrf/images/01_h.jpg"
    for classes in (2, 20):
        model, masks = run.network(f"classes-{classes}", "segment", 256, (8,), classes), out / f"masks-{classes}"
        report(f"segment, one thumbnail, {classes} classes", "segment", model, thumbnail, "--out", out / "small")
        report(f"segment, 8 megapixels, {classes} classes", "segment", model, photograph, "--out", masks)
        report(
            f"evaluate, 8 megapixels, {classes} classes",
            "evaluate",
            model,
            photograph,
            "--truth",
            masks,
            "--out",
            out / "report",
        )
