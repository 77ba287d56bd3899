"""int8 models beside float32 peers, with what each costs in quality."""

from functools import partial

import numpy as np

from harness import peer, serving, show, timed
from tileloom.client import Client
from tileloom.convert import convert, quantize
from tiles import PUBLISHED, drive, preprocessed

RESNET = "resnet50.a1_in1k"
IMAGENET_CLASSES = {"cats": range(281, 286), "dogs": range(151, 269)}


def int8_tiles(run):
    """seconds for one DRIVE image in int8, calibrated on the training set, beside MONAI in float32 at stride 5"""
    examples, calibration = drive(run), sorted((run.data / "drive/training/images").iterdir())
    models = {"fp32": run.vessels, "int8": quantize(run.vessels, calibration, run.scratch / "vessels-int8").folder}
    np.save(image := run.scratch / "image.npy", preprocessed(run, examples[0].image))
    weights = run.data / "models/retina-unet/test_best_weights.h5"
    monai = peer("torch", "monai_tiles.py", image, weights, "cpu")["fp32"]
    show(f"MONAI ({monai['settings']})", monai["seconds"], "s")
    rows = {"image 01, stride 5, with the region": (examples[:1], PUBLISHED), "whole": (examples, {"tile": "whole"})}
    for precision, folder in models.items():
        if precision == "int8":
            rows["whole, six views of d4"] = examples, {"tile": "whole", "tta": "d4", "views": 6}
            rows["whole, TTA d4"] = examples, {"tile": "whole", "tta": "d4"}
        with serving(run, folder) as (address, _), Client(address) as client:
            for label, (items, tiling) in rows.items():
                seconds, report = timed(client.evaluate, folder.name, items, **tiling)
                quality = f"ROC AUC {report.metrics['roc_auc']:.6f}, F1 {report.metrics['f1']:.4f}"
                each = seconds / len(items)
                show(f"{precision}, {label}: {quality}", each, "s", MONAI=monai["seconds"] / each)


def int8_folder(run):
    """ResNet-50 on 200 JPEGs, beside PyTorch in float32 with a DataLoader; accuracy is of cat against dog"""
    folder = run.data / "cats_dogs/test_set"
    paths = sorted(folder.glob("*/*.jpg"))
    source = convert(f"timm:{RESNET}", run.scratch / "resnet", task="classify")
    calibration = sorted((run.data / "cats_dogs/training_set").glob("*/*.jpg"))[::5]
    quantized = quantize(source.folder, calibration, run.scratch / "resnet-int8", checked=False)
    int8 = f"int8 ({quantized.layers - quantized.float_layers} of {quantized.layers} layers)"

    def ours(model):
        with serving(run, model) as (address, _), Client(address) as client:
            seconds, results = timed(client.classify_many, model.name, paths)
        return {"seconds": seconds, "labels": [source.manifest.labels.index(result.label) for result in results]}

    tools = {"PyTorch": lambda: peer(None, "torch_folder.py", RESNET, folder, "cpu")["fp32"]}
    tools |= {"fp32": partial(ours, source.folder), int8: partial(ours, quantized.folder)}
    rounds = [{name: tool() for name, tool in tools.items()} for _ in range(3)]
    best = {name: min((each[name] for each in rounds), key=lambda found: found["seconds"]) for name in tools}
    torch = best["PyTorch"]

    def quality(labels):
        right = np.mean(
            [label in IMAGENET_CLASSES[path.parent.name] for label, path in zip(labels, paths, strict=True)]
        )
        return f"accuracy {right:.3f}, {np.equal(labels, torch['labels']).mean():.1%} the same labels"

    for name, found in best.items():
        label = " ".join(filter(None, [name, found.get("settings"), quality(found["labels"])]))
        show(label, len(paths) / found["seconds"], "images/s", PyTorch=torch["seconds"] / found["seconds"])
